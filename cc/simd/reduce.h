#pragma once

#include <cstdint>

namespace cpuopt::simd {

enum class Reduction { kSum, kMax, kMin };

// out[j] reduces in[i * step + j] over `rows` > 0 values of i.
void ReduceColumns(Reduction reduction, const float* in, int64_t rows, int64_t step, int64_t columns, float* out);
// out[i] reduces in[i * length + j] over `length` > 0 values of j.
void ReduceRows(Reduction reduction, const float* in, int64_t rows, int64_t length, float* out);

}  // namespace cpuopt::simd
