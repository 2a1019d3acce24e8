#include "cc/simd/reduce.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/reduce.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

template <Reduction kReduction>
struct Reducer {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr float kNeutral = kReduction == Reduction::kSum   ? 0
                                    : kReduction == Reduction::kMax ? -kInfinity
                                                                    : kInfinity;

  static HWY_INLINE Vec Combine(Vec a, Vec b) {
    return kReduction == Reduction::kSum   ? hn::Add(a, b)
           : kReduction == Reduction::kMax ? Larger(a, b)
                                           : Smaller(a, b);
  }

  static HWY_INLINE float Across(Vec v) {
    if (kReduction == Reduction::kSum) return hn::ReduceSum(Floats(), v);
    if (!hn::AllFalse(Floats(), hn::IsNaN(v))) return std::numeric_limits<float>::quiet_NaN();
    return kReduction == Reduction::kMax ? hn::ReduceMax(Floats(), v) : hn::ReduceMin(Floats(), v);
  }

  // Four chains hide the latency, and keep a sum's rounding error down.
  static HWY_INLINE Vec Along(const float* in, int64_t count, int64_t step, int64_t lanes) {
    Vec a = Splat(kNeutral), b = a, c = a, d = a;
    for (; count >= 4; count -= 4, in += 4 * step) {
      a = Combine(a, Load(in, lanes)), b = Combine(b, Load(in + step, lanes));
      c = Combine(c, Load(in + 2 * step, lanes)), d = Combine(d, Load(in + 3 * step, lanes));
    }
    for (; count; --count, in += step) a = Combine(a, Load(in, lanes));
    return Combine(Combine(a, b), Combine(c, d));
  }

  static void Columns(const float* in, int64_t rows, int64_t step, int64_t columns, float* out) {
    constexpr int64_t kStrip = 16;  // rows that a prefetcher can follow at once
    for (int64_t first = 0; first < rows; first += kStrip) {
      for (int64_t j = 0; j < columns; j += Lanes()) {
        const Vec part = Along(in + first * step + j, std::min(kStrip, rows - first), step, columns - j);
        Store(first ? Combine(Load(out + j, columns - j), part) : part, out + j, columns - j);
      }
    }
  }

  static void Rows(const float* in, int64_t rows, int64_t length, float* out) {
    const int64_t whole = length / Lanes(), tail = length % Lanes();
    for (int64_t row = 0; row < rows; ++row, in += length) {
      const Vec rest = hn::LoadNOr(Splat(kNeutral), Floats(), in + length - tail, tail);
      out[row] = Across(Combine(Along(in, whole, Lanes(), Lanes()), rest));
    }
  }
};

template <class Body>
HWY_INLINE void WithReducer(Reduction reduction, Body body) {
  if (reduction == Reduction::kSum) body(Reducer<Reduction::kSum>());
  if (reduction == Reduction::kMax) body(Reducer<Reduction::kMax>());
  if (reduction == Reduction::kMin) body(Reducer<Reduction::kMin>());
}

void ReduceColumns(Reduction reduction, const float* in, int64_t rows, int64_t step, int64_t columns,
                   float* out) {
  WithReducer(reduction, [=](auto reducer) HWY_ATTR { reducer.Columns(in, rows, step, columns, out); });
}

void AddToSums(const float* in, int64_t rows, int64_t columns, float* sums, int64_t row_step,
               int64_t column_step) {
  using Sum = Reducer<Reduction::kSum>;
  const int64_t together = row_step ? 1 : rows;
  for (int64_t row = 0; row < rows; row += together, in += together * columns, sums += row_step) {
    if (column_step == 0) {
      float total;
      Sum::Rows(in, 1, together * columns, &total);
      *sums += total;
      continue;
    }
    int64_t j = 0;
    for (; j + Lanes() <= columns; j += Lanes())
      Store(hn::Add(Load(sums + j), Sum::Along(in + j, together, columns, Lanes())), sums + j);
    if (const int64_t rest = columns - j)
      Store(hn::Add(Load(sums + j, rest), Sum::Along(in + j, together, columns, rest)), sums + j, rest);
  }
}

void ReduceRows(Reduction reduction, const float* in, int64_t rows, int64_t length, float* out) {
  WithReducer(reduction, [=](auto reducer) HWY_ATTR { reducer.Rows(in, rows, length, out); });
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(ReduceColumns);
HWY_EXPORT(ReduceRows);
HWY_EXPORT(AddToSums);

void AddToSums(const float* in, int64_t rows, int64_t columns, float* sums, int64_t row_step,
               int64_t column_step) {
  HWY_DYNAMIC_DISPATCH(AddToSums)(in, rows, columns, sums, row_step, column_step);
}

void ReduceColumns(Reduction reduction, const float* in, int64_t rows, int64_t step, int64_t columns,
                   float* out) {
  HWY_DYNAMIC_DISPATCH(ReduceColumns)(reduction, in, rows, step, columns, out);
}

void ReduceRows(Reduction reduction, const float* in, int64_t rows, int64_t length, float* out) {
  HWY_DYNAMIC_DISPATCH(ReduceRows)(reduction, in, rows, length, out);
}

}  // namespace cpuopt::simd
#endif
