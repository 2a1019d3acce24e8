#pragma once

#include <atomic>
#include <cstdint>

#include "cc/base/data_type.h"
#include "cc/simd/activation.h"

namespace cpuopt::simd {

// How an output of bytes is made: round(x * scale + zero_point), saturated. A NaN becomes the lowest.
struct ByteRounding {
  float scale = 1, zero_point = 0;
  std::atomic<bool>* not_finite = nullptr;  // set if some x is not
};

// out = activation((x + bias) * scale + shift + residual). Null parts are left out; scale and shift come
// together. The residual is laid out like the output, and the others have one value per column.
//
// The kernels read and write only float32. Where `IsNarrow`, they apply the `Head` into a block that stays in
// the cache, and FinishNarrow does the rest.
struct Epilogue {
  const float* bias = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  Source residual;
  Activation activation;
  bool masks = false;  // the residual is not added, but is the output of a ReLU whose gradient is applied
  const ByteRounding* rounding = nullptr;

  bool empty() const { return !bias && !scale && !residual && activation.kind == Activation::kNone; }
  bool IsNarrow(Target out) const { return out.narrow() || residual.narrow(); }
  Epilogue Head() const { return {bias, scale, shift, {}, residual ? Activation() : activation}; }

  // For the part of the output that starts `offset` elements in, at `column`.
  Epilogue At(int64_t offset, int64_t column) const {
    auto moved = [](auto values, int64_t by) { return values ? values + by : values; };
    return {moved(bias, column),
            moved(scale, column),
            moved(shift, column),
            moved(residual, offset),
            activation,
            masks,
            rounding};
  }
};

// Row i is read at `in + in_rows[i]` and written at `out + out_rows[i]`, which may be the same place.
void ApplyEpilogue(const Epilogue& epilogue, const float* in, const int64_t* in_rows, float* out,
                   const int64_t* out_rows, int64_t rows, int64_t columns);
// For rows that follow each other without a gap.
void ApplyEpilogue(const Epilogue& epilogue, const float* in, float* out, int64_t rows, int64_t columns);

}  // namespace cpuopt::simd
