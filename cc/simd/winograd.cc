#include "cc/simd/winograd.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "cc/base/dims.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/winograd.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// Six points are 0, +-kA, +-kB and infinity; four are 0, +-1 and infinity. These two values are exact in
// binary and lose several times less to rounding than the usual 1 and 2.
constexpr float kA = 0.625f, kB = 1.5f;

// Each transform reads element i with in(i), all before it writes any with out(i, value).

template <int kOutputs, int kTaps>
struct InputTransform {
  static constexpr int kIn = kOutputs + kTaps - 1, kOut = kIn;

  template <class In, class Out>
  static HWY_INLINE void Apply(In in, Out out) {
    const Vec d0 = in(0), d1 = in(1), d2 = in(2), d3 = in(3);
    if constexpr (kIn == 4) {
      out(0, hn::Sub(d2, d0)), out(1, hn::Add(d2, d1)), out(2, hn::Sub(d2, d1)), out(3, hn::Sub(d3, d1));
    } else {
      const Vec d4 = in(4), d5 = in(5), product = Splat(kA * kA * kB * kB), sum = Splat(kA * kA + kB * kB);
      const Vec even_a = hn::NegMulAdd(Splat(kB * kB), d2, d4), odd_a = hn::NegMulAdd(Splat(kB * kB), d1, d3);
      const Vec even_b = hn::NegMulAdd(Splat(kA * kA), d2, d4), odd_b = hn::NegMulAdd(Splat(kA * kA), d1, d3);
      out(0, hn::MulAdd(product, d0, hn::NegMulAdd(sum, d2, d4)));
      out(1, hn::MulAdd(Splat(kA), odd_a, even_a)), out(2, hn::NegMulAdd(Splat(kA), odd_a, even_a));
      out(3, hn::MulAdd(Splat(kB), odd_b, even_b)), out(4, hn::NegMulAdd(Splat(kB), odd_b, even_b));
      out(5, hn::MulAdd(product, d1, hn::NegMulAdd(sum, d3, d5)));
    }
  }
};

// What divides the filter's value at each point: the product of its distances to the other finite points.
template <int kPoints>
struct Nodes {
  static constexpr double a = kPoints == 4 ? 1 : kA, b = kB;
  static constexpr double at_zero = kPoints == 4 ? -1 : a * a * b * b;
  static constexpr double at_a = kPoints == 4 ? 2 : 2 * a * a * (a * a - b * b);
  static constexpr double at_b = 2 * b * b * (b * b - a * a);
};

constexpr double Power(double base, int exponent) { return exponent ? base * Power(base, exponent - 1) : 1; }

// Evaluates the polynomial with kCoefficients at every point; kDivided applies the divisors of Nodes.
template <int kPoints, int kCoefficients, bool kDivided>
struct Evaluation {
  static constexpr int kIn = kCoefficients, kOut = kPoints;
  using N = Nodes<kPoints>;

  template <class In>
  static HWY_INLINE Vec Terms(In in, int parity, double point, double divisor) {
    if (!kDivided) divisor = 1;
    Vec sum = hn::Mul(in(parity), Splat(Power(point, parity) / divisor));
    HWY_UNROLL(8)
    for (int i = parity + 2; i < kIn; i += 2) sum = hn::MulAdd(in(i), Splat(Power(point, i) / divisor), sum);
    return sum;
  }

  template <class In, class Out>
  static HWY_INLINE void Apply(In in, Out out) {
    const Vec first = hn::Mul(in(0), Splat(kDivided ? 1 / N::at_zero : 1)), last = in(kIn - 1);
    const Vec even_a = Terms(in, 0, N::a, N::at_a), odd_a = Terms(in, 1, N::a, N::at_a);
    const Vec even_b = Terms(in, 0, N::b, N::at_b), odd_b = Terms(in, 1, N::b, N::at_b);
    out(0, first), out(1, hn::Add(even_a, odd_a)), out(2, hn::Sub(even_a, odd_a));
    if constexpr (kPoints == 6) out(3, hn::Add(even_b, odd_b)), out(4, hn::Sub(even_b, odd_b));
    out(kPoints - 1, last);
  }
};

// The transpose of Evaluation.
template <int kPoints, int kCoefficients, bool kDivided>
struct Interpolation {
  static constexpr int kIn = kPoints, kOut = kCoefficients;
  using N = Nodes<kPoints>;

