// Armv8.6's dot products, for where HasArmDots(). They are in assembly since Highway has no target with I8MM,
// and none with BF16 for SVE or for g++ 12.
#if defined(CPUOPT_SIMD_ARM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CPUOPT_SIMD_ARM_INL_H_
#undef CPUOPT_SIMD_ARM_INL_H_
#else
#define CPUOPT_SIMD_ARM_INL_H_
#endif

#include "cc/simd/target.h"
#include "cc/simd/vector-inl.h"

#if HWY_ARCH_ARM_A64
HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// Pairs of bfloat16.
struct ArmBfloat16Dot {
  static HWY_INLINE Vec MulAdd(Vec a, Vec b, Vec sum) {
#if HWY_TARGET & HWY_ALL_SVE
    asm(".arch armv8.6-a+sve\n bfdot %0.s, %1.h, %2.h" : "+w"(sum) : "w"(a), "w"(b));
#else
    asm(".arch armv8.6-a+sve\n bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#endif
    return sum;
  }
};

// Fours of bytes: unsigned in `a`, signed in `b`.
struct ArmByteDot {
  static constexpr int kPerWord = 4;

  static HWY_INLINE IntVec MulAdd(Vec a, Vec b, IntVec sum) {
#if HWY_TARGET & HWY_ALL_SVE
    asm(".arch armv8.6-a+sve\n usdot %0.s, %1.b, %2.b" : "+w"(sum) : "w"(a), "w"(b));
#else
    asm(".arch armv8.6-a+sve\n usdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
#endif
    return sum;
  }
};

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
