#include "cc/simd/normalize.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/normalize.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// Calls body(offset, lanes) for each vector of a row.
template <class Body>
HWY_INLINE void ForEachVector(int64_t length, Body body) {
  int64_t at = 0;
  for (; at + Lanes() <= length; at += Lanes()) body(at, Lanes());
  if (at < length) body(at, length - at);
}

HWY_INLINE Vec OnlyFirst(int64_t lanes, Vec v) {
  return lanes >= Lanes() ? v : hn::IfThenElseZero(hn::FirstN(Floats(), lanes), v);
}

// Sums term(offset, lanes) in blocks, so that the rounding error of a long row stays small.
template <class Term>
HWY_INLINE Vec SumOver(int64_t length, Term term) {
  const int64_t block = 256 * Lanes();
  Vec total = Splat(0);
  for (int64_t first = 0; first < length; first += block) {
    Vec sum = Splat(0);
    ForEachVector(std::min(block, length - first), [&](int64_t at, int64_t lanes) HWY_ATTR {
      sum = hn::Add(sum, OnlyFirst(lanes, term(first + at, lanes)));
    });
    total = hn::Add(total, sum);
  }
  return hn::SumOfLanes(Floats(), total);
}

SoftmaxTerms Softmax(const float* in, float* out, int64_t rows, int64_t length) {
  SoftmaxTerms terms{};
  const Vec lowest = Splat(-std::numeric_limits<float>::infinity());
  for (int64_t row = 0; row < rows; ++row, in += length, out += length) {
    Vec largest = lowest;
    ForEachVector(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
      largest =
          hn::Max(largest, lanes >= Lanes() ? Load(in + at) : hn::LoadNOr(lowest, Floats(), in + at, lanes));
    });
    largest = hn::MaxOfLanes(Floats(), largest);
    const Vec total = SumOver(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
      const Vec e = Exp(hn::Sub(Load(in + at, lanes), largest));
      Store(e, out + at, lanes);
      return e;
    });
    const Vec scale = hn::Div(Splat(1), total);
    ForEachVector(length, [&](int64_t at, int64_t lanes)
                              HWY_ATTR { Store(hn::Mul(Load(out + at, lanes), scale), out + at, lanes); });
    terms = {hn::GetLane(largest), hn::GetLane(total)};
  }
  return terms;
}

float CrossEntropy(const float* logits, const float* labels, float* gradient, int64_t length) {
  const SoftmaxTerms terms = Softmax(logits, gradient, 1, length);
  const Vec largest = Splat(terms.largest), log_total = Splat(std::log(terms.total));
  return hn::GetLane(SumOver(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
    const Vec label = Load(labels + at, lanes);
    Store(hn::Sub(Load(gradient + at, lanes), label), gradient + at, lanes);
    return hn::Mul(label, hn::Sub(log_total, hn::Sub(Load(logits + at, lanes), largest)));
  }));
}

void NormalizeRows(const float* in, const float* addend, float* out, int64_t rows, int64_t length,
                   float epsilon, bool center) {
  const Vec share = Splat(1.0f / length);
  for (int64_t start = 0; start < rows * length; start += length) {
    const float* x = in + start;
    float* y = out + start;
    if (addend) {
      ForEachVector(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
        Store(hn::Add(Load(x + at, lanes), Load(addend + start + at, lanes)), y + at, lanes);
      });
      x = y;
    }
    // The mean is kept as a rounded estimate and its error.
    Vec estimate = Splat(0), error = Splat(0);
    auto distance = [&](int64_t at, int64_t lanes)
                        HWY_ATTR { return hn::Sub(Load(x + at, lanes), estimate); };
    if (center) {
      estimate = hn::Mul(SumOver(length, distance), share);
      error = hn::Mul(SumOver(length, distance), share);
    }
    const Vec squares = SumOver(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
      const Vec d = hn::Sub(distance(at, lanes), error);
      return hn::Mul(d, d);
    });
    const Vec scale = hn::Div(Splat(1), hn::Sqrt(hn::MulAdd(squares, share, Splat(epsilon))));
    ForEachVector(length, [&](int64_t at, int64_t lanes) HWY_ATTR {
      Store(hn::Mul(hn::Sub(distance(at, lanes), error), scale), y + at, lanes);
    });
  }
}

void ColumnMoments(const float* in, int64_t rows, int64_t columns, float* out) {
  ForEachVector(columns, [=](int64_t c, int64_t lanes) HWY_ATTR {
    auto at = [=](int64_t row) HWY_ATTR { return Load(in + row * columns + c, lanes); };
    const int64_t samples = std::min<int64_t>(rows, 8);
    Vec near = Splat(0);
    for (int64_t i = 0; i < samples; ++i)
      near = hn::MulAdd(at(i * (rows / samples)), Splat(1.0f / samples), near);
    // In runs, since the errors of a long sum would shift every output the same way.
    constexpr int64_t kRun = 16;
    Vec total = Splat(0), total_squares = total;
    for (int64_t first = 0; first < rows; first += kRun) {
      Vec sum = Splat(0), other_sum = sum, squares = sum, other_squares = sum;
      for (int64_t row = first; row < std::min(rows, first + kRun); row += 2) {
        const Vec d = hn::Sub(at(row), near), other = row + 1 < rows ? hn::Sub(at(row + 1), near) : Splat(0);
        sum = hn::Add(sum, d), squares = hn::MulAdd(d, d, squares);
        other_sum = hn::Add(other_sum, other), other_squares = hn::MulAdd(other, other, other_squares);
      }
      total = hn::Add(total, hn::Add(sum, other_sum));
      total_squares = hn::Add(total_squares, hn::Add(squares, other_squares));
    }
    Store(near, out + c, lanes);
    Store(total, out + columns + c, lanes);
    Store(total_squares, out + 2 * columns + c, lanes);
  });
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Softmax);
HWY_EXPORT(CrossEntropy);
HWY_EXPORT(NormalizeRows);
HWY_EXPORT(ColumnMoments);

SoftmaxTerms Softmax(const float* in, float* out, int64_t rows, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(Softmax)(in, out, rows, length);
}

float CrossEntropy(const float* logits, const float* labels, float* gradient, int64_t length) {
  return HWY_DYNAMIC_DISPATCH(CrossEntropy)(logits, labels, gradient, length);
}

void NormalizeRows(const float* in, const float* addend, float* out, int64_t rows, int64_t length,
                   float epsilon, bool center) {
  HWY_DYNAMIC_DISPATCH(NormalizeRows)(in, addend, out, rows, length, epsilon, center);
}

void ColumnMoments(const float* in, int64_t rows, int64_t columns, float* out) {
  HWY_DYNAMIC_DISPATCH(ColumnMoments)(in, rows, columns, out);
}

}  // namespace cpuopt::simd
#endif
