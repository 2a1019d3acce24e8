#include "cc/simd/epilogue.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/epilogue.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

template <size_t... I>
HWY_INLINE void FinishStrip(const Epilogue& e, const float* in, const int64_t* in_rows, float* out,
                            const int64_t* out_rows, int64_t columns, std::index_sequence<I...> indices) {
  for (int64_t column = 0; column < columns; column += Lanes()) {
    const int64_t count = columns - column;
    FinishTile<1>(e, {out_rows, column, count}, out, indices, Load(in + in_rows[I] + column, count)...);
  }
  FinishRows(e, out, out_rows, sizeof...(I), columns);
}

void ApplyEpilogue(const Epilogue& epilogue, const float* in, const int64_t* in_rows, float* out,
                   const int64_t* out_rows, int64_t rows, int64_t columns) {
  const Epilogue e = epilogue;
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) {
    FinishStrip(e, in, in_rows + row, out, out_rows + row, columns, std::make_index_sequence<4>());
  }
  for (; row < rows; ++row)
    FinishStrip(e, in, in_rows + row, out, out_rows + row, columns, std::index_sequence<0>());
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(ApplyEpilogue);

void ApplyEpilogue(const Epilogue& epilogue, const float* in, const int64_t* in_rows, float* out,
                   const int64_t* out_rows, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(ApplyEpilogue)(epilogue, in, in_rows, out, out_rows, rows, columns);
}

void ApplyEpilogue(const Epilogue& epilogue, const float* in, float* out, int64_t rows, int64_t columns) {
  constexpr int64_t kBatch = 64;
  const int64_t batch = std::clamp<int64_t>(4096 / std::max<int64_t>(columns, 1), 4, kBatch);
  int64_t offsets[kBatch];
  // The long activations take a batch as one row, so that short rows waste no lanes.
  const bool afterwards = epilogue.activation.kind > Activation::kRelu6;
  Epilogue first = epilogue;
  if (afterwards) first.activation = {};
  for (int64_t done = 0; done < rows; done += batch) {
    const int64_t count = std::min(batch, rows - done);
    for (int64_t row = 0; row < count; ++row) offsets[row] = (done + row) * columns;
    ApplyEpilogue(first, in, offsets, out, offsets, count, columns);
    if (afterwards) Activate(epilogue.activation, out, out, offsets, 1, count * columns);
  }
}

}  // namespace cpuopt::simd
#endif
