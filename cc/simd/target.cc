#include "cc/simd/target.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string>

#include "cc/base/settings.h"
#include "cc/simd/arithmetic.h"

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

const char* TargetName() {
  static const auto& name = *new std::string([] {
    std::string text = HWY_DYNAMIC_DISPATCH(TargetName)();
    for (const std::string extension :
         {Bfloat16().extension, HasVnni() && !HasAmx() ? "VNNI" : Int8().extension}) {
      if (!extension.empty() && text.find("+" + extension) == text.npos) text += "+" + extension;
    }
    return text;
  }());
  return name.c_str();
}

int64_t FloatLanes() { return HWY_DYNAMIC_DISPATCH(FloatLanes)(); }

bool HasArmDots() {
#if HWY_ARCH_ARM_A64
  auto has = [](unsigned long features) { return (getauxval(AT_HWCAP2) & features) == features; };
  return has(HWCAP2_BF16 | HWCAP2_I8MM) &&
         (!(getauxval(AT_HWCAP) & HWCAP_SVE) || has(HWCAP2_SVEBF16 | HWCAP2_SVEI8MM));
#else
  return false;
#endif
}

bool HasVnni() {
#if HWY_ARCH_X86
  const Isa cap = GetSettings().max_isa;
  if (FloatLanes() == 16) return __builtin_cpu_supports("avx512vnni") && cap >= Isa::kAvx512Vnni;
  return FloatLanes() == 8 && __builtin_cpu_supports("avxvnni") && cap >= Isa::kAvx2Vnni;
#else
  return false;
#endif
}

bool HasAmx() {
#if HWY_ARCH_X86
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // which older headers lack
  static const bool has = __builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16") &&
                          GetSettings().max_isa >= Isa::kAmx &&
                          syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return has;
#else
  return false;
#endif
}

void CapTargets() {
  // Better targets have lower bits.
  const Isa cap = GetSettings().max_isa;
  if (cap == Isa::kAvx) hwy::DisableTargets(HWY_SSE4 - 1);
  if (cap == Isa::kAvx2 || cap == Isa::kAvx2Vnni) hwy::DisableTargets(HWY_AVX2 - 1);
  if (cap == Isa::kAvx512 || cap == Isa::kAvx512Vnni) hwy::DisableTargets(HWY_AVX3 - 1);
  if (cap == Isa::kNeon) hwy::DisableTargets(HWY_ALL_SVE);
}

}  // namespace cpuopt::simd
#endif
