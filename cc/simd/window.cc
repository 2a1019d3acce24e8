#include "cc/simd/window.h"

#include <array>
#include <limits>
#include "absl/container/fixed_array.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/window.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

constexpr size_t kMostPixels = 8;

// Fetches one vector of each pixel that the next row adds to the window of an output.
HWY_INLINE void FetchAhead(const WindowRow& row, const float* const* pixels, int64_t c) {
  const float* const* last = pixels + (row.tap_rows - 1) * row.pitch;
  __builtin_prefetch(last[0] + row.ahead + c, 0, 2);
  if (row.stride == 1 || row.tap_rows == 1 || row.taps == 1) return;
  for (int64_t at : {int64_t{1}, -row.pitch, 1 - row.pitch})
    __builtin_prefetch(last[at] + row.ahead + c, 0, 2);
}

// With the taps and the stride known, neighbouring outputs share their loads. Zero stands for unknown.
template <int kTaps, int kStride, size_t... I, class... V>
HWY_INLINE void DepthwiseInto(const WindowRow& row, const float* const* pixels, const float* filter,
                              const Epilogue& e, const TileLayout<1> tile, float* out,
                              std::index_sequence<I...> indices, V... sums) {
  const int64_t taps = kTaps ? kTaps : row.taps, stride = kTaps ? kStride : row.stride,
                dilation = kTaps ? 1 : row.dilation;
  for (int64_t r = 0; r < row.tap_rows; ++r, pixels += row.pitch) {
    HWY_UNROLL(7)
    for (int64_t t = 0; t < taps; ++t, filter += row.channels) {
      ((sums = hn::MulAdd(tile.PerColumn(pixels[t * dilation + I * stride], 0), tile.PerColumn(filter, 0),
                          sums)),
       ...);
    }
  }
  FinishTile(e, tile, out, indices, sums...);
}

template <int kTaps, int kStride, size_t... I>
HWY_INLINE void DepthwiseChannels(const WindowRow row, const float* const* pixels, const float* filter,
                                  const Epilogue e, float* out, const int64_t* offsets,
                                  std::index_sequence<I...> indices) {
  int64_t c = 0;
  for (; c + Lanes() <= row.channels; c += Lanes()) {
    if (row.ahead) {
      (FetchAhead(row, pixels + I * row.stride, c), ...);
      (__builtin_prefetch(out + offsets[I] + row.outputs * row.channels + c, 0, 2), ...);
    }
    DepthwiseInto<kTaps, kStride>(row, pixels, filter, e, {offsets, c, Lanes()}, out, indices,
                                  ZeroFor<I>()...);
  }
  if (c < row.channels) {
    DepthwiseInto<kTaps, kStride>(row, pixels, filter, e, {offsets, c, row.channels - c}, out, indices,
                                  ZeroFor<I>()...);
  }
  FinishRows(e, out, offsets, sizeof...(I), row.channels);
}

template <int kTaps, int kStride, size_t kPixels>
void DepthwiseStrip(const WindowRow& row, const float* const* pixels, const float* filter,
                    const Epilogue& epilogue, float* out, const int64_t* offsets) {
  DepthwiseChannels<kTaps, kStride>(row, pixels, filter, epilogue, out, offsets,
                                    std::make_index_sequence<kPixels>());
}

// By the number of pixels, less one. Short strips are rare, and take the general form.
template <int kTaps, int kStride, size_t... I>
constexpr auto StripTable(std::index_sequence<I...>) {
  return std::array{&DepthwiseStrip < I < 5 ? 0 : kTaps, I < 5 ? 0 : kStride, I + 1 > ...};
}

template <int kTaps, int kStride>
constexpr auto kStrips = StripTable<kTaps, kStride>(std::make_index_sequence<kMostPixels>());

