#pragma once

#include <cstdint>

namespace cpuopt::simd {

// In all of these `out` may be an input.

// What the last row's elements were lowered by, and then divided by.
struct SoftmaxTerms {
  float largest, total;
};
SoftmaxTerms Softmax(const float* in, float* out, int64_t rows, int64_t length);

// Returns the loss of one row. `gradient` must not be an input.
float CrossEntropy(const float* logits, const float* labels, float* gradient, int64_t length);

// Scales each row of in + addend (which may be null) to a mean square of one, after subtracting its mean
// if `center`.
void NormalizeRows(const float* in, const float* addend, float* out, int64_t rows, int64_t length,
                   float epsilon, bool center);

// Writes three runs of `columns`: a value near each column's mean, the sum of the distances from it, and
// the sum of their squares. This form loses nothing when the mean is far larger than the spread.
void ColumnMoments(const float* in, int64_t rows, int64_t columns, float* out);

}  // namespace cpuopt::simd
