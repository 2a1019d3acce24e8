// Two bfloat16 numbers to a word, multiplied and summed in float32.

#include "cc/simd/arithmetic.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/bfloat16.cc"
#include "hwy/foreach_target.h"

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

void RecodeRows(const Gemm& source, const Quantization&, float* spare, float* to, int64_t to_step) {
  ForEachRow(source, spare, [&](int64_t row, const float* x, int64_t depth) HWY_ATTR {
    for (int64_t k = 0; k < depth; k += 2 * Lanes()) {
      const auto halves = hn::OrderedDemote2To(Halves(), LoadAt(x, k, depth), LoadAt(x, k + Lanes(), depth));
      Store(hn::BitCast(Floats(), halves), to + row * to_step + k / 2);
    }
  });
}

void RecodeColumns(const float* from, int64_t from_step, int64_t depth, int64_t columns, const Quantization&,
                   float* to, int64_t step) {
  const hn::RebindToUnsigned<Floats> words;
  auto rounded = [=](int64_t k, int64_t j) HWY_ATTR {
    __builtin_prefetch(from + (k + kRowsAhead) * from_step + j, 0, 2);
    const Vec x = k < depth ? Load(from + k * from_step + j, columns - j) : Splat(0);
    const auto half = hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), x);
    return hn::PromoteTo(words, hn::BitCast(hn::Rebind<uint16_t, Floats>(), half));
  };
  for (int64_t k = 0; k < depth; k += 2) {
    for (int64_t j = 0; j < columns; j += Lanes()) {
      const auto pair = hn::Or(rounded(k, j), hn::ShiftLeft<16>(rounded(k + 1, j)));
      Store(hn::BitCast(Floats(), pair), to + k / 2 * step + j);
    }
  }
}

// Intel's instruction is no faster than the two multiply-adds that it replaces.
constexpr double kSpeed = !HWY_NATIVE_DOT_BF16 ? 0.4 : HWY_TARGET == HWY_AVX3_SPR ? 0.9 : 1.9;

template <class Product>
const Arithmetic* With(double speed) {
  static const Arithmetic bfloat16{.name = "bf16",
                                   .elements = 2,

                                   .terms = 0,
                                   .deepest = 1 << 30,
                                   .speed = speed,
                                   .vector_cycles = 2,
                                   .row_cycles = 4,
                                   .multiply = MultiplyWith<Unscaled<Product>>,
                                   .recode_rows = RecodeRows,
                                   .recode_columns = RecodeColumns};
  return &bfloat16;
}

}  // namespace

const Arithmetic* Bfloat16() {
#if HWY_ARCH_ARM_A64
  if (HasArmDots()) return With<ArmBfloat16Dot>(1.9);
#endif
  return With<Product>(kSpeed);
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Bfloat16);

const Arithmetic& Bfloat16() { return *HWY_DYNAMIC_DISPATCH(Bfloat16)(); }

}  // namespace cpuopt::simd
#endif
