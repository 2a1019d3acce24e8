#include "cc/operators/conv/sweep.h"

#include "cc/operators/cost.h"

namespace cpuopt {

Sweep::Sweep(const Window& window, int64_t batch, int64_t channels)
    : window_(window), batch_(batch), channels_(channels) {
  // The input rows of one strip stay in the cache until the next output row reads them again.
  const int64_t tap_rows = window[0].taps * window[1].taps;
  const double bytes_per_output =
      double(tap_rows) * window[2].stride * std::max<int64_t>(channels, 1) * sizeof(float);
  widest_ = std::min(window[2].output, std::clamp<int64_t>(L2CacheBytes() / 4 / bytes_per_output, 16, 512));
  strips_ = widest_ ? CeilDiv(window[2].output, widest_) : 0;
  WindowAxis strip = window[2];
  strip.output = widest_;
  table_size_ = Product({tap_rows, strip.extent()});
  const bool streams = Product({batch, window.inputs(), channels}) > L2CacheBytes() / 2;
  ahead_ = streams ? Product({window[1].stride, window[2].input, channels}) : 0;
}

double Sweep::unit_cycles() const {
  return widest_ * Vectors(channels_) * (window_.taps() * 0.7 + 3) + table_size_;
}

Sweep::Stretch Sweep::At(int64_t unit, const float* in, const float* outside, const float** table) const {
  const WindowAxis &deep = window_[0], &high = window_[1];
  const int64_t y = unit % high.output, plane = unit / high.output / strips_;
  const Range xs = Piece(window_[2].output, strips_, unit / high.output % strips_);
  const int64_t z = plane % deep.output, image = plane / deep.output;

  WindowAxis wide = window_[2];
  wide.output = xs.size(), wide.before -= xs.begin * wide.stride;
  const int64_t pitch = wide.extent();
  const int64_t first = std::clamp<int64_t>(wide.before, 0, pitch),
                end = std::clamp(wide.before + wide.input, first, pitch);
  const float** entries = table;
  for (int64_t i = 0; i < deep.taps; ++i) {
    for (int64_t j = 0; j < high.taps; ++j, entries += pitch) {
      const int64_t at_z = z * deep.stride + i * deep.dilation - deep.before,
                    at_y = y * high.stride + j * high.dilation - high.before;
      const bool inside = at_z >= 0 && at_z < deep.input && at_y >= 0 && at_y < high.input;
      std::fill(entries, entries + (inside ? first : pitch), outside);
      if (!inside) continue;
      const float* pixel =
          in +
          (((image * deep.input + at_z) * high.input + at_y) * wide.input + first - wide.before) * channels_;
      for (int64_t x = first, step = channels_; x < end; ++x, pixel += step) entries[x] = pixel;
      std::fill(entries + end, entries + pitch, outside);
    }
  }
  return {image,
          z,
          y,
          xs.begin,
          {table, deep.taps * high.taps, pitch, wide.taps, wide.stride, wide.dilation, xs.size(), channels_,
           ahead_}};
}

int64_t Sweep::OutputOffset(const Stretch& s) const {
  return (((s.image * window_[0].output + s.z) * window_[1].output + s.y) * window_[2].output + s.x) *
         channels_;
}

}  // namespace cpuopt
