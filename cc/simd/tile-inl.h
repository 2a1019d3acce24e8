// A tile is rows x kVectors vectors in registers. It is a parameter pack, since SVE allows no array of
// vectors.
#if defined(CPUOPT_SIMD_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CPUOPT_SIMD_TILE_INL_H_
#undef CPUOPT_SIMD_TILE_INL_H_
#else
#define CPUOPT_SIMD_TILE_INL_H_
#endif

#include <utility>
#include "cc/simd/epilogue.h"
#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

constexpr size_t kRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;

template <size_t kVectors>
struct TileLayout {
  const int64_t* rows;  // offsets
  int64_t column;
  int64_t last_lanes;  // how much of each row's last vector exists

  HWY_INLINE int64_t Column(size_t i) const { return column + i % kVectors * Lanes(); }
  HWY_INLINE int64_t Offset(size_t i) const { return rows[i / kVectors] + Column(i); }
  HWY_INLINE int64_t Count(size_t i) const { return i % kVectors == kVectors - 1 ? last_lanes : Lanes(); }
  HWY_INLINE Vec PerColumn(const float* values, size_t i) const { return Load(values + Column(i), Count(i)); }
  HWY_INLINE Vec PerElement(const float* values, size_t i) const {
    return Load(values + Offset(i), Count(i));
  }
};

template <size_t kVectors, size_t... I, class... V>
HWY_INLINE void FinishInRegisters(const Epilogue& e, const TileLayout<kVectors> tile, float* out,
                                  std::index_sequence<I...>, V... x) {
  if (e.bias) ((x = hn::Add(x, tile.PerColumn(e.bias, I))), ...);
  if (e.scale) ((x = hn::MulAdd(x, tile.PerColumn(e.scale, I), tile.PerColumn(e.shift, I))), ...);
  if (e.residual && e.masks) {
    ((x = ReluGradient(x, tile.PerElement(e.residual.floats(), I))), ...);
  } else if (e.residual) {
    ((x = hn::Add(x, tile.PerElement(e.residual.floats(), I))), ...);
  }
  const Activation::Kind kind = e.activation.kind;
  if (kind == Activation::kRelu || kind == Activation::kRelu6) ((x = AtLeast(x, Splat(0))), ...);
  if (kind == Activation::kRelu6) ((x = AtMost(x, Splat(6))), ...);
  // Highway's stores may alias anything, so the addresses are read first.
  float* const rows[] = {out + tile.rows[I / kVectors]...};
  (Store(x, rows[I] + tile.Column(I), tile.Count(I)), ...);
}

// Applies the epilogue, but for what FinishRows does, and stores the tile.
template <size_t kVectors, size_t... I, class... V>
HWY_INLINE void FinishTile(const Epilogue& e, const TileLayout<kVectors> tile, float* out,
                           std::index_sequence<I...> indices, V... x) {
  // Written twice so that whole tiles get code without masks or branches.
  if (HWY_LIKELY(tile.last_lanes >= Lanes())) {
    FinishInRegisters<kVectors>(e, {tile.rows, tile.column, Lanes()}, out, indices, x...);
  } else {
    FinishInRegisters(e, tile, out, indices, x...);
  }
}

// The activations that need more registers than a tile leaves, on rows that are still in the L1 cache.
HWY_INLINE void FinishRows(const Epilogue& e, float* out, const int64_t* rows, int64_t count,
                           int64_t columns) {
  if (e.activation.kind > Activation::kRelu6) simd::Activate(e.activation, out, out, rows, count, columns);
}

template <size_t>
HWY_INLINE Vec ZeroFor() {
  return hn::Zero(Floats());
}

// Splits `total` rows into tiles of at most `most` that differ by one row at most.
struct EvenTiles {
  HWY_INLINE EvenTiles(int64_t total, int64_t most)
      : count((total + most - 1) / most), shortest(total / count), taller(total % count) {}
  HWY_INLINE int64_t Height(int64_t tile) const { return shortest + (tile < taller); }
  int64_t count, shortest, taller;
};

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
