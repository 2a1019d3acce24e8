// Winograd's inner product: a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1, where the last two products
// are summed once for each row and each column. Two of every three steps are taken so, which is what keeps
// two adders and two multipliers busy.
//
// Its rounding error goes with the lengths of a row and a column, not with their products one by one. So
// both are scaled by powers of two to the same size, and plain multiply-adds take over wherever the
// difference could show: for sparse or whole-numbered B, for results that are small for their operands, and
// for values that are not finite.

#include "cc/simd/arithmetic.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/paired.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

// The offset is minus the sum of the pairs' own products, or NaN for what must not be paired.
enum Term { kScale, kOffset, kTerms };
constexpr float kUnpaired = std::numeric_limits<float>::quiet_NaN();
// A fixed distance between recoded rows spares the kernel a register for each.
constexpr int64_t kDeepest = 1024, kRowStep = kDeepest + 16;

int64_t Steps(int64_t depth) { return CeilDiv(depth, 3) * 3; }

HWY_INLINE hn::Mask<Floats> IsOrdinary(Vec mean_square) {
  return hn::And(hn::Gt(mean_square, Splat(0x1p-100f)), hn::Lt(mean_square, Splat(0x1p100f)));
}

// The power of two next to the root, or one.
HWY_INLINE Vec ScaleFor(Vec mean_square) {
  const Ints ints;
  const auto halved = hn::Add(hn::ShiftRight<24>(hn::BitCast(ints, mean_square)), hn::Set(ints, 64));
  return hn::IfThenElse(IsOrdinary(mean_square), hn::BitCast(Floats(), hn::ShiftLeft<23>(halved)), Splat(1));
}

HWY_INLINE Vec InverseOf(Vec power_of_two) {
  return hn::BitCast(Floats(), hn::Sub(hn::Set(Ints(), 254 << 23), hn::BitCast(Ints(), power_of_two)));
}

// Both operands change sign every two steps. The pairs' own products then cancel, where those of
// activations would otherwise add up to far more than the result.
constexpr float SignAt(int64_t k) { return k & 2 ? -1 : 1; }

void RecodeRows(const Gemm& source, const Quantization&, float* spare, float* to, int64_t to_step) {
  const int64_t depth = source.segments * source.depth, steps = Steps(depth), lanes = Lanes();
  const Vec signs = hn::Dup128VecFromValues(Floats(), SignAt(0), SignAt(1), SignAt(2), SignAt(3));
  HWY_ALIGN float pair_signs[3 * hn::MaxLanes(Floats())];
  for (int64_t k = 0; k < 3 * lanes; ++k) pair_signs[k] = k % 3 ? 0 : SignAt(k) * SignAt(k + 1);
  ForEachRow(source, spare, [&](int64_t row, const float* x, int64_t) HWY_ATTR {
    Vec squares0 = Splat(0), squares1 = squares0, squares2 = squares0;
    Vec pairs0 = squares0, pairs1 = squares0, pairs2 = squares0;
    auto add = [&](int64_t k, int64_t count, Vec& squares, Vec& pairs) HWY_ATTR {
      if (count <= 0) return;
      const Vec v = Load(x + k, count);
      squares = hn::MulAdd(v, v, squares), pairs = hn::MulAdd(v, Load(x + k + 1, count - 1), pairs);
    };
    for (int64_t k = 0; k < depth; k += 3 * lanes) {
      add(k, depth - k, squares0, pairs0), add(k + lanes, depth - k - lanes, squares1, pairs1);
      add(k + 2 * lanes, depth - k - 2 * lanes, squares2, pairs2);
    }
    const Vec squares = hn::SumOfLanes(Floats(), hn::Add(hn::Add(squares0, squares1), squares2));
    const Vec pairs = hn::MulAdd(
        pairs0, Load(pair_signs),
        hn::MulAdd(pairs1, Load(pair_signs + lanes), hn::Mul(pairs2, Load(pair_signs + 2 * lanes))));
    const Vec mean_square = hn::Mul(squares, Splat(1.0f / depth)), scale = ScaleFor(mean_square);
    const Vec inverse = InverseOf(scale), factors = hn::Mul(inverse, signs);
    float* out = to + row * to_step;
    for (int64_t k = 0; k < depth; k += lanes) Store(hn::Mul(Load(x + k, depth - k), factors), out + k);
    out[depth] = out[depth + 1] = 0;
    out[steps + kScale] = hn::GetLane(scale);
    out[steps + kOffset] = -hn::ReduceSum(Floats(), pairs) * hn::GetLane(inverse) * hn::GetLane(inverse);
    if (hn::AllTrue(Floats(), IsOrdinary(mean_square))) return;
    int32_t nonzero = 0;
    for (int64_t k = 0; k < depth; ++k) nonzero |= x[k] != 0;
    out[steps + kScale] = nonzero, out[steps + kOffset] = nonzero ? kUnpaired : 0;
  });
}

