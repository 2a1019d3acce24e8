#pragma once

#include <cstdint>

namespace cpuopt::simd {

// Applies TF_CPUOPT_MAX_ISA. Call before anything else in this directory.
void CapTargets();

const char* TargetName();
int64_t FloatLanes();
// Whether this is an Arm CPU with BF16 and I8MM.
bool HasArmDots();
// Whether the x86 vectors in use have dot products of bytes.
bool HasVnni();
// Whether there are tile registers, and Linux lets this process use them. The first call asks it to.
bool HasAmx();

}  // namespace cpuopt::simd
