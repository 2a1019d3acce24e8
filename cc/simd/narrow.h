#pragma once

#include "cc/simd/epilogue.h"

namespace cpuopt::simd {

// Between float32 and bfloat16.
void Convert(Source from, Target to, int64_t count);

// Applies what follows the epilogue's Head to `values`, which it may overwrite, and stores them. Row i is at
// `values + value_rows[i]` and goes to `out + out_rows[i]`.
void FinishNarrow(const Epilogue& epilogue, float* values, const int64_t* value_rows, Target out,
                  const int64_t* out_rows, int64_t rows, int64_t columns);
// For values that follow each other without a gap, in and out.
inline void FinishNarrow(const Epilogue& epilogue, float* values, Target out, int64_t count) {
  const int64_t start = 0;
  FinishNarrow(epilogue, values, &start, out, &start, 1, count);
}

// A whole epilogue, with rows and `values` as for FinishNarrow.
inline void FinishRows(const Epilogue& epilogue, float* values, const int64_t* value_rows, Target out,
                       const int64_t* out_rows, int64_t rows, int64_t columns) {
  if (!epilogue.IsNarrow(out))
    return ApplyEpilogue(epilogue, values, value_rows, out.floats(), out_rows, rows, columns);
  ApplyEpilogue(epilogue.Head(), values, value_rows, values, value_rows, rows, columns);
  FinishNarrow(epilogue, values, value_rows, out, out_rows, rows, columns);
}
// The same on rows without a gap. If it is narrow it works in `spare`, which may be `in`.
inline void ApplyEpilogue(const Epilogue& epilogue, const float* in, float* spare, Target out, int64_t rows,
                          int64_t columns) {
  if (!epilogue.IsNarrow(out)) return ApplyEpilogue(epilogue, in, out.floats(), rows, columns);
  ApplyEpilogue(epilogue.Head(), in, spare, rows, columns);
  FinishNarrow(epilogue, spare, out, rows * columns);
}

}  // namespace cpuopt::simd
