#pragma once

#include <cstdint>

namespace cpuopt::simd {

// Floats from [0, 1), as TensorFlow draws them with Philox 4x32-10: four from each value of the counter.
// `state` is the four words of the counter and the two of the key, and `skipped` is added to the counter.
void PhiloxUniform(const uint32_t* state, uint64_t skipped, float* out, int64_t count);

}  // namespace cpuopt::simd
