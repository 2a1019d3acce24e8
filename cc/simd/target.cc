#include "cc/simd/target.h"

#include "cc/base/settings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/target.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }
int64_t FloatLanes() { return Lanes(); }

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(TargetName);
HWY_EXPORT(FloatLanes);

const char* TargetName() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }
int64_t FloatLanes() { return HWY_DYNAMIC_DISPATCH(FloatLanes)(); }

void CapTargets() {
  // Better targets have lower bits.
  const Isa cap = GetSettings().max_isa;
  if (cap == Isa::kAvx) hwy::DisableTargets(HWY_SSE4 - 1);
  if (cap == Isa::kAvx2 || cap == Isa::kAvx2Vnni) hwy::DisableTargets(HWY_AVX2 - 1);
  if (cap == Isa::kAvx512) hwy::DisableTargets(HWY_AVX3 - 1);
  if (cap == Isa::kAvx512Vnni) hwy::DisableTargets(HWY_AVX3_DL - 1);
  if (cap == Isa::kNeon) hwy::DisableTargets(HWY_ALL_SVE);
}

}  // namespace cpuopt::simd
#endif
