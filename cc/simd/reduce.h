#pragma once

#include <cstdint>

namespace cpuopt::simd {

enum class Reduction { kSum, kMax, kMin };

// out[j] reduces in[i * step + j] over `rows` > 0 values of i.
void ReduceColumns(Reduction reduction, const float* in, int64_t rows, int64_t step, int64_t columns,
                   float* out);
// out[i] reduces in[i * length + j] over `length` > 0 values of j.
void ReduceRows(Reduction reduction, const float* in, int64_t rows, int64_t length, float* out);

// Adds in[i * columns + j] to sums[i * row_step + j * column_step], where `column_step` is 0 or 1.
void AddToSums(const float* in, int64_t rows, int64_t columns, float* sums, int64_t row_step,
               int64_t column_step);

}  // namespace cpuopt::simd