  template <class In, class Out>
  static HWY_INLINE void Apply(In in, Out out) {
    const Vec first = hn::Mul(in(0), Splat(kDivided ? 1 / N::at_zero : 1)), last = in(kPoints - 1);
    const Vec plus_a = in(1), minus_a = in(2), plus_b = in(kPoints - 3), minus_b = in(kPoints - 2);
    const Vec even_a = hn::Add(plus_a, minus_a), odd_a = hn::Sub(plus_a, minus_a);
    const Vec even_b = hn::Add(plus_b, minus_b), odd_b = hn::Sub(plus_b, minus_b);
    HWY_UNROLL(8)
    for (int i = 0; i < kOut; ++i) {
      const Vec a = i % 2 ? odd_a : even_a, weight = Splat(Power(N::a, i) / (kDivided ? N::at_a : 1));
      Vec sum = i == 0          ? hn::MulAdd(a, weight, first)
                : i == kOut - 1 ? hn::MulAdd(a, weight, last)
                                : hn::Mul(a, weight);
      if (kPoints == 6)
        sum = hn::MulAdd(i % 2 ? odd_b : even_b, Splat(Power(N::b, i) / (kDivided ? N::at_b : 1)), sum);
      out(i, sum);
    }
  }
};

template <int kOutputs, int kTaps>
using FilterTransform = Evaluation<kOutputs + kTaps - 1, kTaps, true>;
template <int kOutputs, int kTaps>
using OutputTransform = Interpolation<kOutputs + kTaps - 1, kOutputs, false>;

template <int kOutputs, int kTaps>
using OutputGradientTransform = Evaluation<kOutputs + kTaps - 1, kOutputs, false>;
template <int kOutputs, int kTaps>
using FilterGradientTransform = Interpolation<kOutputs + kTaps - 1, kTaps, true>;

template <template <int, int> class Transform, class Body>
HWY_INLINE void WithTransform(WinogradAxis axis, Body body) {
  if (axis.taps == 5) return body(Transform<2, 5>());
  if (axis.outputs == 4) return body(Transform<4, 3>());
  body(Transform<2, 3>());
}

template <class T, class In, class Out>
HWY_INLINE void TransformPlane(T, In in, Out out) {
  HWY_ALIGN float between[T::kIn * T::kOut * hn::MaxLanes(Floats())];
  HWY_UNROLL(8)
  for (int row = 0; row < T::kIn; ++row) {
    T::Apply([&](int i) HWY_ATTR { return in(row * T::kIn + i); },
             [&](int i, Vec v) HWY_ATTR { Store(v, between + (row * T::kOut + i) * Lanes()); });
  }
  HWY_UNROLL(8)
  for (int column = 0; column < T::kOut; ++column) {
    T::Apply([&](int i) HWY_ATTR { return Load(between + (i * T::kOut + column) * Lanes()); },
             [&](int i, Vec v) HWY_ATTR { out(i * T::kOut + column, v); });
  }
}

// In place, across planes of `elements`.
template <template <int, int> class Transform>
void TransformDepth(WinogradAxis depth, int elements, float* data, int64_t step, int64_t count) {
  if (depth.points() == 1) return;
  WithTransform<Transform>(depth, [=](auto transform) HWY_ATTR {
    const int64_t plane = elements * step;
    for (int element = 0; element < elements; ++element) {
      for (float *at = data + element * step, *end = at + count; at < end; at += Lanes()) {
        transform.Apply([=](int i) HWY_ATTR { return Load(at + i * plane); },
                        [=](int i, Vec v) HWY_ATTR { Store(v, at + i * plane); });
      }
    }
  });
}

// From `planes` planes that in(element, c, lanes) reads, to points.
template <template <int, int> class Transform, class In>
HWY_INLINE void ToPoints(WinogradTile tile, int planes, In in, int64_t count, float* points, int64_t step) {
  WithTransform<Transform>(tile.plane, [=](auto transform) HWY_ATTR {
    using T = decltype(transform);
    for (int plane = 0; plane < planes; ++plane) {
      auto run = [=](int64_t c, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
        float* to = points + plane * T::kOut * T::kOut * step + c;
        TransformPlane(
            transform, [=](int i) HWY_ATTR { return in(plane * T::kIn * T::kIn + i, c, lanes); },
            [=](int i, Vec v) HWY_ATTR { Store(v, to + i * step); });
      };
      int64_t c = 0;
      for (; c + Lanes() <= count; c += Lanes()) run(c, Lanes());
      if (c < count) run(c, count - c);
    }
  });
  TransformDepth<Transform>(tile.depth, tile.plane.points() * tile.plane.points(), points, step, count);
}