void RecodeColumns(const float* from, int64_t depth, int64_t columns, int64_t step, bool is_b,
                   const Quantization&, float* to) {
  const int64_t steps = Steps(depth);
  bool dense = true, whole = true;
  for (int64_t j = 0; j < columns; j += Lanes()) {
    auto at = [=](int64_t k) HWY_ATTR { return k < depth ? Load(from + k * step + j) : Splat(0); };
    Vec squares = Splat(0), other_squares = squares, bits = squares;
    for (int64_t k = 0; k < depth; k += 2) {
      const Vec x = at(k), y = at(k + 1);
      squares = hn::MulAdd(x, x, squares), other_squares = hn::MulAdd(y, y, other_squares);
      bits = hn::Or3(bits, x, y);
      if (whole) whole = hn::AllTrue(Floats(), hn::Eq(x, hn::Round(x)));
    }
    const Vec mean_square = hn::Mul(hn::Add(squares, other_squares), Splat(1.0f / depth));
    const Vec scale = ScaleFor(mean_square), inverse = InverseOf(scale);
    Vec pairs = Splat(0), small = pairs;
    auto put = [&](int64_t k) HWY_ATTR {
      const Vec x = hn::Mul(at(k), SignAt(k) < 0 ? hn::Neg(inverse) : inverse);
      Store(x, to + k * step + j);
      return x;
    };
    for (int64_t k = 0; k < steps; k += 3) {
      const Vec first = put(k), second = put(k + 1);
      pairs = hn::NegMulAdd(first, second, pairs), put(k + 2);
      small = hn::MaskedAddOr(small, hn::Lt(hn::Abs(first), Splat(1.0f / 64)), small, Splat(3));
    }
    const auto zero = hn::RebindMask(Floats(), hn::Eq(hn::BitCast(Ints(), hn::Abs(bits)), hn::Zero(Ints())));
    const auto usable = hn::Or(zero, IsOrdinary(mean_square));
    Store(hn::IfThenZeroElse(zero, scale), to + (steps + kScale) * step + j);
    Store(hn::IfThenElse(usable, pairs, Splat(kUnpaired)), to + (steps + kOffset) * step + j);
    const auto sparse = hn::AndNot(zero, hn::Gt(small, Splat(depth / 3)));
    dense &= hn::AllTrue(Floats(), hn::AndNot(sparse, usable));
  }
  if (is_b && (whole || !dense)) to[(steps + kOffset) * step] = kUnpaired;
}

// All the epilogue but what FinishRows does.
HWY_NOINLINE void MultiplyPlainly(const Gemm& g, int64_t first_row, int64_t rows) {
  constexpr int64_t kWidth = kMostVectors * hn::MaxLanes(Floats());
  HWY_ALIGN float sums[kMostRows * kWidth];
  int64_t sum_rows[kMostRows];
  for (size_t i = 0; i < kMostRows; ++i) sum_rows[i] = i * kWidth;
  simd::Multiply({g.a, g.a_rows + first_row, g.a_segments, 1, g.depth, g.a_step, g.b, g.b_step, sums,
                  sum_rows, rows, g.columns});
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < g.columns; j += Lanes()) {
      float* sum = sums + sum_rows[i] + j;
      const Vec x = hn::Mul(
          Load(sum), hn::Mul(Splat(RowTerm(g, first_row + i, kScale)), ColumnTerms(g, j / Lanes(), kScale)));
      Store(g.accumulate ? hn::Add(x, Load(g.c + g.c_rows[first_row + i] + j, g.columns - j)) : x, sum);
    }
  }
  Epilogue epilogue = g.epilogue;
  if (epilogue.activation.kind > Activation::kRelu6) epilogue.activation = {};
  simd::ApplyEpilogue(epilogue, sums, sum_rows, g.c, g.c_rows + first_row, rows, g.columns);
}

