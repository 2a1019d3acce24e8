// Two bfloat16 numbers to a word, multiplied and summed in float32.

#include "cc/simd/arithmetic.h"

#include "cc/simd/target.h"
#include "cc/simd/trial.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/bfloat16.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/amx-inl.h"
#include "cc/simd/arm-inl.h"
#include "cc/simd/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

using Halves = hn::Repartition<hwy::bfloat16_t, Floats>;

struct Product {
  static HWY_INLINE Vec MulAdd(Vec a, Vec b, Vec sum) {
    Vec odd = Splat(0);
    sum =
        hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(Halves(), a), hn::BitCast(Halves(), b), sum, odd);
    return hn::RearrangeToOddPlusEven(sum, odd);
  }
};

void RecodeRows(Source a, const Gemm& layout, const Quantization&, float* spare, float* to, int64_t to_step) {
  WithPointer(a, [=, g = layout](auto* values) HWY_ATTR {
    for (int64_t row = 0, depth = g.segments * g.depth; row < g.rows; ++row) {
      const auto* x = WholeRow(g, values, row, spare);
      for (int64_t k = 0; k < depth; k += 2 * Lanes()) {
        const auto halves =
            hn::OrderedDemote2To(Halves(), LoadAt(x, k, depth), LoadAt(x, k + Lanes(), depth));
        Store(hn::BitCast(Floats(), halves), to + row * to_step + k / 2);
      }
    }
  });
}

using Words = hn::RebindToUnsigned<Floats>;

// In the low half of each word.
template <class T>
HWY_INLINE hn::Vec<Words> Rounded(const T* from, int64_t count) {
  const hn::Rebind<uint16_t, Floats> bits;
  if constexpr (std::is_same_v<T, Bf16>) {
    const auto* exact = reinterpret_cast<const uint16_t*>(from);
    return hn::PromoteTo(
        Words(), HWY_LIKELY(count >= Lanes()) ? hn::LoadU(bits, exact) : hn::LoadN(bits, exact, count));
  } else {
    return hn::PromoteTo(Words(), hn::BitCast(bits, hn::DemoteTo(NarrowFloats(), Load(from, count))));
  }
}

void RecodeColumns(Source source, int64_t from_step, int64_t depth, int64_t columns, const Quantization&,
                   float* to, int64_t step) {
  WithPointer(source, [=](auto* from) HWY_ATTR {
    auto rounded = [=](int64_t k, int64_t j) HWY_ATTR {
      __builtin_prefetch(from + (k + kRowsAhead) * from_step + j, 0, 2);
      return k < depth ? Rounded(from + k * from_step + j, columns - j) : hn::Zero(Words());
    };
    for (int64_t k = 0; k < depth; k += 2) {
      for (int64_t j = 0; j < columns; j += Lanes()) {
        const auto pair = hn::Or(rounded(k, j), hn::ShiftLeft<16>(rounded(k + 1, j)));
        Store(hn::BitCast(Floats(), pair), to + k / 2 * step + j);
      }
    }
  });
}

// Intel's instruction is no faster than the two multiply-adds that it replaces.
constexpr double kSpeed = !HWY_NATIVE_DOT_BF16 ? 0.4 : HWY_TARGET == HWY_AVX3_SPR ? 0.9 : 1.9;

#if HWY_TARGET == HWY_AVX3_SPR
void MultiplyInAmx(const Gemm& g) {
  if (!amx::Takes(g)) return MultiplyWith<Unscaled<Product>>(g);
  amx::Multiply<false>(g, [](int64_t, int64_t, Vec sums) HWY_ATTR { return sums; });
}
#endif

template <void kMultiply(const Gemm&)>
const Arithmetic* With(double speed, const char* extension = "") {
  static const Arithmetic bfloat16{.name = "bf16",
                                   .extension = extension,
                                   .elements = 2,
                                   .terms = 0,
                                   .speed = speed,
                                   .vector_cycles = 2,
                                   .row_cycles = 4,
                                   .multiply = kMultiply,
                                   .recode_rows = RecodeRows,
                                   .recode_columns = RecodeColumns};
  return &bfloat16;
}

}  // namespace

const Arithmetic* Bfloat16() {
  const Arithmetic* plain = With<MultiplyWith<Unscaled<Product>>>(kSpeed);
#if HWY_ARCH_ARM_A64
  if (HasArmDots()) return IfItAgrees(With<MultiplyWith<Unscaled<ArmBfloat16Dot>>>(1.9, "BF16"), plain);
#elif HWY_TARGET == HWY_AVX3_SPR
  if (HasAmx()) return IfItAgrees(With<MultiplyInAmx>(5, "AMX"), plain);
#endif
  return plain;
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Bfloat16);

const Arithmetic& Bfloat16() {
  static const Arithmetic& chosen = *HWY_DYNAMIC_DISPATCH(Bfloat16)();
  return chosen;
}

}  // namespace cpuopt::simd
#endif
