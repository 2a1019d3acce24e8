// Unsigned 8-bit A times signed 8-bit B, summed exactly in int32.

#include "cc/simd/arithmetic.h"

#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/int8.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/arm-inl.h"
#include "cc/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

// Without a dot product of bytes they are held as int16, since x86's older multiply of bytes saturates.
constexpr bool kBytes = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX3_DL : HWY_HAVE_SCALABLE || HWY_NATIVE_DOT_BF16;
using Shorts = hn::Repartition<int16_t, Floats>;
using Bytes = hn::Repartition<uint8_t, Floats>;

// Sums start at A's offset (minus its zero point) times B's (its column's sum).
enum Term { kScale, kOffset, kTerms };

HWY_INLINE IntVec AsInts(Vec words) { return hn::BitCast(Ints(), words); }

struct Product {
  static constexpr int kPerWord = kBytes ? 4 : 2;

  static HWY_INLINE IntVec MulAdd(Vec a, Vec b, IntVec sum) {
    if constexpr (kBytes) {
      return hn::SumOfMulQuadAccumulate(Ints(), hn::BitCast(Bytes(), a),
                                        hn::BitCast(hn::RebindToSigned<Bytes>(), b), sum);
    } else {
      return hn::Add(sum,
                     hn::WidenMulPairwiseAdd(Ints(), hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b)));
    }
  }
};

HWY_INLINE Vec RowTerm(const Gemm& g, int64_t row, Term term) {
  return Splat(g.row_terms ? g.row_terms[row * kTerms + term] : g.a[g.a_rows[row] + g.depth + term]);
}

HWY_INLINE Vec ColumnTerms(const Gemm& g, int64_t vector, Term term) {
  return Load(g.b + (g.segments * g.depth + term) * g.b_step + vector * Lanes());
}

template <class Product>
struct Kernel {
  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Tile(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V...) {
    From<kVectors>(g, row, ahead, indices,
                   hn::Mul(AsInts(RowTerm(g, row + I / kVectors, kOffset)),
                           AsInts(ColumnTerms(g, I % kVectors, kOffset)))...);
  }

  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void From(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V... sums) {
    Accumulate<Product, kVectors>(g, row, ahead, indices, sums...);
    Finish<kVectors>(g, row, indices, hn::BitCast(Floats(), sums)...);
  }

  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Finish(const Gemm& g, int64_t row, std::index_sequence<I...> indices, V... x) {
    if (HWY_LIKELY(g.c_type != DataType::kInt32)) {
      ((x = hn::Mul(hn::Mul(hn::ConvertTo(Floats(), AsInts(x)), RowTerm(g, row + I / kVectors, kScale)),
                    ColumnTerms(g, I % kVectors, kScale))),
       ...);
    }
    const auto tile = LayoutOf<kVectors>(g, row);
    if (HWY_LIKELY(g.c_type != DataType::kUint8 && g.c_type != DataType::kInt8))
      return FinishTile(g.epilogue, tile, g.c, indices, x...);
    if (g.c_type == DataType::kInt8)
      return FinishInRegisters(g.epilogue, tile, reinterpret_cast<int8_t*>(g.c), indices, x...);
    FinishInRegisters(g.epilogue, tile, reinterpret_cast<uint8_t*>(g.c), indices, x...);
  }
};

// Zero for finite values, and NaN for the others.
HWY_INLINE Vec Taint(Vec x, Vec so_far) { return hn::MulAdd(x, Splat(0), so_far); }

