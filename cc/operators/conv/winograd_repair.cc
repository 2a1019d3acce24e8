#include "cc/operators/conv/winograd_repair.h"

#include "absl/numeric/bits.h"
#include "cc/operators/axes.h"
#include "cc/simd/arithmetic.h"
#include "cc/simd/gemm.h"
#include "cc/simd/narrow.h"
#include "cc/simd/target.h"

namespace cpuopt {

void WinogradRepair::Add(int64_t tile, int position, int64_t offset, uint32_t vectors) {
  if (!windows_.get()) {
    windows_ = Scratch<float>(kMostRows * depth());
    sums_ = Scratch<float>(kMostRows * simd::WidestPanel());
    weights_ = Scratch<float>(conv_.image.channels() * simd::WidestPanel());
  }
  float* window = windows_.get() + rows_ * depth();
  tiling_.CopyWindow(call_, tile, position, window);
  if (const simd::Extremes range = simd::ExtremesOf(window, depth()); range.low == 0 && range.high == 0) {
    const int64_t start = 0;
    std::fill_n(sums_.get(), columns_.size(), 0.0f);
    simd::FinishRows(epilogue_, sums_.get(), &start, out_, &offset, 1, columns_.size());
    return;
  }
  offsets_[rows_++] = offset;
  vectors_ |= vectors;
  if (rows_ == kMostRows) Flush();
}

void WinogradRepair::Flush() {
  if (!rows_) return;
  const Convolution::Filter& filter = conv_.filter;
  const int64_t lanes = simd::FloatLanes(), channels = conv_.image.channels();
  const int64_t first = absl::countr_zero(vectors_) * lanes;
  const int64_t columns = std::min<int64_t>(absl::bit_width(vectors_) * lanes, columns_.size()) - first;
  const int64_t width = RoundUp(columns, lanes);
  const std::vector<int64_t> window_rows = Multiples(rows_, depth()), sum_rows = Multiples(rows_, width);
  std::vector<int64_t> taps(conv_.window.taps());
  OffsetsOf(0, taps.size(), conv_.window.Each(&WindowAxis::taps), filter.tap_steps, taps.data());
  const float* weights = conv_.Weights(call_) + (columns_.begin + first) * filter.out_step;
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    simd::PackPanel(weights + taps[tap], channels, filter.in_step, columns, filter.out_step, weights_.get(),
                    width);
    const int64_t start = tap * channels;
    simd::Multiply({.a = windows_.get(),
                    .a_rows = window_rows.data(),
                    .a_segments = &start,
                    .segments = 1,
                    .depth = channels,
                    .a_step = 1,
                    .b = weights_.get(),
                    .b_step = width,
                    .c = sums_.get(),
                    .c_rows = sum_rows.data(),
                    .rows = rows_,
                    .columns = columns,
                    .accumulate = tap > 0});
  }
  simd::FinishRows(epilogue_.At(first, first), sums_.get(), sum_rows.data(), out_ + first, offsets_, rows_,
                   columns);
  rows_ = vectors_ = 0;
}

}  // namespace cpuopt
