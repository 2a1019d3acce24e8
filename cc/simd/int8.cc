// Unsigned 8-bit A times signed 8-bit B, summed exactly in int32.

#include "cc/simd/arithmetic.h"

#include <cmath>
#include <type_traits>

#include "cc/simd/target.h"
#include "cc/simd/trial.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/int8.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/amx-inl.h"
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

#if HWY_TARGET & (HWY_AVX2 | HWY_AVX3)
// In assembly, since Highway has VNNI only with other extensions, which Cascade Lake and Alder Lake lack.
struct VnniProduct {
  static constexpr int kPerWord = 4;

  static HWY_INLINE IntVec MulAdd(Vec a, Vec b, IntVec sum) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
    return sum;
  }
};
#endif

HWY_INLINE Vec RowTerm(const Gemm& g, int64_t row, Term term) {
  return Splat(g.row_terms ? g.row_terms[row * kTerms + term] : g.a[g.a_rows[row] + g.depth + term]);
}

HWY_INLINE Vec ColumnTerms(const Gemm& g, int64_t vector, Term term) {
  return Load(g.b + (g.segments * g.depth + term) * g.b_step + vector * Lanes());
}

HWY_INLINE IntVec Offsets(const Gemm& g, int64_t row, int64_t vector) {
  return hn::Mul(AsInts(RowTerm(g, row, kOffset)), AsInts(ColumnTerms(g, vector, kOffset)));
}

HWY_INLINE Vec Scaled(const Gemm& g, int64_t row, int64_t vector, Vec sums) {
  return hn::Mul(hn::Mul(hn::ConvertTo(Floats(), AsInts(sums)), RowTerm(g, row, kScale)),
                 ColumnTerms(g, vector, kScale));
}

template <class Product>
struct Kernel {
  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Tile(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V...) {
    From<kVectors>(g, row, ahead, indices, Offsets(g, row + I / kVectors, I % kVectors)...);
  }

  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void From(const Gemm& g, int64_t row, Prefetcher ahead, std::index_sequence<I...> indices,
                              V... sums) {
    Accumulate<Product, kVectors>(g, row, ahead, indices, sums...);
    Finish<kVectors>(g, row, indices, hn::BitCast(Floats(), sums)...);
  }

  template <size_t kVectors, size_t... I, class... V>
  static HWY_INLINE void Finish(const Gemm& g, int64_t row, std::index_sequence<I...> indices, V... x) {
    if (HWY_LIKELY(!g.only_sums)) {
      ((x = Scaled(g, row + I / kVectors, I % kVectors, x)), ...);
    }
    FinishTile(g.epilogue, LayoutOf<kVectors>(g, row), g.c, indices, x...);
  }
};

#if HWY_TARGET == HWY_AVX3_SPR
void MultiplyInAmx(const Gemm& g) {
  if (!amx::Takes(g)) return MultiplyWith<Kernel<Product>>(g);
  amx::Multiply<true>(g, [&](int64_t row, int64_t column, Vec products) HWY_ATTR {
    const Vec sums = hn::BitCast(Floats(), hn::Add(AsInts(products), Offsets(g, row, column / Lanes())));
    return g.only_sums ? sums : Scaled(g, row, column / Lanes(), sums);
  });
}
#endif

// Zero for finite values, and NaN for the others.
HWY_INLINE Vec Taint(Vec x, Vec so_far) { return hn::MulAdd(x, Splat(0), so_far); }

// As signed integers, the bits of positive floats are in their order, with infinity and NaN last. As unsigned
// ones, so are those of the negative floats, after all the positive.
template <class T>
HWY_INLINE Extremes FindExtremes(const T* x, int64_t count) {
  const hn::ScalableTag<hwy::MakeUnsigned<T>> as_unsigned;
  const hn::ScalableTag<hwy::MakeSigned<T>> as_signed;
  const auto* bits = reinterpret_cast<const hwy::MakeUnsigned<T>*>(x);
  const int64_t lanes = hn::Lanes(as_unsigned);
  auto low = hn::Zero(as_unsigned);
  auto high = hn::Zero(as_signed);
  auto add = [&](auto first, auto second) HWY_ATTR __attribute__((always_inline)) {
    low = hn::Max(low, hn::Max(first, second));
    high = hn::Max(high, hn::Max(hn::BitCast(as_signed, first), hn::BitCast(as_signed, second)));
  };
  int64_t k = 0;
  for (; k + 2 * lanes <= count; k += 2 * lanes)
    add(hn::LoadU(as_unsigned, bits + k), hn::LoadU(as_unsigned, bits + k + lanes));
  for (; k < count; k += lanes) {
    const auto rest = hn::LoadN(as_unsigned, bits + k, count - k);
    add(rest, rest);
  }
  auto as_float = [](uint32_t value)
                      HWY_ATTR { return hwy::BitCastScalar<float>(value << (32 - 8 * sizeof(T))); };
  const bool negative = !hn::AllFalse(as_signed, hn::IsNegative(hn::BitCast(as_signed, low)));
  return {negative ? as_float(hn::ReduceMax(as_unsigned, low)) : 0, as_float(hn::ReduceMax(as_signed, high))};
}

