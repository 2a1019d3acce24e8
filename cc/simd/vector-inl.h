// Float vectors and the arithmetic that the kernels share. Every function here passes a NaN on, unless it is
// a `bound`.
#if defined(CPUOPT_SIMD_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CPUOPT_SIMD_VECTOR_INL_H_
#undef CPUOPT_SIMD_VECTOR_INL_H_
#else
#define CPUOPT_SIMD_VECTOR_INL_H_
#endif

#include <cstdint>
#include "cc/base/data_type.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
using Ints = hn::RebindToSigned<Floats>;
using IntVec = hn::Vec<Ints>;

HWY_INLINE int64_t Lanes() { return hn::Lanes(Floats()); }
HWY_INLINE Vec Splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec Load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void Store(Vec value, float* to) { hn::StoreU(value, Floats(), to); }

// At most `count` lanes; the others read as zero.
HWY_INLINE Vec Load(const float* from, int64_t count) {
  return HWY_LIKELY(count >= Lanes()) ? Load(from) : hn::LoadN(Floats(), from, count);
}
HWY_INLINE void Store(Vec value, float* to, int64_t count) {
  HWY_LIKELY(count >= Lanes()) ? Store(value, to) : hn::StoreN(value, Floats(), to, count);
}

using Bf16 = hwy::bfloat16_t;
using NarrowFloats = hn::Rebind<Bf16, Floats>;

HWY_INLINE Vec Load(const Bf16* from) { return hn::PromoteTo(Floats(), hn::LoadU(NarrowFloats(), from)); }
HWY_INLINE Vec Load(const Bf16* from, int64_t count) {
  return HWY_LIKELY(count >= Lanes()) ? Load(from)
                                      : hn::PromoteTo(Floats(), hn::LoadN(NarrowFloats(), from, count));
}
HWY_INLINE void Store(Vec value, Bf16* to, int64_t count) {
  const auto rounded = hn::DemoteTo(NarrowFloats(), value);
  HWY_LIKELY(count >= Lanes()) ? hn::StoreU(rounded, NarrowFloats(), to)
                               : hn::StoreN(rounded, NarrowFloats(), to, count);
}

// Calls `body` with a pointer to float or to Bf16.
template <class Void, class Body>
HWY_INLINE auto WithPointer(Elements<Void> elements, Body body) {
  return elements.narrow() ? body(elements.template as<Bf16>()) : body(elements.floats());
}

// From an array of `length`, past whose end all is zero.
template <class T>
HWY_INLINE Vec LoadAt(const T* array, int64_t index, int64_t length) {
  return index < length ? Load(array + index, length - index) : Splat(0);
}

#if HWY_ARCH_X86
// x86 returns the second operand when either is NaN.
HWY_INLINE Vec AtLeast(Vec x, Vec bound) { return hn::Max(bound, x); }
HWY_INLINE Vec AtMost(Vec x, Vec bound) { return hn::Min(bound, x); }
#else
HWY_INLINE Vec AtLeast(Vec x, Vec bound) { return hn::IfThenElse(hn::Lt(x, bound), bound, x); }
HWY_INLINE Vec AtMost(Vec x, Vec bound) { return hn::IfThenElse(hn::Gt(x, bound), bound, x); }
#endif

// Rounded to even and saturated. A NaN gives the lowest, or on Arm zero.
HWY_INLINE IntVec NearestUpTo(Vec x, Vec highest) {
#if HWY_ARCH_X86
  return hn::NearestIntInRange(Ints(), AtMost(x, highest));
#else
  return hn::NearestInt(AtMost(x, highest));
#endif
}

HWY_INLINE Vec Larger(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, AtLeast(a, b)); }
HWY_INLINE Vec Smaller(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, AtMost(a, b)); }

HWY_INLINE Vec ReluGradient(Vec gradient, Vec x) {
  return hn::Mul(gradient, hn::IfThenElseZero(hn::Gt(x, Splat(0)), Splat(1)));
}

// Coefficients from the constant term up.
HWY_INLINE Vec Polynomial(Vec, float constant) { return Splat(constant); }
template <class... Higher>
HWY_INLINE Vec Polynomial(Vec x, float constant, Higher... higher) {
  return hn::MulAdd(Polynomial(x, higher...), x, Splat(constant));
}

// Splits exp(factor x) into half_scale * (2 + r * slope), with half_scale a power of two. Highway's own Exp
// takes twice the instructions and is not defined for NaN or past its range. Without `kExact` the relative
// error grows to 1.4e-8 |x|, which does not show in a sigmoid.
template <bool kExact>
HWY_INLINE void SplitExp(Vec x, float factor, Vec& half_scale, Vec& r, Vec& slope) {
  const Vec rounder = Splat(0x1.8p23f + 126);  // leaves the biased exponent in the low bits
  const Vec to_binary = Splat(1.44269504f * factor);
  x = AtMost(AtLeast(x, Splat(factor > 0 ? -87.5f : -89.0f)), Splat(factor > 0 ? 89.0f : 87.5f));
  const Vec shifted = hn::MulAdd(x, to_binary, rounder), power = hn::Sub(shifted, rounder);
  half_scale = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Ints(), shifted)));
  r = hn::MulSub(x, to_binary, power);
  if (kExact) r = hn::MulAdd(x, Splat(1.92596299e-8f * factor), r);
  slope = Polynomial(r, 1.38629428f, 0.480447029f, 0.111010007f, 0.0193325793f, 0.00266670998f);
}

HWY_INLINE Vec Exp(Vec x) {
  Vec half_scale, r, slope;
  SplitExp<true>(x, 1, half_scale, r, slope);
  return hn::Mul(half_scale, hn::MulAdd(r, slope, Splat(2)));
}

// 1 + exp(-x).
HWY_INLINE Vec SigmoidDivisor(Vec x) {
  Vec half_scale, r, slope;
  SplitExp<false>(x, -1, half_scale, r, slope);
  return hn::MulAdd(half_scale, hn::MulAdd(r, slope, Splat(2)), Splat(1));
}

// For x <= 0.
HWY_INLINE Vec Expm1(Vec x) {
  Vec half_scale, r, slope;
  SplitExp<false>(x, 1, half_scale, r, slope);
  return hn::MulAdd(half_scale, hn::Mul(r, slope), hn::MulSub(half_scale, Splat(2), Splat(1)));
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