void Depthwise(const WindowRow& row, const float* filter, const Epilogue& epilogue, float* out,
               const int64_t* out_pixels) {
  auto is = [&](int taps, int stride) {
    return row.taps == taps && row.stride == stride && row.dilation == 1;
  };
  const auto& table = is(3, 1)   ? kStrips<3, 1>
                      : is(3, 2) ? kStrips<3, 2>
                      : is(5, 1) ? kStrips<5, 1>
                      : is(7, 1) ? kStrips<7, 1>
                                 : kStrips<0, 0>;
  const EvenTiles strips(row.outputs, kMostPixels);
  for (int64_t strip = 0, i = 0; strip < strips.count; i += strips.Height(strip++)) {
    table[strips.Height(strip) - 1](row, row.pixels + i * row.stride, filter, epilogue, out, out_pixels + i);
  }
}

template <size_t... I, class... V>
HWY_INLINE void GroupsInto(const WindowRow& row, int group, const float* const* pixels, const float* filter,
                           const Epilogue& e, const TileLayout<1> tile, float* out,
                           std::index_sequence<I...> indices, V... sums) {
  const Ints ints;
  const auto first_of_group = hn::And(hn::Iota(ints, 0), hn::Set(ints, -group));
  auto add_tap = [&](auto... inputs) HWY_ATTR __attribute__((always_inline)) {
    for (int member = 0; member < group; ++member, filter += row.channels) {
      const auto spread = hn::IndicesFromVec(Floats(), hn::Add(first_of_group, hn::Set(ints, member)));
      ((sums = hn::MulAdd(hn::TableLookupLanes(inputs, spread), tile.PerColumn(filter, 0), sums)), ...);
    }
  };
  for (int64_t r = 0; r < row.tap_rows; ++r, pixels += row.pitch) {
    for (int64_t t = 0; t < row.taps; ++t)
      add_tap(tile.PerColumn(pixels[t * row.dilation + I * row.stride], 0)...);
  }
  FinishTile(e, tile, out, indices, sums...);
}

template <size_t... I>
void GroupsStrip(const WindowRow row, int group, int64_t first, const float* filter, const Epilogue e,
                 float* out, const int64_t* offsets, std::index_sequence<I...> indices) {
  for (int64_t c = 0; c < row.channels; c += Lanes()) {
    GroupsInto(row, group, row.pixels + first * row.stride, filter, e, {offsets + first, c, row.channels - c},
               out, indices, ZeroFor<I>()...);
  }
  FinishRows(e, out, offsets + first, sizeof...(I), row.channels);
}

void NarrowGroups(const WindowRow& row, int64_t group, const float* filter, const Epilogue& epilogue,
                  float* out, const int64_t* out_pixels) {
  int64_t i = 0;
  for (; i + 7 <= row.outputs; i += 7)
    GroupsStrip(row, group, i, filter, epilogue, out, out_pixels, std::make_index_sequence<7>());
  for (; i < row.outputs; ++i)
    GroupsStrip(row, group, i, filter, epilogue, out, out_pixels, std::index_sequence<0>());
}

template <size_t... I, class... V>
HWY_INLINE void AddProducts(const WindowRow& row, const int64_t* taps, const float* gradient, float* filter,
                            int64_t c, int64_t lanes, std::index_sequence<I...>, V... sums) {
  const int64_t channels = row.channels;
  const float* const* pixels = row.pixels;
  for (int64_t i = 0; i < row.outputs; ++i, pixels += row.stride) {
    const Vec g = Load(gradient + i * channels + c, lanes);
    if (row.ahead)
      FetchAhead(row, pixels, c), __builtin_prefetch(gradient + (row.outputs + i) * channels + c, 0, 2);
    ((sums = hn::MulAdd(Load(pixels[taps[I]] + c, lanes), g, sums)), ...);
  }
  (Store(hn::Add(sums, Load(filter + I * channels + c, lanes)), filter + I * channels + c, lanes), ...);
}

