#include "cc/simd/sparse.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/sparse.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

// These look at bits, which serves both kinds of word. `lows` has the lowest bit of each number's exponent.
HWY_INLINE bool IsZero(const float* row, int64_t count, int32_t lows) {
  const IntVec magnitudes = hn::Set(Ints(), ~(uint32_t(lows) << 8));
  for (int64_t k = 0; k < count; k += 4 * Lanes()) {
    Vec bits = Splat(0);
    for (int i = 0; i < 4; ++i) bits = hn::Or(bits, LoadAt(row, k + i * Lanes(), count));
    if (!hn::AllTrue(Ints(), hn::Eq(hn::And(hn::BitCast(Ints(), bits), magnitudes), hn::Zero(Ints()))))
      return false;
  }
  return true;
}

// An exponent of all ones carries into the sign.
HWY_INLINE bool IsFinite(const float* data, int64_t rows, int64_t step, int64_t count, int32_t lows) {
  const IntVec ones = hn::Set(Ints(), lows), exponents = hn::Set(Ints(), lows * 255);
  IntVec carries = hn::Zero(Ints());
  for (; rows--; data += step) {
    for (int64_t k = 0; k < count; k += Lanes())
      carries =
          hn::Or(carries, hn::Add(hn::And(hn::BitCast(Ints(), Load(data + k, count - k)), exponents), ones));
  }
  return hn::AllTrue(Ints(), hn::Eq(hn::And(carries, hn::ShiftLeft<8>(ones)), hn::Zero(Ints())));
}

bool SkipRowsOfA(const Gemm& g, void multiply(const Gemm&), int32_t lows) {
  constexpr int64_t kMost = 256;
  auto is_zero = [&](int64_t row)
                     HWY_ATTR { return IsZero(g.a + g.a_segments[0] + g.a_rows[row], g.depth, lows); };
  if (g.rows < 16 || g.rows > kMost || (!is_zero(g.rows / 3) && !is_zero(g.rows - 2))) return false;
  if (!IsFinite(g.b, g.depth, g.b_step, g.columns, lows)) return false;
  int64_t a_rows[2][kMost], c_rows[2][kMost], counts[2] = {};
  for (int64_t row = 0; row < g.rows; ++row) {
    const bool zero = is_zero(row);
    a_rows[zero][counts[zero]] = g.a_rows[row], c_rows[zero][counts[zero]++] = g.c_rows[row];
  }
  for (bool zero : {false, true}) {
    Gemm part = g;
    part.a_rows = a_rows[zero], part.c_rows = c_rows[zero], part.rows = counts[zero];
    if (zero) part.depth = 0;
    if (part.rows) multiply(part);
  }
  return true;
}

bool SkipRowsOfB(const Gemm& g, void multiply(const Gemm&), int32_t lows) {
  constexpr int64_t kMost = 64;
  auto is_zero = [&](int64_t k) HWY_ATTR { return IsZero(g.b + k * g.b_step, g.columns, lows); };
  if (g.depth < 16 || (!is_zero(g.depth / 3) && !is_zero(g.depth - 2))) return false;
  HWY_ALIGN float kept[kMost * kMostVectors * hn::MaxLanes(Floats())];
  int64_t segments[kMost] = {};
  Gemm part = g;
  part.a_segments = segments, part.segments = 0, part.depth = 1, part.b = kept,
  part.b_step = kMostVectors * Lanes();
  for (int64_t k = 0; k < g.depth; ++k) {
    if (is_zero(k)) continue;
    if (part.segments == std::min(kMost, g.depth / 3)) return false;
    for (int64_t j = 0; j < g.columns; j += Lanes())
      Store(Load(g.b + k * g.b_step + j), kept + part.segments * part.b_step + j);
    segments[part.segments++] = g.a_segments[0] + k * g.a_step;
  }
  if (!IsFinite(g.a + g.a_segments[0] + g.a_rows[0], g.depth, g.a_step, g.rows, lows)) return false;
  multiply(part);
  return true;
}

}  // namespace

void MultiplySkippingZeros(const Gemm& g, void multiply(const Gemm&), bool halves) {
  const int32_t lows = halves ? 1 << 23 | 1 << 7 : 1 << 23;
  const bool skipped =
      g.segments == 1 && (g.a_step == 1 ? SkipRowsOfA(g, multiply, lows) : SkipRowsOfB(g, multiply, lows));
  if (!skipped) multiply(g);
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(MultiplySkippingZeros);

void MultiplySkippingZeros(const Gemm& gemm, void multiply(const Gemm&), bool halves) {
  HWY_DYNAMIC_DISPATCH(MultiplySkippingZeros)(gemm, multiply, halves);
}

}  // namespace cpuopt::simd
#endif
