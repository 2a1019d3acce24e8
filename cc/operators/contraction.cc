#include "cc/operators/contraction.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "cc/operators/cost.h"

namespace cpuopt {

Precision Precision::Of(const Attributes& attributes) {
  if (!attributes.Has("precision")) return {};
  const std::string& name = attributes.String("precision");
  Precision precision{name == "int8"         ? kInt8
                      : name == "bf16"       ? kBf16
                      : name == "allow_bf16" ? kAllowBf16
                                             : kFp32};
  const std::vector<float>& range = attributes.Floats("input_range");
  if (range.empty()) return precision;
  Require(range.size() == 2 && range[0] <= 0 && range[1] >= 0 && std::isnormal((range[1] - range[0]) / 255),
          "input_range must be two finite numbers on either side of zero");
  precision.quantization.Cover(range[0], range[1]);
  return precision;
}

std::vector<Contraction> Contraction::Variants(const Precision& precision) const {
  auto with = [&](const simd::Arithmetic& chosen) {
    Contraction variant = *this;
    variant.arithmetic = &chosen, variant.quantization = precision.quantization;
    return variant;
  };
  std::vector<Contraction> variants = {*this};
  const bool in_rows = depth.inner_stride(0) == 1;
  if (depth.count() == 0 || !(in_rows || transposed_a())) return variants;
  if (precision.kind == Precision::kInt8 && in_rows && depth.count() <= simd::kDeepestInt8)
    return {with(simd::Int8())};
  if (precision.kind == Precision::kBf16) return {with(simd::Bfloat16())};
  if (precision.kind == Precision::kAllowBf16) variants.push_back(with(simd::Bfloat16()));
  return variants;
}

bool Contraction::a_in_words() const {
  if (rows_per_range) return true;
  if (a_type != DataType::kBfloat16 || arithmetic != &simd::Bfloat16() || depth.inner_stride(0) != 1)
    return false;
  Axes segments = depth;
  auto even = [](const Axes& axes) {
    return absl::c_all_of(axes.strides(0), [](int64_t stride) { return stride % 2 == 0; });
  };
  return segments.PopInner() % 2 == 0 && even(segments) && even(rows) && even(batch);
}

Contraction Contraction::Reading(DataType a, DataType b) const {
  Contraction typed = *this;
  if (arithmetic || transposed_a()) typed.a_type = a;
  if (columns.rank() <= 1 && columns.inner_stride(0) == 1) typed.b_type = b;
  return typed;
}

std::string Contraction::Name(std::string algorithm) const {
  return arithmetic ? absl::StrCat(algorithm, "_", arithmetic->name) : algorithm;
}

double Contraction::Cycles() const {
  const double height = rows.count(), length = depth.count();
  const int64_t width = columns.count();
  if (!arithmetic) {
    return batch.count() *
           (Overlapped(MultiplyCycles(height, length, width), WeightCycles(length * width)) + 200);
  }
  const double multiplying =
      MultiplyCycles(height, length / arithmetic->speed + 2 * arithmetic->terms, width);
  const double fetching = WeightCycles((b_constant ? arithmetic->steps(length) : length) * width);
  const double joining =
      depth.rank() > 1 && !transposed_a() ? 2 * Vectors(length) + 4 * length / depth.inner_size() : 0;
  const double for_a =
      a_in_words()
          ? 0
          : height * (Vectors(length) * arithmetic->vector_cycles + arithmetic->row_cycles + joining);
  const double for_b = b_constant ? 0 : length * Vectors(width) * 1.5 * arithmetic->vector_cycles;
  return batch.count() * (Overlapped(multiplying, fetching) + for_a + for_b + 400) + 2000;
}

int64_t PanelWidth(int64_t columns) {
  const int64_t vectors = std::max<int64_t>(Vectors(columns), 1), most = Vectors(simd::WidestPanel());
  // A short last panel unbalances the threads when there are few.
  for (int64_t width = most; width >= 2 && vectors <= 3 * most; --width) {
    if (vectors % width == 0) return width * simd::FloatLanes();
  }
  return CeilDiv(vectors, CeilDiv(vectors, most)) * simd::FloatLanes();
}

}  // namespace cpuopt
