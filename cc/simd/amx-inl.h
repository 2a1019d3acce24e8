// Multiplication on Intel's tile registers, for where HasAmx(). A panel of B is already laid out as they need
// it. amx_test.cc runs this on a model of the instructions.
#if defined(CPUOPT_SIMD_AMX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef CPUOPT_SIMD_AMX_INL_H_
#undef CPUOPT_SIMD_AMX_INL_H_
#else
#define CPUOPT_SIMD_AMX_INL_H_
#endif

#include <algorithm>
#include "cc/simd/gemm.h"
#include "cc/simd/vector-inl.h"

#if HWY_ARCH_X86_64
#include <immintrin.h>

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE::amx {

// A tile is 16 x 16 words. Tiles 0 to 3 hold 2 x 2 of sums, 4 and 5 hold A, and 6 and 7 hold B.
constexpr int64_t kSide = 16, kRows = 2 * kSide, kColumns = 4 * kSide, kDepth = 8 * kSide;

struct alignas(64) Configuration {
  uint8_t palette = 1, first_row = 0, reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

// g++ does not know that the instructions read memory.
HWY_INLINE void Publish(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

inline __attribute__((noinline, target("amx-tile"))) void Configure() {
  static constexpr Configuration kConfiguration;
  Publish(&kConfiguration);
  _tile_loadconfig(&kConfiguration);
}
inline __attribute__((noinline, target("amx-tile"))) void Release() { _tile_release(); }

// The others are left to the vector kernel.
HWY_INLINE bool Takes(const Gemm& g) {
  return g.rows >= 10 && g.segments * g.depth >= kSide / 2 && (g.a_step == 1 || g.segments == 1);
}

// Copies some rows and words of A to [kRows, kDepth], and pads each row with zeros to whole tiles.
HWY_INLINE void GatherA(const Gemm& g, Range rows, Range words, float* to) {
  const int64_t first_segment = words.begin / g.depth, first_word = words.begin % g.depth;
  if (g.a_step != 1) {  // packed from a transposed A, with its rows side by side
    simd::PackPanel(g.a + g.a_segments[0] + g.a_rows[rows.begin] + words.begin * g.a_step, rows.size(), 1,
                    words.size(), g.a_step, to, kDepth);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row, to += kDepth) {
    for (int64_t segment = first_segment, k = first_word, done = 0; g.a_step == 1 && done < words.size();
         ++segment, k = 0) {
      const float* from = g.a + g.a_rows[row] + g.a_segments[segment] + k;
      const int64_t count = std::min(g.depth - k, words.size() - done);
      for (int64_t i = 0; i < count; i += Lanes()) Store(Load(from + i, count - i), to + done + i, count - i);
      done += count;
    }
    std::fill(to + words.size(), to + RoundUp(words.size(), kSide), 0.0f);
  }
}

// Sums up to 2 x 2 tiles. `last_b` stands for B's last rows, if those are not a whole tile.
template <bool kInt8>
HWY_INLINE void SumTiles(const float* a, const float* b, int64_t b_step, const float* last_b, int64_t depth,
                         bool tall, bool wide, bool adds, float* sums) {
  constexpr int64_t kSumBytes = kColumns * sizeof(float), kBytesOfA = kDepth * sizeof(float);
  float* const lower = sums + kSide * kColumns;
  if (adds) {
    _tile_loadd(0, sums, kSumBytes);
    _tile_loadd(1, sums + kSide, kSumBytes);
    _tile_loadd(2, lower, kSumBytes);
    _tile_loadd(3, lower + kSide, kSumBytes);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
#define CPUOPT_DOT(sum, left, right) \
  if constexpr (kInt8)               \
    _tile_dpbusd(sum, left, right);  \
  else                               \
    _tile_dpbf16ps(sum, left, right)
  for (int64_t k = 0; k < depth; k += kSide) {
    const bool whole = k + kSide <= depth;
    const float* right = whole ? b + k * b_step : last_b;
    const int64_t bytes_of_b = (whole ? b_step : kColumns) * sizeof(float);
    _tile_loadd(4, a + k, kBytesOfA);
    _tile_loadd(6, right, bytes_of_b);
    CPUOPT_DOT(0, 4, 6);
    if (wide) {
      _tile_loadd(7, right + kSide, bytes_of_b);
      CPUOPT_DOT(1, 4, 7);
    }
    if (!tall) continue;
    _tile_loadd(5, a + kSide * kDepth + k, kBytesOfA);
    CPUOPT_DOT(2, 5, 6);
    if (wide) {
      CPUOPT_DOT(3, 5, 7);
    }
  }
#undef CPUOPT_DOT
  _tile_stored(0, sums, kSumBytes);
  _tile_stored(1, sums + kSide, kSumBytes);
  _tile_stored(2, lower, kSumBytes);
  _tile_stored(3, lower + kSide, kSumBytes);
}

// `result(row, column, sums)` makes a vector of sums into what the epilogue starts from.
template <bool kInt8, class Result>
HWY_INLINE void Multiply(const Gemm& g, Result result) {
  alignas(64) float a[kRows * kDepth], sums[kRows * kColumns], last_b[kSide * kColumns] = {};
  const int64_t depth = g.segments * g.depth, whole = depth / kSide * kSide;
  for (int64_t k = whole; k < depth; ++k)
    std::copy_n(g.b + k * g.b_step, g.columns, last_b + (k - whole) * kColumns);
  int64_t sum_rows[kRows];
  for (int64_t i = 0; i < kRows; ++i) sum_rows[i] = i * kColumns;
  Publish(last_b), Configure();
  for (int64_t first = 0; first < g.rows; first += kRows) {
    const Range rows{first, std::min(g.rows, first + kRows)};
    for (int64_t k = 0; k < depth; k += kDepth) {
      const Range words{k, std::min(depth, k + kDepth)};
      GatherA(g, rows, words, a);
      Publish(a);
      for (int64_t j = 0; j < g.columns; j += 2 * kSide) {
        SumTiles<kInt8>(a, g.b + k * g.b_step + j, g.b_step, last_b + j, words.size(), rows.size() > kSide,
                        g.columns - j > kSide, k > 0, sums + j);
      }
    }
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      float* values = sums + sum_rows[row - first];
      for (int64_t j = 0; j < g.columns; j += Lanes()) {
        const Vec x = result(row, j, Load(values + j));
        Store(g.accumulate ? hn::Add(x, Load(g.c + g.c_rows[row] + j, g.columns - j)) : x, values + j);
      }
    }
    simd::ApplyEpilogue(g.epilogue, sums, sum_rows, g.c, g.c_rows + first, rows.size(), g.columns);
  }
  Release();
}

}  // namespace cpuopt::simd::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
#endif

#endif
