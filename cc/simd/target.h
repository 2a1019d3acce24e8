#pragma once

#include <cstdint>

namespace cpuopt::simd {

// Applies TF_CPUOPT_MAX_ISA. Call before anything else in this directory.
void CapTargets();

const char* TargetName();
int64_t FloatLanes();

}  // namespace cpuopt::simd