struct Kernel {
  // Beside the sums: two rows of B, two elements of A and their two sums.
  static constexpr size_t RowsFor(size_t vectors) { return (kRegisters - 2 * vectors - 4) / vectors; }

  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Tile(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V... sums) {
    constexpr size_t kRows = sizeof...(I) / kVectors;
    if (std::isnan(hn::GetLane(ColumnTerms(g, 0, kOffset)))) return MultiplyPlainly(g, row, kRows);
    ((sums = hn::Add(Splat(RowTerm(g, row + I / kVectors, kOffset)), ColumnTerms(g, I % kVectors, kOffset))),
     ...);
    if (g.a_step == 1) {
      AccumulatePairs<kVectors, kRowStep>(g, row, ahead, 1, indices, sums...);
    } else {
      AccumulatePairs<kVectors, 1>(g, row, ahead, g.a_step, indices, sums...);
    }
    // Unrelated operands give sums near the root of the depth.
    const Vec least = Splat(std::sqrt(float(g.depth)) / 16);
    auto trusted = [&](size_t i, Vec sum) HWY_ATTR {
      return i % kVectors || !hn::AllFalse(Floats(), hn::Ge(hn::Abs(sum), least)) ||
             RowTerm(g, row + i / kVectors, kScale) == 0;
    };
    if (HWY_UNLIKELY(!(trusted(I, sums) && ...))) return MultiplyPlainly(g, row, kRows);
    FinishScaled<kVectors>(g, row, indices, sums...);
  }

  template <size_t kVectors, int64_t kToNextRow, size_t... I, class... V>
  static HWY_INLINE void AccumulatePairs(const Gemm& g, int64_t row, Prefetcher ahead, int64_t a_step,
                                         std::index_sequence<I...>, V&... sums) {
    const float *a = g.a + g.a_rows[row], *b = g.b;
    const int64_t b_step = g.b_step;
    auto a_at = [&](size_t i, int k) HWY_ATTR { return Splat(a[i / kVectors * kToNextRow + k * a_step]); };
    auto b_at = [&](size_t i, int k) HWY_ATTR { return Load(b + k * b_step + i % kVectors * Lanes()); };
    ahead.step *= 3;
    for (const float* const end = b + g.depth * b_step; b != end; a += 3 * a_step, b += 3 * b_step) {
      ahead.Next();
      ((sums = hn::MulAdd(hn::Add(a_at(I, 0), b_at(I, 1)), hn::Add(a_at(I, 1), b_at(I, 0)), sums)), ...);
      asm volatile("" ::: "memory");  // or the third step's operands are loaded early, and sums spill
      ((sums = hn::MulAdd(a_at(I, 2), b_at(I, 2), sums)), ...);
      asm volatile("" ::: "memory");
    }
  }
};

// Zen 5 adds two 512-bit vectors in each cycle in which it multiplies two. Others share those ports.
double Speed() {
#if HWY_ARCH_X86
  if (HWY_TARGET <= HWY_AVX3 && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect"))
    return 1.27;
#endif
  return 0.75;
}

}  // namespace

const Arithmetic* Paired() {
  static const Arithmetic paired{.name = "paired",
                                 .elements = 3,
                                 .words = 3,
                                 .terms = kTerms,
                                 .deepest = kDeepest,
                                 .row_step = kRowStep,
                                 .speed = Speed(),
                                 .vector_cycles = 4,
                                 .row_cycles = 30,
                                 .tile_rows = TileRowsOf<Kernel>,
                                 .multiply = MultiplyWith<Kernel>,
                                 .recode_rows = RecodeRows,
                                 .recode_columns = RecodeColumns};
  return &paired;
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Paired);

const Arithmetic& Paired() { return *HWY_DYNAMIC_DISPATCH(Paired)(); }

}  // namespace cpuopt::simd
#endif
