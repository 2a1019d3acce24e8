#pragma once

#include "cc/simd/gemm.h"

namespace cpuopt::simd {

// Calls `multiply` for all but the rows of A, or with a transposed A the rows of B, that are zero. A loss
// that reads few tokens leaves most rows of the last gradients so. The result is the same, since nothing is
// left out unless the other operand is finite. With `halves`, each word holds two bfloat16 numbers. Either
// A's a_step is 1, or its rows are consecutive.
void MultiplySkippingZeros(const Gemm& gemm, void multiply(const Gemm&), bool halves);

}  // namespace cpuopt::simd
