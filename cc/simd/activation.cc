#include "cc/simd/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/activation.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

namespace activations {

HWY_INLINE Vec Relu(Vec x, Vec) { return AtLeast(x, Splat(0)); }
HWY_INLINE Vec Relu6(Vec x, Vec) { return AtMost(AtLeast(x, Splat(0)), Splat(6)); }
HWY_INLINE Vec LeakyRelu(Vec x, Vec alpha) {
  return hn::IfThenElse(hn::Gt(x, Splat(0)), x, hn::Mul(x, alpha));
}
HWY_INLINE Vec Elu(Vec x, Vec) { return hn::IfThenElse(hn::Lt(x, Splat(0)), Expm1(x), x); }
HWY_INLINE Vec Exp(Vec x, Vec) { return HWY_NAMESPACE::Exp(x); }

HWY_INLINE Vec TimesSigmoid(Vec factor, Vec x) { return hn::Div(factor, SigmoidDivisor(x)); }
HWY_INLINE Vec Sigmoid(Vec x, Vec) { return TimesSigmoid(Splat(1), x); }
HWY_INLINE Vec Swish(Vec x, Vec) { return TimesSigmoid(x, x); }

HWY_INLINE Vec Tanh(Vec x, Vec) {
  const Vec e = Expm1(hn::Mul(hn::Abs(x), Splat(-2)));
  return hn::CopySign(hn::Div(e, hn::Add(e, Splat(2))), x);
}

HWY_INLINE Vec HardSwish(Vec x, Vec unused) {
  return hn::Mul(x, hn::Mul(Relu6(hn::Add(x, Splat(3)), unused), Splat(1.0f / 6)));
}

// tanh(log(1 + e)) = n / (n + 2), where n = e * (e + 2).
HWY_INLINE Vec Mish(Vec x, Vec) {
  const Vec e = HWY_NAMESPACE::Exp(AtMost(x, Splat(20))), n = hn::Mul(e, hn::Add(e, Splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, Splat(2))));
}

// The normal distribution's mass below x. Its tail is exp(-x^2 / 2) t P(t), where t = 1 / (1 + 0.3 |x|). P is
// a minimax fit with a relative error of 1.2e-7, so the result keeps its digits where it is tiny.
HWY_INLINE Vec NormalBelow(Vec x) {
  const Vec t = hn::Div(Splat(1), hn::MulAdd(hn::Abs(x), Splat(0.3f), Splat(1)));
  const Vec p = Polynomial(t, 0.119623264f, 0.120845515f, 0.0993472144f, 0.130416181f, -0.0571669024f,
                           0.210117957f, -0.159378102f, 0.0361948179f);
  const Vec tail = hn::Mul(hn::Mul(t, p), HWY_NAMESPACE::Exp(hn::Mul(hn::Mul(x, Splat(-0.5f)), x)));
  return hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail));
}
HWY_INLINE Vec GeluExact(Vec x, Vec) { return hn::Mul(x, NormalBelow(x)); }
HWY_INLINE Vec Erfc(Vec x, Vec) { return hn::Mul(Splat(2), NormalBelow(hn::Mul(x, Splat(-1.41421356f)))); }

// (1 + tanh(u)) / 2 = sigmoid(2 u).
HWY_INLINE Vec GeluApproximate(Vec x, Vec) {
  constexpr float kTwiceRootTwoOverPi = 1.59576912f;
  const Vec slope = Polynomial(hn::Mul(x, x), kTwiceRootTwoOverPi, kTwiceRootTwoOverPi * 0.044715f);
  return TimesSigmoid(x, hn::Mul(x, slope));
}

}  // namespace activations

template <Vec (*kFunction)(Vec, Vec)>
void MapRows(float alpha, const float* in, float* out, const int64_t* rows, int64_t row_count,
             int64_t columns) {
  const Vec slope = Splat(alpha);
  const int64_t lanes = Lanes();
  for (int64_t row = 0; row < row_count; ++row) {
    int64_t at = rows[row];
    const int64_t end = at + columns;
    // Two at a time, because one vector's chain of dependent steps is long.
    for (; at + 2 * lanes <= end; at += 2 * lanes) {
      const Vec first = kFunction(Load(in + at), slope), second = kFunction(Load(in + at + lanes), slope);
      Store(first, out + at);
      Store(second, out + at + lanes);
    }
    for (; at < end; at += lanes) Store(kFunction(Load(in + at, end - at), slope), out + at, end - at);
  }
}

void Activate(Activation activation, const float* in, float* out, const int64_t* rows, int64_t row_count,
              int64_t columns) {
#define CPUOPT_CASE(name)   \
  case Activation::k##name: \
    return MapRows<activations::name>(activation.alpha, in, out, rows, row_count, columns);
  switch (activation.kind) {
    CPUOPT_ACTIVATIONS(CPUOPT_CASE)
    case Activation::kNone:
      return;
  }
#undef CPUOPT_CASE
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Activate);

void Activate(Activation activation, const float* in, float* out, const int64_t* rows, int64_t row_count,
              int64_t columns) {
  HWY_DYNAMIC_DISPATCH(Activate)(activation, in, out, rows, row_count, columns);
}

std::optional<Activation::Kind> ActivationNamed(std::string_view name) {
#define CPUOPT_LOOK_UP(known) \
  if (name == #known) return Activation::k##known;
  CPUOPT_ACTIVATIONS(CPUOPT_LOOK_UP)
#undef CPUOPT_LOOK_UP
  return std::nullopt;
}

}  // namespace cpuopt::simd
#endif
