#pragma once

#include <cstdint>

#include "cc/simd/activation.h"

namespace cpuopt::simd {

// out = activation((x + bias) * scale + shift + residual). Null parts are left out; scale and shift come
// together. The residual is laid out like the output, and the others have one value per column.
struct Epilogue {
  const float* bias = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  const float* residual = nullptr;
  Activation activation;
  bool masks = false;  // the residual is not added, but is the output of a ReLU whose gradient is applied

  bool empty() const { return !bias && !scale && !residual && activation.kind == Activation::kNone; }

  // For the part of the output that starts `offset` floats in, at `column`.
  Epilogue At(int64_t offset, int64_t column) const {
    auto moved = [](const float* values, int64_t by) { return values ? values + by : nullptr; };
    return {moved(bias, column),     moved(scale, column), moved(shift, column),
            moved(residual, offset), activation,           masks};
  }
};

// Row i is read at `in + in_rows[i]` and written at `out + out_rows[i]`, which may be the same place.
void ApplyEpilogue(const Epilogue& epilogue, const float* in, const int64_t* in_rows, float* out,
                   const int64_t* out_rows, int64_t rows, int64_t columns);
// For rows that follow each other without a gap.
void ApplyEpilogue(const Epilogue& epilogue, const float* in, float* out, int64_t rows, int64_t columns);

}  // namespace cpuopt::simd
