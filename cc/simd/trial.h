#pragma once

#include "cc/simd/arithmetic.h"

namespace cpuopt::simd {

// `untried`, a kernel for instructions that it has not met on real hardware, if it gives the same products as
// `plain` on this CPU. Otherwise `plain`, and a line in the log.
const Arithmetic* IfItAgrees(const Arithmetic* untried, const Arithmetic* plain);

}  // namespace cpuopt::simd
