#pragma once

#include "cc/base/threads.h"
#include "cc/simd/reduce.h"

namespace cpuopt {

// Reduces the middle axis of a dense [outer, length > 0, inner]. The order of a sum depends on the shape
// alone.
void ReduceMiddle(const Threads& threads, simd::Reduction reduction, const float* in, int64_t outer,
                  int64_t length, int64_t inner, float* out);

}  // namespace cpuopt
