#include "cc/simd/gemm.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/gemm.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// The sums, one row of B and one element of A must fit the registers, and so must the rows' addresses.
constexpr size_t kRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;
constexpr size_t kMostVectors = kRegisters / 8;
constexpr size_t kMostRows = 8;
constexpr size_t RowsFor(size_t vectors) { return std::min(kMostRows, kRegisters * 3 / 4 / vectors); }

struct Prefetcher {
  const char* at;
  int64_t step;
};

template <size_t kVectors, size_t... I, class... V>
HWY_INLINE void MultiplyInto(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                             V... sums) {
  constexpr size_t kRows = sizeof...(I) / kVectors;
  const TileLayout<kVectors> tile{g.c_rows + row, 0, g.columns - int64_t{kVectors - 1} * Lanes()};
  if (g.accumulate) {
    ((sums = tile.PerElement(g.c, I)), ...);
  } else if (g.epilogue.bias) {
    ((sums = tile.PerColumn(g.epilogue.bias, I)), ...);
  }
  const float* b = g.b;
  const int64_t a_step = g.a_step, b_step = g.b_step;
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const float* a[kRows];
    for (size_t i = 0; i < kRows; ++i) a[i] = g.a + g.a_segments[segment] + g.a_rows[row + i];
    const float* const end = b + g.depth * b_step;
    for (int64_t k = 0; b != end; k += a_step, b += b_step, ahead.at += ahead.step) {
      __builtin_prefetch(ahead.at, 0, 2);
      ((sums = hn::MulAdd(Splat(a[I / kVectors][k]), Load(b + I % kVectors * Lanes()), sums)), ...);
    }
  }
  Epilogue rest = g.epilogue;
  if (!g.accumulate) rest.bias = nullptr;
  FinishTile(rest, tile, g.c, indices, sums...);
}

template <size_t kVectors, size_t... I>
HWY_INLINE void MultiplyFromZero(const Gemm& g, int64_t row, Prefetcher ahead,
                                 std::index_sequence<I...> indices) {
  MultiplyInto<kVectors>(g, row, ahead, indices, ZeroFor<I>()...);
}

template <size_t kRows, size_t kVectors>
void MultiplyTile(const Gemm& g, int64_t row, Prefetcher ahead) {
  if constexpr (kRows <= RowsFor(kVectors)) {
    MultiplyFromZero<kVectors>(g, row, ahead, std::make_index_sequence<kRows * kVectors>());
  }
}

template <size_t... I>
constexpr auto TileTable(std::index_sequence<I...>) {
  return std::array{&MultiplyTile<I % kMostRows + 1, I / kMostRows + 1>...};
}

int64_t WidestPanel() { return kMostVectors * Lanes(); }
int64_t TileRows(int64_t columns) { return RowsFor((columns + Lanes() - 1) / Lanes()); }

void Multiply(const Gemm& g) {
  static constexpr auto kTiles = TileTable(std::make_index_sequence<kMostRows * kMostVectors>());
  const int64_t vectors = (g.columns + Lanes() - 1) / Lanes();
  const EvenTiles tiles(g.rows, RowsFor(vectors));
  // Each tile fetches its share of the next panel, at most one cache line for each row of B.
  const int64_t row_bytes = g.b_step * sizeof(float);
  Prefetcher ahead{reinterpret_cast<const char*>(g.next_b ? g.next_b : g.b),
                   g.next_b ? std::min<int64_t>(64, (row_bytes + tiles.count - 1) / tiles.count) : 0};
  for (int64_t tile = 0, row = 0; tile < tiles.count; ++tile) {
    const int64_t height = tiles.Height(tile);
    if (g.streams_a && !g.next_b) {
      ahead = {reinterpret_cast<const char*>(g.a + g.a_segments[0] + g.a_rows[row + height - 1] + g.depth),
               height * 4};
    }
    for (int64_t i = row; g.streams_c && i < row + height; ++i) {
      for (int64_t at = g.c_rows[i], end = at + g.columns; at < end; at += 16) {
        __builtin_prefetch(g.c + at, 0, 2);
        if (g.epilogue.residual) __builtin_prefetch(g.epilogue.residual + at, 0, 2);
      }
    }
    kTiles[(vectors - 1) * kMostRows + height - 1](g, row, ahead);
    FinishRows(g.epilogue, g.c, g.c_rows + row, height, g.columns);
    ahead.at += ahead.step * g.depth * g.segments;
    row += height;
  }
}

HWY_INLINE void TransposeFourByFour(const float* from, int64_t from_step, float* to, int64_t to_step) {
  const hn::FixedTag<float, 4> d;
  const auto r0 = hn::LoadU(d, from), r1 = hn::LoadU(d, from + from_step);
  const auto r2 = hn::LoadU(d, from + 2 * from_step), r3 = hn::LoadU(d, from + 3 * from_step);
  const auto low02 = hn::InterleaveLower(d, r0, r2), low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2), high13 = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_step);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_step);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_step);
}

void PackPanel(const float* from, int64_t depth, int64_t depth_step, int64_t columns, int64_t column_step,
               float* to, int64_t to_step) {
  if (column_step == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < columns; j += Lanes()) {
        Store(Load(from + k * depth_step + j, columns - j), to + k * to_step + j);
      }
    }
    return;
  }
  constexpr int64_t kStrip = 64;  // rows of the panel that stay in the L1 cache while they fill
  for (int64_t first = 0; first < depth; first += kStrip) {
    const int64_t end = std::min(depth, first + kStrip);
    if (const int64_t tail = columns % Lanes()) {
      for (int64_t k = first; k < end; ++k) Store(Splat(0), to + k * to_step + columns - tail);
    }
    for (int64_t j = 0; j < columns; j += 4) {
      const int64_t last = std::min(columns, j + 4);
      int64_t k = first;
      if (depth_step == 1 && last == j + 4) {
        for (; k + 4 <= end; k += 4) {
          TransposeFourByFour(from + j * column_step + k, column_step, to + k * to_step + j, to_step);
        }
      }
      for (; k < end; ++k) {
        for (int64_t i = j; i < last; ++i) to[k * to_step + i] = from[k * depth_step + i * column_step];
      }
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

void PackPanel(const float* from, int64_t depth, int64_t depth_step, int64_t columns, int64_t column_step,
               float* to, int64_t to_step) {
  HWY_DYNAMIC_DISPATCH(PackPanel)(from, depth, depth_step, columns, column_step, to, to_step);
}

}  // namespace cpuopt::simd
#endif
