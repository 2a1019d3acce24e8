// The loops that every arithmetic's multiplication shares.
#if defined(CPUOPT_SIMD_GEMM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CPUOPT_SIMD_GEMM_INL_H_
#undef CPUOPT_SIMD_GEMM_INL_H_
#else
#define CPUOPT_SIMD_GEMM_INL_H_
#endif

#include <algorithm>
#include <array>
#include "cc/simd/gemm.h"
#include "cc/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

constexpr size_t kMostVectors = kRegisters / 8;
constexpr size_t kMostRows = 8;  // whose addresses fit the general registers

constexpr int64_t kRowsAhead = 16;  // to fetch while packing: the hardware does not follow rows pages apart

// The sums, one row of B and one element of A must fit the registers.
constexpr size_t RowsFor(size_t vectors) { return std::min(kMostRows, kRegisters * 3 / 4 / vectors); }

HWY_INLINE int64_t RowsOfTile(int64_t columns) {
  return RowsFor(std::max<int64_t>(1, CeilDiv(columns, Lanes())));
}

struct Prefetcher {
  HWY_INLINE void Next() {
    __builtin_prefetch(at, 0, 2), at += step;
    asm("" : "+r"(at));  // or the compiler derives it from another counter, in two more instructions
  }
  const char* at;
  int64_t step;
};

template <size_t kVectors>
HWY_INLINE TileLayout<kVectors> LayoutOf(const Gemm& g, int64_t row) {
  return {g.c_rows + row, 0, g.columns - int64_t{kVectors - 1} * Lanes()};
}

// sums = Product::MulAdd(a, b, sums) over the whole depth.
template <class Product, size_t kVectors, size_t... I, class... V>
HWY_INLINE void Accumulate(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...>,
                           V&... sums) {
  constexpr size_t kRows = sizeof...(I) / kVectors;
  const float* b = g.b;
  const int64_t a_step = g.a_step, b_step = g.b_step;
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const float* a[kRows];
    for (size_t i = 0; i < kRows; ++i) a[i] = g.a + g.a_segments[segment] + g.a_rows[row + i];
    const float* const end = b + g.depth * b_step;
    for (int64_t k = 0; b != end; k += a_step, b += b_step) {
      ahead.Next();
      ((sums = Product::MulAdd(Splat(a[I / kVectors][k]), Load(b + I % kVectors * Lanes()), sums)), ...);
    }
  }
}

// A kernel whose sums are the results themselves.
template <class Product>
struct Unscaled {
  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Tile(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V... sums) {
    const auto tile = LayoutOf<kVectors>(g, row);
    // Sums that began with the bias would round otherwise, and a product less itself would not be 0.
    if (g.accumulate) ((sums = tile.PerElement(g.c, I)), ...);
    Accumulate<Product, kVectors>(g, row, ahead, indices, sums...);
    const Epilogue epilogue = g.epilogue;  // a copy, which the stores cannot alias
    FinishTile(epilogue, tile, g.c, indices, sums...);
  }
};

template <class Kernel, size_t kVectors, size_t... I>
HWY_INLINE void MultiplyFromZero(const Gemm& g, int64_t row, Prefetcher ahead,
                                 std::index_sequence<I...> indices) {
  Kernel::template Tile<kVectors>(g, row, ahead, indices, ZeroFor<I>()...);
}

template <class Kernel, size_t kRows, size_t kVectors>
void MultiplyTile(const Gemm& g, int64_t row, Prefetcher ahead) {
  if constexpr (kRows <= RowsFor(kVectors)) {
    MultiplyFromZero<Kernel, kVectors>(g, row, ahead, std::make_index_sequence<kRows * kVectors>());
  }
}

template <class Kernel, size_t... I>
constexpr auto TileTable(std::index_sequence<I...>) {
  return std::array{&MultiplyTile<Kernel, I % kMostRows + 1, I / kMostRows + 1>...};
}

template <class Kernel>
void MultiplyWith(const Gemm& g) {
  static constexpr auto kTiles = TileTable<Kernel>(std::make_index_sequence<kMostRows * kMostVectors>());
  const int64_t vectors = (g.columns + Lanes() - 1) / Lanes();
  const EvenTiles tiles(g.rows, RowsOfTile(g.columns));
  // Each tile fetches its share of the next panel, at most one cache line for each row of B.
  const int64_t row_bytes = g.b_step * sizeof(float);
  Prefetcher ahead{reinterpret_cast<const char*>(g.next_b ? g.next_b : g.b),
                   g.next_b ? std::min<int64_t>(64, (row_bytes + tiles.count - 1) / tiles.count) : 0};
  const bool swapped = g.upcoming[0].lines() < g.upcoming[1].lines();
  Upcoming larger = g.upcoming[swapped], smaller = g.upcoming[!swapped];
  // A long burst of fetches stalls. Instead each of the first tiles takes a line of each row, one in each
  // step.
  const bool in_steps = !g.next_b && larger.lines() > 32 * tiles.count && larger.row_lines() <= tiles.count &&
                        larger.rows() <= g.depth * g.segments + 1;
  const int64_t lines = (in_steps ? smaller : larger).lines(),
                share = lines ? CeilDiv(lines, tiles.count) : 0;
  for (int64_t tile = 0, row = 0; tile < tiles.count; ++tile) {
    const int64_t height = tiles.Height(tile);
    if (share) smaller.Fetch(share), larger.Fetch(in_steps ? 0 : share);
    if (g.streams_a && !g.next_b) {
      ahead = {reinterpret_cast<const char*>(g.a + g.a_segments[0] + g.a_rows[row + height - 1] + g.depth),
               height * 4};
    }
    if (in_steps)
      ahead = {larger.InFirstRow(std::min(tile, larger.row_lines() - 1)),
               tile < larger.row_lines() ? larger.row_bytes() : 0};
    for (int64_t i = row; g.streams_c && i < row + height; ++i) {
      for (int64_t at = g.c_rows[i], end = at + g.columns; at < end; at += 16) {
        __builtin_prefetch(g.c + at, 0, 2);
        if (g.epilogue.residual) __builtin_prefetch(g.epilogue.residual.floats() + at, 0, 2);
      }
    }
    kTiles[(vectors - 1) * kMostRows + height - 1](g, row, ahead);
    FinishRows(g.epilogue, g.c, g.c_rows + row, height, g.columns);
    ahead.at += ahead.step * g.depth * g.segments;
    row += height;
  }
}

// A row of A in one piece: where it lies, or else joined in `spare`.
template <class T>
HWY_INLINE const T* WholeRow(const Gemm& g, const T* a, int64_t row, float* spare) {
  if (g.segments == 1) return a + g.a_rows[row] + g.a_segments[0];
  const hn::ScalableTag<T> d;
  T* joined = reinterpret_cast<T*>(spare);
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const T* from = a + g.a_rows[row] + g.a_segments[segment];
    for (int64_t k = 0; k < g.depth; k += hn::Lanes(d))
      hn::StoreU(hn::LoadN(d, from + k, g.depth - k), d, joined + segment * g.depth + k);
  }
  return joined;
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
