#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cc/base/dims.h"
#include "cc/simd/gemm.h"

namespace cpuopt::simd {

// How floats become 8-bit integers. Those of A are round(a / step) + zero_point, from 0 to 255.
struct Quantization {
  float step = 0;  // zero gives each row the range of its own values
  int zero_point = 0;
  // B holds integers from -128 to 127; otherwise each column is scaled to fill them.
  bool whole_weights = false;

  // For values from `low` to `high`, which lie on either side of zero.
  void Cover(float low, float high) {
    step = std::max(high * (1.0f / 255) - low * (1.0f / 255), 0x1p-120f);
    zero_point = low < 0 && std::isfinite(step) ? int(0.5f - low / step) : 0;
  }

  // A row's two terms: its scale, and minus its zero point as an int32.
  void WriteTerms(float* terms) const {
    const int32_t offset = -zero_point;
    terms[0] = step, std::memcpy(terms + 1, &offset, sizeof offset);
  }
};

// A way to multiply that is faster than plain multiply-adds, once A and B have been recoded for it.
//
// A recoded row of A, or column of B, is steps(depth) words of 32 bits and then `terms` more, such as its
// scale. The depth of a Gemm of them counts words.
struct Arithmetic {
  const char* name;
  const char* extension;  // the instructions that it needs beyond the vectors, if any
  int elements;           // to a word
  int terms;
  double speed;  // over plain multiply-adds, on this CPU
  // For each vector of floats that is recoded, and once more for each row.
  double vector_cycles, row_cycles;

  void (*multiply)(const Gemm& gemm);
  // These read float32 or bfloat16.
  // Takes the rows of `a` that `layout` describes, with an a_step of 1. `spare` holds one row, and like each
  // row of `to` a vector more.
  void (*recode_rows)(Source a, const Gemm& layout, const Quantization& quantization, float* spare, float* to,
                      int64_t to_step);
  // Takes `depth` rows of B, or of a transposed A, and writes whole vectors.
  void (*recode_columns)(Source from, int64_t from_step, int64_t depth, int64_t columns,
                         const Quantization& quantization, float* to, int64_t step);

  int64_t steps(int64_t depth) const { return CeilDiv(depth, elements); }
  int64_t length(int64_t depth) const { return steps(depth) + terms; }
};

const Arithmetic& Bfloat16();
// Takes no transposed A. A row or a column that is not all finite gives NaN.
const Arithmetic& Int8();
// The most products whose sum in int8 cannot overflow.
inline constexpr int64_t kDeepestInt8 = 1 << 15;

// The least and the greatest of some values and zero. One is not finite if any value is not.
struct Extremes {
  float low, high;
  bool finite() const { return std::isfinite(low) && std::isfinite(high); }
};
Extremes ExtremesOf(Source values, int64_t count);

}  // namespace cpuopt::simd