template <size_t... I>
HWY_INLINE int64_t AddTaps(const WindowRow& row, int64_t first, const float* gradient, float* filter,
                           std::index_sequence<I...> indices) {
  const int64_t taps[] = {int64_t(first + I) / row.taps * row.pitch +
                          int64_t(first + I) % row.taps * row.dilation...};
  filter += first * row.channels;
  int64_t c = 0;
  for (; c + Lanes() <= row.channels; c += Lanes())
    AddProducts(row, taps, gradient, filter, c, Lanes(), indices, ZeroFor<I>()...);
  if (c < row.channels)
    AddProducts(row, taps, gradient, filter, c, row.channels - c, indices, ZeroFor<I>()...);
  return sizeof...(I);
}

void DepthwiseFilterGradient(const WindowRow& window, const float* gradient, float* filter) {
  const WindowRow row = window;
  const int64_t taps = row.tap_rows * row.taps;
  int64_t tap = 0;
  while (tap + 9 <= taps) tap += AddTaps(row, tap, gradient, filter, std::make_index_sequence<9>());
  while (tap + 3 <= taps) tap += AddTaps(row, tap, gradient, filter, std::make_index_sequence<3>());
  while (tap < taps) tap += AddTaps(row, tap, gradient, filter, std::make_index_sequence<1>());
}

// Calls body(taps, count, offset, c, lanes) for each vector of each output, with the taps that exist.
template <class Body>
HWY_INLINE void ForEachWindow(const WindowRow& row, Body body) {
  absl::FixedArray<const float*, 64> storage(row.tap_rows * row.taps);
  const float** taps = storage.data();
  const int64_t channels = row.channels;
  for (int64_t i = 0; i < row.outputs; ++i) {
    int64_t count = 0;
    for (int64_t r = 0; r < row.tap_rows; ++r) {
      const float* const* first = row.pixels + r * row.pitch + i * row.stride;
      for (int64_t t = 0; t < row.taps; ++t) count += (taps[count] = first[t * row.dilation]) != nullptr;
    }
    for (int64_t t = std::max<int64_t>(0, count - row.stride * row.stride); row.ahead && t < count; ++t) {
      for (int64_t c = 0; c < channels; c += 16) __builtin_prefetch(taps[t] + row.ahead + c, 0, 2);
    }
    int64_t c = 0;
    for (; c + Lanes() <= channels; c += Lanes()) body(taps, count, i * channels + c, c, Lanes());
    if (c < channels) body(taps, count, i * channels + c, c, channels - c);
  }
}

using Taps = const float* const*;

template <class In, class Out>
void MaxPool(const WindowRow& row, const In*, Out* out) {
  ForEachWindow(row, [out](Taps taps, int64_t count, int64_t at, int64_t c, int64_t lanes) HWY_ATTR {
    auto tap = [=](int64_t t) HWY_ATTR { return Load(reinterpret_cast<const In*>(taps[t]) + c, lanes); };
    // As in TensorFlow, a NaN is passed over, and the result is never below the lowest float.
    Vec largest = Splat(std::numeric_limits<float>::lowest());
    for (int64_t t = 0; t < count; ++t) largest = AtLeast(largest, tap(t));
    Store(largest, out + at, lanes);
  });
}

template <class In, class Out>
void AveragePool(const WindowRow& row, const In*, Out* out) {
  ForEachWindow(row, [out](Taps taps, int64_t count, int64_t at, int64_t c, int64_t lanes) HWY_ATTR {
    Vec sum = Splat(0);
    for (int64_t t = 0; t < count; ++t)
      sum = hn::Add(sum, Load(reinterpret_cast<const In*>(taps[t]) + c, lanes));
    Store(hn::Div(sum, Splat(count)), out + at, lanes);
  });
}

void Pool(const WindowRow& row, bool maximum, DataType type, Target out) {
  WithPointer(Source(nullptr, type), [&](auto* typed) HWY_ATTR {
    WithPointer(out,
                [&](auto* to) HWY_ATTR { maximum ? MaxPool(row, typed, to) : AveragePool(row, typed, to); });
  });
}

