#include "cc/simd/narrow.h"

#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/narrow.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

struct Rows {
  const int64_t *from, *to;
  int64_t count, columns;
};

// In these, value(from, to, lanes) gives the vector that starts at those offsets.

template <class Value>
HWY_INLINE void StoreRows(const Rows rows, float* out, const ByteRounding*, Value value) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t from = rows.from[row], to = rows.to[row];
    int64_t j = 0;
    for (; j + Lanes() <= rows.columns; j += Lanes()) Store(value(from + j, to + j, Lanes()), out + to + j);
    if (j < rows.columns) Store(value(from + j, to + j, rows.columns - j), out + to + j, rows.columns - j);
  }
}

template <class Value>
HWY_INLINE void StoreRows(const Rows rows, Bf16* out, const ByteRounding*, Value value) {
  const hn::Repartition<Bf16, Floats> pairs;
  const int64_t lanes = Lanes();
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t from = rows.from[row], to = rows.to[row];
    int64_t j = 0;
    for (; j + 2 * lanes <= rows.columns; j += 2 * lanes) {
      const Vec first = value(from + j, to + j, lanes),
                second = value(from + j + lanes, to + j + lanes, lanes);
      hn::StoreU(hn::OrderedDemote2To(pairs, first, second), pairs, out + to + j);
    }
    for (; j < rows.columns; j += lanes)
      Store(value(from + j, to + j, rows.columns - j), out + to + j, rows.columns - j);
  }
}

template <class Byte, class Value, HWY_IF_T_SIZE(Byte, 1)>
HWY_INLINE void StoreRows(const Rows rows, Byte* out, const ByteRounding* given, Value value) {
  const hn::Repartition<int16_t, Floats> shorts;
  const hn::Repartition<Byte, Floats> four_vectors;
  const hn::Rebind<Byte, Floats> one_vector;
  const ByteRounding rounding = given ? *given : ByteRounding();
  const Vec scale = Splat(rounding.scale), zero_point = Splat(rounding.zero_point);
  const int64_t lanes = Lanes();
  Vec taint = Splat(0);
  for (int64_t row = 0; row < rows.count; ++row) {
    const int64_t from = rows.from[row], to = rows.to[row];
    auto level = [&](int64_t j, int64_t count) HWY_ATTR __attribute__((always_inline)) {
      const Vec x = value(from + j, to + j, count);
      taint = hn::Or(taint, hn::Sub(x, x));
      const Vec scaled = hn::MulAdd(x, scale, zero_point);
      return NearestUpTo(HWY_ARCH_X86 ? scaled : hn::Max(scaled, Splat(-128)), Splat(255));
    };
    int64_t j = 0;
    for (; j + 4 * lanes <= rows.columns; j += 4 * lanes) {
      const auto low = hn::OrderedDemote2To(shorts, level(j, lanes), level(j + lanes, lanes));
      const auto high =
          hn::OrderedDemote2To(shorts, level(j + 2 * lanes, lanes), level(j + 3 * lanes, lanes));
      hn::StoreU(hn::OrderedDemote2To(four_vectors, low, high), four_vectors, out + to + j);
    }
    for (; j < rows.columns; j += lanes) {
      const int64_t count = std::min(lanes, rows.columns - j);
      hn::StoreN(hn::DemoteTo(one_vector, level(j, count)), one_vector, out + to + j, count);
    }
  }
  if (rounding.not_finite && !hn::AllFalse(Floats(), hn::IsNaN(taint))) *rounding.not_finite = true;
}

template <class Value>
HWY_INLINE void StoreRows(const Rows rows, Target out, const ByteRounding* rounding, Value value) {
  if (out.type == DataType::kUint8) return StoreRows(rows, out.as<uint8_t>(), rounding, value);
  if (out.type == DataType::kInt8) return StoreRows(rows, out.as<int8_t>(), rounding, value);
  WithPointer(out, [&](auto* to) HWY_ATTR { StoreRows(rows, to, rounding, value); });
}

void ConvertRows(Source from, const Rows& rows, Target to, const ByteRounding* rounding) {
  WithPointer(from, [&](auto* values) HWY_ATTR {
    StoreRows(rows, to, rounding,
              [=](int64_t at, int64_t, int64_t lanes) HWY_ATTR { return Load(values + at, lanes); });
  });
}

}  // namespace

void Convert(Source from, Target to, int64_t count) {
  const int64_t start = 0;
  if (from.type == to.type) return void(std::memmove(to.data, from.data, count * to.element_bytes()));
  ConvertRows(from, {&start, &start, 1, count}, to, nullptr);
}

void FinishNarrow(const Epilogue& e, float* values, const int64_t* value_rows, Target out,
                  const int64_t* out_rows, int64_t count, int64_t columns) {
  const Rows rows{value_rows, out_rows, count, columns};
  if (!e.residual) return ConvertRows(values, rows, out, e.rounding);
  WithPointer(e.residual, [&](auto* residual) HWY_ATTR {
    const Activation::Kind kind = e.activation.kind;
    if (!e.masks && kind <= Activation::kRelu) {
      const float lowest = kind == Activation::kRelu ? 0 : -INFINITY;
      return StoreRows(rows, out, e.rounding, [=](int64_t from, int64_t to, int64_t lanes) HWY_ATTR {
        return AtLeast(hn::Add(Load(values + from, lanes), Load(residual + to, lanes)), Splat(lowest));
      });
    }
    StoreRows({out_rows, value_rows, count, columns}, values, nullptr,
              [=, masks = e.masks](int64_t in_residual, int64_t in_values, int64_t lanes) HWY_ATTR {
                const Vec x = Load(values + in_values, lanes), other = Load(residual + in_residual, lanes);
                return masks ? ReluGradient(x, other) : hn::Add(x, other);
              });
    simd::Activate(e.activation, values, values, value_rows, count, columns);
    ConvertRows(values, rows, out, e.rounding);
  });
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Convert);
HWY_EXPORT(FinishNarrow);

void Convert(Source from, Target to, int64_t count) { HWY_DYNAMIC_DISPATCH(Convert)(from, to, count); }

void FinishNarrow(const Epilogue& epilogue, float* values, const int64_t* value_rows, Target out,
                  const int64_t* out_rows, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(FinishNarrow)(epilogue, values, value_rows, out, out_rows, rows, columns);
}

}  // namespace cpuopt::simd
#endif
