#include "cc/simd/gemm.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/gemm.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

struct FloatProduct {
  static HWY_INLINE Vec MulAdd(Vec a, Vec b, Vec sum) { return hn::MulAdd(a, b, sum); }
};

int64_t WidestPanel() { return kMostVectors * Lanes(); }
int64_t TileRows(int64_t columns) { return RowsOfTile(columns); }
void Multiply(const Gemm& gemm) { MultiplyWith<Unscaled<FloatProduct>>(gemm); }

// Four floats from each of the rows `step` apart.
template <class D>
HWY_INLINE hn::Vec<D> LoadFours(D d, const float* from, int64_t step) {
  if constexpr (hn::MaxLanes(d) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadFours(half, from + hn::MaxLanes(half) / 4 * step, step),
                       LoadFours(half, from, step));
  }
}

// Four floats from each of as many rows as `d` has lanes.
template <class D>
HWY_INLINE void TransposeFours(D d, const float* from, int64_t from_step, float* to, int64_t to_step) {
  auto rows = [=](int first) HWY_ATTR { return LoadFours(d, from + first * from_step, 4 * from_step); };
  const auto r0 = rows(0), r1 = rows(1), r2 = rows(2), r3 = rows(3);
  const auto low02 = hn::InterleaveLower(d, r0, r2), low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2), high13 = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_step);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_step);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_step);
}

void PackPanel(Source source, int64_t depth, int64_t depth_step, int64_t columns, int64_t column_step,
               float* to, int64_t to_step) {
  if (column_step == 1) {
    return WithPointer(source, [=](auto* from) HWY_ATTR {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < columns; j += Lanes()) {
          __builtin_prefetch(from + (k + kRowsAhead) * depth_step + j, 0, 2);
          Store(Load(from + k * depth_step + j, columns - j), to + k * to_step + j);
        }
      }
    });
  }
  const float* from = source.floats();
  constexpr int64_t kStrip = 64;  // rows of the panel that stay in the L1 cache while they fill
  for (int64_t first = 0; first < depth; first += kStrip) {
    const int64_t end = std::min(depth, first + kStrip);
    if (const int64_t tail = columns % Lanes()) {
      for (int64_t k = first; k < end; ++k) Store(Splat(0), to + k * to_step + columns - tail);
    }
    const int64_t whole = depth_step == 1 ? first + (end - first) / 4 * 4 : first;
    int64_t j = 0;
    auto transpose = [&](auto d) HWY_ATTR {
      for (const int64_t lanes = hn::MaxLanes(d); j + lanes <= columns; j += lanes) {
        for (int64_t k = first; k < whole; k += 4)
          TransposeFours(d, from + j * column_step + k, column_step, to + k * to_step + j, to_step);
      }
    };
    transpose(hn::CappedTag<float, HWY_HAVE_SCALABLE ? 4 : 16>());
    transpose(hn::FixedTag<float, 4>());
    for (int64_t i = whole == end ? j : 0; i < columns; ++i) {
      for (int64_t k = i < j ? whole : first; k < end; ++k)
        to[k * to_step + i] = from[k * depth_step + i * column_step];
    }
  }
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Multiply);
HWY_EXPORT(WidestPanel);
HWY_EXPORT(TileRows);
HWY_EXPORT(PackPanel);

void Multiply(const Gemm& gemm) { HWY_DYNAMIC_DISPATCH(Multiply)(gemm); }
int64_t WidestPanel() { return HWY_DYNAMIC_DISPATCH(WidestPanel)(); }
int64_t TileRows(int64_t columns) { return HWY_DYNAMIC_DISPATCH(TileRows)(columns); }

void PackPanel(Source from, int64_t depth, int64_t depth_step, int64_t columns, int64_t column_step,
               float* to, int64_t to_step) {
  HWY_DYNAMIC_DISPATCH(PackPanel)(from, depth, depth_step, columns, column_step, to, to_step);
}

}  // namespace cpuopt::simd
#endif