template <template <int, int> class Transform>
HWY_INLINE void PixelsToPoints(WinogradTile tile, int planes, const void* const* pixels, DataType type,
                               int64_t count, float* points, int64_t step) {
  WithPointer(Source(nullptr, type), [=](auto typed) HWY_ATTR {
    auto in = [=](int i, int64_t c, int64_t lanes)
                  HWY_ATTR { return Load(static_cast<decltype(typed)>(pixels[i]) + c, lanes); };
    ToPoints<Transform>(tile, planes, in, count, points, step);
  });
}

// A pixel that is far larger than the others shows in these points of a plane, unless it is in a corner and
// so reaches only one output.
constexpr bool ShowsScale(int point, int side) {
  auto is_end = [=](int i) { return i == 0 || i == side - 1; };
  auto is_twin = [=](int i) { return side == 6 && i % 2 == 0 && i > 0; };
  const int row = point / side, column = point % side;
  return !(is_end(row) && is_end(column)) && !is_twin(row) && !is_twin(column);
}

template <int kSide>
HWY_INLINE Vec ScaleOfPlane(const float* points, int64_t step) {
  Vec scale = Splat(0);
  HWY_UNROLL(36)
  for (int i = 0; i < kSide * kSide; ++i) {
    if (ShowsScale(i, kSide)) scale = hn::Max(scale, hn::Abs(Load(points + i * step)));
  }
  return scale;
}

HWY_INLINE bool IsSwamped(Vec size, Vec scale) {
  const Floats d;
  constexpr float kNoise = 0x1p-18f;
  const size_t small = hn::CountTrue(d, hn::Lt(size, hn::Mul(scale, Splat(1 / kWinogradRange))));
  return 2 * small > hn::CountTrue(d, hn::Gt(scale, Splat(0))) ||
         !hn::AllFalse(d, hn::Lt(size, hn::Mul(scale, Splat(kNoise))));
}

HWY_NOINLINE void MarkSwamped(const float* out, int64_t step, Range outputs, Vec scale, int vector,
                              WinogradVerdict& verdict) {
  for (int64_t i = outputs.begin; i < outputs.end; ++i) {
    if (!IsSwamped(hn::Abs(Load(out + i * step)), scale)) continue;
    if (!verdict.swamped_vectors) std::fill_n(verdict.swamped, kMostWinogradOutputs, 0);
    verdict.swamped[i] |= 1 << vector;
    verdict.swamped_vectors |= 1 << vector;
  }
}

template <template <int, int> class Transform, bool kGivesScales>
HWY_INLINE void FromPoints(WinogradTile tile, int planes, float* points, int64_t step, int64_t count,
                           float* out, int64_t out_step, WinogradVerdict& verdict) {
  verdict.finite = true;
  verdict.swamped_vectors = 0;
  WithTransform<Transform>(tile.plane, [=, &verdict](auto transform) HWY_ATTR {
    using T = decltype(transform);
    constexpr int kPoints = T::kIn * T::kIn, kOutputs = T::kOut * T::kOut;
    // The planes that all outputs are made from.
    HWY_ALIGN float across_planes[kMostWinogradVectors * hn::MaxLanes(Floats())];
    for (int64_t c = 0; planes > 1 && c < count; c += Lanes()) {
      const float *first = points + kPoints * step + c,
                  *second = points + tile.depth.points() / 2 * kPoints * step + c;
      Store(hn::Max(ScaleOfPlane<T::kIn>(first, step), ScaleOfPlane<T::kIn>(second, step)),
            across_planes + c);
    }
    TransformDepth<Transform>(tile.depth, kPoints, points, step, count);
    for (int plane = 0; plane < planes; ++plane) {
      for (int64_t c = 0, vector = 0; c < count; c += Lanes(), ++vector) {
        const float* from = points + plane * kPoints * step + c;
        float* to = out + plane * kOutputs * out_step + c;
        Vec total = Splat(0), least = Splat(std::numeric_limits<float>::infinity());
        Vec scale = planes > 1 ? Load(across_planes + c) : Splat(0);
        TransformPlane(
            transform,
            [=, &scale](int i) HWY_ATTR {
              const Vec v = Load(from + i * step);
              if (ShowsScale(i, T::kIn)) scale = hn::Max(scale, hn::Abs(v));
              return v;
            },
            [=, &total, &least](int i, Vec v) HWY_ATTR {
              total = hn::Add(total, v);
              least = hn::Min(least, hn::Abs(v));
              Store(v, to + i * out_step);
            });
        const auto exists = hn::FirstN(Floats(), count - c);
        verdict.finite &= hn::AllFalse(Floats(), hn::AndNot(hn::IsFinite(total), exists));
        scale = hn::IfThenElseZero(exists, scale);
        if (kGivesScales)
          verdict.scales[vector] =
              std::max(plane ? verdict.scales[vector] : 0, hn::ReduceMax(Floats(), scale));
        if (HWY_UNLIKELY(IsSwamped(least, scale)))
          MarkSwamped(out + c, out_step, {plane * kOutputs, (plane + 1) * kOutputs}, scale, vector, verdict);
      }
    }
  });
}