template <int kPerWord>
void RecodeRows(const Gemm& source, const Quantization& quantization, float* spare, float* to,
                int64_t to_step) {
  const Quantization given = quantization;
  ForEachRow(source, spare, [&](int64_t row, const float* x, int64_t depth) HWY_ATTR {
    const int64_t lanes = Lanes();
    Quantization own = given;
    if (given.step == 0) {
      Vec low = Splat(0), high = low;
      for (int64_t k = 0; k < depth; k += 2 * lanes) {
        const Vec first = LoadAt(x, k, depth), second = LoadAt(x, k + lanes, depth);
        low = hn::Min(low, hn::Min(first, second)), high = hn::Max(high, hn::Max(first, second));
      }
      const bool negative = !hn::AllFalse(Floats(), hn::Lt(low, Splat(0)));
      own.Cover(negative ? hn::ReduceMin(Floats(), low) : 0, hn::ReduceMax(Floats(), high));
    }
    const Vec inverse = Splat(1 / own.step), shift = Splat(own.zero_point);
    Vec taint = Splat(0);
    auto levels = [&](int64_t k) HWY_ATTR {
      const Vec values = LoadAt(x, k, depth);
      taint = hn::Or(taint, hn::Sub(values, values));
      return hn::NearestInt(hn::Min(hn::MulAdd(values, inverse, shift), Splat(255)));
    };
    auto shorts = [&](int64_t k)
                      HWY_ATTR { return hn::OrderedDemote2To(Shorts(), levels(k), levels(k + lanes)); };
    float* out = to + row * to_step;
    for (int64_t k = 0; k < depth; k += kPerWord * lanes, out += lanes) {
      if constexpr (kPerWord == 4) {
        Store(hn::BitCast(Floats(), hn::OrderedDemote2To(Bytes(), shorts(k), shorts(k + 2 * lanes))), out);
      } else {
        Store(hn::BitCast(Floats(), hn::Max(shorts(k), hn::Zero(Shorts()))), out);
      }
    }
    if (!hn::AllFalse(Floats(), hn::IsNaN(taint))) own.step = NAN;
    own.WriteTerms(to + row * to_step + CeilDiv(depth, kPerWord));
  });
}

template <int kPerWord>
void RecodeColumns(const float* from, int64_t from_step, int64_t depth, int64_t columns,
                   const Quantization& quantization, float* to, int64_t step) {
  constexpr int kBits = 32 / kPerWord;
  const int64_t steps = CeilDiv(depth, kPerWord);
  for (int64_t j = 0; j < columns; j += Lanes()) {
    Vec largest = Splat(0x1p-110f), taint = Splat(0);
    for (int64_t k = 0; k < depth && !quantization.whole_weights; ++k) {
      const Vec x = Load(from + k * from_step + j, columns - j);
      largest = hn::Max(largest, hn::Abs(x)), taint = Taint(x, taint);
    }
    const Vec scale = quantization.whole_weights ? Splat(1) : hn::Div(largest, Splat(127));
    const Vec inverse = hn::Div(Splat(1), scale);
    IntVec sum = hn::Zero(Ints());
    for (int64_t first = 0; first < depth; first += kPerWord) {
      IntVec word = hn::Zero(Ints());
      for (int64_t k = first; k < std::min(depth, first + kPerWord); ++k) {
        const IntVec level = hn::NearestInt(hn::Mul(Load(from + k * from_step + j, columns - j), inverse));
        const IntVec bits = hn::And(level, hn::Set(Ints(), (1 << kBits) - 1));
        sum = hn::Add(sum, level), word = hn::Or(word, hn::ShiftLeftSame(bits, (k - first) * kBits));
      }
      Store(hn::BitCast(Floats(), word), to + first / kPerWord * step + j);
    }
    Store(hn::Add(scale, taint), to + (steps + kScale) * step + j);
    Store(hn::BitCast(Floats(), sum), to + (steps + kOffset) * step + j);
  }
}

template <class Product, int kPerWord = Product::kPerWord>
const Arithmetic* With() {
  static const Arithmetic int8{.name = "int8",
                               .elements = kPerWord,

                               .terms = kTerms,
                               .deepest = 1 << 15,  // whose sums cannot overflow

                               .speed = kPerWord == 4 ? 3.7 : 1.4,
                               .vector_cycles = 4,
                               .row_cycles = 30,
                               .multiply = MultiplyWith<Kernel<Product>>,
                               .recode_rows = RecodeRows<kPerWord>,
                               .recode_columns = RecodeColumns<kPerWord>};
  return &int8;
}

}  // namespace

const Arithmetic* Int8() {
#if HWY_ARCH_ARM_A64
  if (HasArmDots()) return With<ArmByteDot>();
#endif
  return With<Product>();
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Int8);

const Arithmetic& Int8() { return *HWY_DYNAMIC_DISPATCH(Int8)(); }

}  // namespace cpuopt::simd
#endif