HWY_INLINE void AddTo(const float* target, Vec addend, int64_t lanes) {
  Store(hn::Add(Load(target, lanes), addend), const_cast<float*>(target), lanes);
}

void AveragePoolGradient(const WindowRow& row, const float* gradient) {
  ForEachWindow(row, [gradient](Taps taps, int64_t count, int64_t at, int64_t c, int64_t lanes) HWY_ATTR {
    const Vec share = hn::Div(Load(gradient + at, lanes), Splat(count));
    for (int64_t t = 0; t < count; ++t) AddTo(taps[t] + c, share, lanes);
  });
}

void MaxPoolGradient(const WindowRow& row, int64_t to_input, bool after_relu, bool skips_nan,
                     const float* gradient) {
  ForEachWindow(
      row, [=, ahead = row.ahead](Taps taps, int64_t count, int64_t at, int64_t c, int64_t lanes) HWY_ATTR {
        const Ints ints;
        if (count == 0) return;
        Vec largest = Load(taps[0] + to_input + c, lanes);
        if (skips_nan) largest = AtLeast(Splat(-std::numeric_limits<float>::infinity()), largest);
        __builtin_prefetch(taps[0] + to_input + ahead + c, 0, 2);
        auto winner = hn::Zero(ints);
        for (int32_t t = 1; t < count; ++t) {
          const Vec x = Load(taps[t] + to_input + c, lanes);
          __builtin_prefetch(taps[t] + to_input + ahead + c, 0, 2);
          const auto wins = hn::Gt(x, largest);
          largest = hn::IfThenElse(wins, x, largest);
          winner = hn::IfThenElse(hn::RebindMask(ints, wins), hn::Set(ints, t), winner);
        }
        Vec g = Load(gradient + at, lanes);
        if (after_relu) g = ReluGradient(g, largest);
        for (int32_t t = 0; t < count; ++t) {
          AddTo(taps[t] + c,
                hn::IfThenElseZero(hn::RebindMask(Floats(), hn::Eq(winner, hn::Set(ints, t))), g), lanes);
        }
      });
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(Depthwise);
HWY_EXPORT(NarrowGroups);
HWY_EXPORT(DepthwiseFilterGradient);
HWY_EXPORT(Pool);
HWY_EXPORT(AveragePoolGradient);
HWY_EXPORT(MaxPoolGradient);

void Depthwise(const WindowRow& row, const float* filter, const Epilogue& epilogue, float* out,
               const int64_t* out_pixels) {
  HWY_DYNAMIC_DISPATCH(Depthwise)(row, filter, epilogue, out, out_pixels);
}
void NarrowGroups(const WindowRow& row, int64_t group, const float* filter, const Epilogue& epilogue,
                  float* out, const int64_t* out_pixels) {
  HWY_DYNAMIC_DISPATCH(NarrowGroups)(row, group, filter, epilogue, out, out_pixels);
}
void DepthwiseFilterGradient(const WindowRow& row, const float* gradient, float* filter) {
  HWY_DYNAMIC_DISPATCH(DepthwiseFilterGradient)(row, gradient, filter);
}
void Pool(const WindowRow& row, bool maximum, DataType type, Target out) {
  HWY_DYNAMIC_DISPATCH(Pool)(row, maximum, type, out);
}
void AveragePoolGradient(const WindowRow& row, const float* gradient) {
  HWY_DYNAMIC_DISPATCH(AveragePoolGradient)(row, gradient);
}
void MaxPoolGradient(const WindowRow& row, int64_t to_input, bool after_relu, bool skips_nan,
                     const float* gradient) {
  HWY_DYNAMIC_DISPATCH(MaxPoolGradient)(row, to_input, after_relu, skips_nan, gradient);
}

}  // namespace cpuopt::simd
#endif
