#pragma once

#include "cc/operators/axes.h"
#include "cc/operators/problem.h"
#include "cc/simd/arithmetic.h"

namespace cpuopt {

// The attributes `precision` and `input_range` of an op that multiplies.
struct Precision {
  static Precision Of(const Attributes& attributes);

  // kAllowBf16 is bf16 where that is faster. The last two apply wherever they can, so that all CPUs round
  // alike.
  enum Kind { kFp32, kAllowBf16, kBf16, kInt8 } kind = kFp32;
  simd::Quantization quantization;
};

// C[batch, row, column] = the sum over depth of A[batch, row, depth] * B[batch, depth, column], where each
// of the four indices is a nest of strided loops. Matmuls, einsums and convolutions all take this form.
struct Contraction {
  Axes batch{4};    // over A, B, C and the epilogue's columns
  Axes rows{2};     // over A and C
  Axes depth{2};    // over A and B
  Axes columns{1};  // over B; C's are consecutive
  bool b_constant = false;
  bool cold_c = false;  // however small it is
  // Whether C is dense and the epilogue the same for the whole batch, so that the depth may be split.
  bool plain_output = false;
  const simd::Arithmetic* arithmetic = nullptr;  // for plain multiply-adds
  simd::Quantization quantization;
  DataType a_type = DataType::kFloat32, b_type = DataType::kFloat32;  // or bfloat16
  // If not zero, A is in int8 already, and this many rows at a time share their terms. Each segment of the
  // depth starts a word.
  int64_t rows_per_range = 0;

  bool transposed_a() const {
    return !rows_per_range && depth.inner_stride(0) > 1 && rows.inner_stride(0) == 1 && rows.rank();
  }
  bool in_int8() const { return arithmetic == &simd::Int8(); }
  // Whether A needs no recoding for the arithmetic.
  bool a_in_words() const;
  // This with each operand of the given type if it can read that, and otherwise of float32.
  Contraction Reading(DataType a, DataType b) const;
  // This in each arithmetic that `precision` allows. If the first has one, no other algorithm may be used.
  std::vector<Contraction> Variants(const Precision& precision) const;
  // Such as "direct_bf16".
  std::string Name(std::string algorithm) const;
  double Cycles() const;
};

// The widest equal panels, in whole vectors, that cover `columns`.
int64_t PanelWidth(int64_t columns);

}  // namespace cpuopt