bool AreRoundNumbers(Source values, int64_t count) {
  return WithPointer(values, [=](auto* x) HWY_ATTR {
    for (int64_t i = 0; i < count; i += Lanes()) {
      const Vec steps = hn::Mul(Load(x + i, count - i), Splat(256));
      if (!hn::AllTrue(Floats(), hn::Eq(steps, hn::Round(steps)))) return false;
    }
    return true;
  });
}

void WinogradInput(WinogradTile tile, const void* const* pixels, DataType type, int64_t count, float* points,
                   int64_t step) {
  PixelsToPoints<InputTransform>(tile, tile.depth.points(), pixels, type, count, points, step);
}

void WinogradFilter(WinogradTile tile, const float* taps, int64_t tap_step, int64_t count, float* points,
                    int64_t step) {
  auto in = [=](int i, int64_t c, int64_t) HWY_ATTR { return Load(taps + i * tap_step + c); };
  ToPoints<FilterTransform>(tile, tile.depth.taps, in, count, points, step);
}

void WinogradOutput(WinogradTile tile, float* points, int64_t step, int64_t count, float* outputs,
                    int64_t output_step, WinogradVerdict& verdict) {
  FromPoints<OutputTransform, false>(tile, tile.depth.outputs, points, step, count, outputs, output_step,
                                     verdict);
}

void WinogradOutputGradient(WinogradTile tile, const void* const* pixels, DataType type, int64_t count,
                            float* points, int64_t step) {
  PixelsToPoints<OutputGradientTransform>(tile, tile.depth.outputs, pixels, type, count, points, step);
}

void WinogradFilterGradient(WinogradTile tile, float* points, int64_t step, int64_t count, float* taps,
                            int64_t tap_step, WinogradVerdict& verdict) {
  FromPoints<FilterGradientTransform, true>(tile, tile.depth.taps, points, step, count, taps, tap_step,
                                            verdict);
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(WinogradInput);
HWY_EXPORT(WinogradFilter);
HWY_EXPORT(WinogradOutput);
HWY_EXPORT(WinogradOutputGradient);
HWY_EXPORT(WinogradFilterGradient);
HWY_EXPORT(AreRoundNumbers);

bool AreRoundNumbers(Source values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(AreRoundNumbers)(values, count);
}

void WinogradOutputGradient(WinogradTile tile, const void* const* pixels, DataType type, int64_t count,
                            float* points, int64_t step) {
  HWY_DYNAMIC_DISPATCH(WinogradOutputGradient)(tile, pixels, type, count, points, step);
}

void WinogradFilterGradient(WinogradTile tile, float* points, int64_t step, int64_t count, float* taps,
                            int64_t tap_step, WinogradVerdict& verdict) {
  HWY_DYNAMIC_DISPATCH(WinogradFilterGradient)(tile, points, step, count, taps, tap_step, verdict);
}

void WinogradInput(WinogradTile tile, const void* const* pixels, DataType type, int64_t count, float* points,
                   int64_t step) {
  HWY_DYNAMIC_DISPATCH(WinogradInput)(tile, pixels, type, count, points, step);
}

void WinogradFilter(WinogradTile tile, const float* taps, int64_t tap_step, int64_t count, float* points,
                    int64_t step) {
  HWY_DYNAMIC_DISPATCH(WinogradFilter)(tile, taps, tap_step, count, points, step);
}

void WinogradOutput(WinogradTile tile, float* points, int64_t step, int64_t count, float* outputs,
                    int64_t output_step, WinogradVerdict& verdict) {
  HWY_DYNAMIC_DISPATCH(WinogradOutput)(tile, points, step, count, outputs, output_step, verdict);
}

}  // namespace cpuopt::simd
#endif