template <int kPerWord, class T>
HWY_INLINE void QuantizeRow(const T* x, int64_t depth, float inverse_step, int zero_point, float* out) {
  const int64_t lanes = Lanes();
  const Vec inverse = Splat(inverse_step), shift = Splat(zero_point);
  auto store = [&](auto load) HWY_ATTR __attribute__((always_inline)) {
    auto level = [&](int i) HWY_ATTR __attribute__((always_inline)) {
      return NearestUpTo(hn::MulAdd(load(i * lanes), inverse, shift), Splat(255));
    };
    const auto first = hn::OrderedDemote2To(Shorts(), level(0), level(1));
    if constexpr (kPerWord == 4) {
      const auto second = hn::OrderedDemote2To(Shorts(), level(2), level(3));
      Store(hn::BitCast(Floats(), hn::OrderedDemote2To(Bytes(), first, second)), out);
    } else {
      Store(hn::BitCast(Floats(), hn::Max(first, hn::Zero(Shorts()))), out);
    }
  };
  for (; depth >= kPerWord * lanes; depth -= kPerWord * lanes, x += kPerWord * lanes, out += lanes)
    store([=](int64_t k) HWY_ATTR { return Load(x + k); });
  if (depth) store([=](int64_t k) HWY_ATTR { return LoadAt(x, k, depth); });
}

// Finding a range is a long chain of steps, so those of several short rows are found together.
template <int kPerWord, class T>
void RecodeRowsOf(const T* a, const Gemm g, const Quantization given, float* spare, float* to,
                  int64_t to_step) {
  constexpr int64_t kMostTogether = 16;
  const int64_t depth = g.segments * g.depth;
  const int64_t together =
      g.segments > 1 ? 1 : std::clamp<int64_t>(4096 / std::max<int64_t>(depth, 1), 1, kMostTogether);
  const T* rows[kMostTogether];
  Quantization ranges[kMostTogether];
  float inverses[kMostTogether];
  for (int64_t first = 0; first < g.rows; first += together) {
    const int64_t count = std::min(together, g.rows - first);
    for (int64_t i = 0; i < count; ++i) {
      const Extremes extremes = FindExtremes(rows[i] = WholeRow(g, a, first + i, spare), depth);
      Quantization& range = ranges[i] = given;
      if (given.step == 0) range.Cover(extremes.low, extremes.high);
      if (!extremes.finite()) range.step = NAN;
      inverses[i] = 1 / range.step;
    }
    for (int64_t i = 0; i < count; ++i, to += to_step) {
      QuantizeRow<kPerWord>(rows[i], depth, inverses[i], ranges[i].zero_point, to);
      ranges[i].WriteTerms(to + CeilDiv(depth, kPerWord));
    }
  }
}

template <int kPerWord>
void RecodeRows(Source a, const Gemm& layout, const Quantization& quantization, float* spare, float* to,
                int64_t to_step) {
  WithPointer(a, [&](auto* values)
                     HWY_ATTR { RecodeRowsOf<kPerWord>(values, layout, quantization, spare, to, to_step); });
}

template <int kPerWord, class T>
void RecodeColumnsOf(const T* from, int64_t from_step, int64_t depth, int64_t columns,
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

template <int kPerWord>
void RecodeColumns(Source source, int64_t from_step, int64_t depth, int64_t columns,
                   const Quantization& quantization, float* to, int64_t step) {
  WithPointer(source, [&](auto* from) HWY_ATTR {
    RecodeColumnsOf<kPerWord>(from, from_step, depth, columns, quantization, to, step);
  });
}

template <class Product, void kMultiply(const Gemm&) = MultiplyWith<Kernel<Product>>,
          int kPerWord = Product::kPerWord>
const Arithmetic* With(const char* extension = "", double speed = kPerWord == 4 ? 3.7 : 1.4) {
  static const Arithmetic int8{.name = "int8",
                               .extension = extension,
                               .elements = kPerWord,
                               .terms = kTerms,
                               .speed = speed,
                               .vector_cycles = 4,
                               .row_cycles = 30,
                               .multiply = kMultiply,
                               .recode_rows = RecodeRows<kPerWord>,
                               .recode_columns = RecodeColumns<kPerWord>};
  return &int8;
}

}  // namespace

Extremes ExtremesOf(Source values, int64_t count) {
  return WithPointer(values, [=](auto* x) HWY_ATTR { return FindExtremes(x, count); });
}

const Arithmetic* Int8() {
#if HWY_TARGET & (HWY_AVX2 | HWY_AVX3)
  if (HasVnni()) return With<VnniProduct>();
#elif HWY_TARGET == HWY_AVX3_SPR
  if (HasAmx()) return IfItAgrees(With<Product, MultiplyInAmx>("AMX", 9), With<Product>());
#elif HWY_ARCH_ARM_A64
  if (HasArmDots()) return IfItAgrees(With<ArmByteDot>("I8MM"), With<Product>());
#endif
  return With<Product>();
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Int8);
HWY_EXPORT(ExtremesOf);

Extremes ExtremesOf(Source values, int64_t count) { return HWY_DYNAMIC_DISPATCH(ExtremesOf)(values, count); }
const Arithmetic& Int8() {
  static const Arithmetic& chosen = *HWY_DYNAMIC_DISPATCH(Int8)();
  return chosen;
}

}  // namespace cpuopt::simd
#endif
