#include "cc/operators/conv/winograd_tiling.h"

#include "cc/operators/cost.h"
#include "cc/simd/narrow.h"

namespace cpuopt {

WinogradTiling::WinogradTiling(const Convolution& conv, simd::WinogradTile tile)
    : image_(conv.image),
      window_(conv.window),
      output_steps_(conv.output_steps),
      tile_(tile),
      out_channels_(conv.out_channels),
      plain_(image_.dense() && conv.dense_output() && image_.shape.size() == 4 &&
             Product(window_.Each(&WindowAxis::dilation)) == 1),
      tile_counts_{conv.image.batch()},
      zeros_(conv.image.channels()) {
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = window_[i];
    tile_counts_.push_back(CeilDiv(axis.output, Along(i).outputs * axis.dilation) * axis.dilation);
    piece_counts_.push_back(CeilDiv(axis.taps, Along(i).taps));
  }
  for (int64_t piece = 0; piece < pieces(); ++piece)
    tap_offsets_.push_back(FindTaps(piece, conv.filter.tap_steps));
}

bool WinogradTiling::Applies(const Convolution& conv, simd::WinogradTile tile) {
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = conv.window[i];
    if (axis.stride > 1 || axis.taps < (i ? tile.plane : tile.depth).taps) return false;
  }
  return conv.groups == 1;
}

double WinogradTiling::TransformCycles(int64_t channels) const {
  const double partial_vector = channels % simd::FloatLanes() ? 6 : 0;
  return tile_.points() * (Vectors(channels) * (tile_.depth.points() > 1 ? 8 : 5) + 3 + partial_vector);
}

std::array<int64_t, 4> WinogradTiling::Origin(int64_t tile) const {
  std::array<int64_t, 4> origin;
  for (int i = 2; i >= 0; --i) {
    const int64_t index = tile % tile_counts_[i + 1], dilation = window_[i].dilation;
    origin[i + 1] = index / dilation * dilation * Along(i).outputs + index % dilation;
    tile /= tile_counts_[i + 1];
  }
  origin[0] = tile;
  return origin;
}

void WinogradTiling::TransformInput(const Call& call, int64_t tile, float* points, int64_t point_step) const {
  const auto origin = Origin(tile);
  const int planes = tile_.depth.points(), side = tile_.plane.points();
  for (int64_t piece = 0, pieces = this->pieces(); piece < pieces; ++piece) {
    // Stored positions along each axis, in pixels, or -1 for padding.
    int64_t stored[3][6], rest = piece, pixels_per_step = 1;
    for (int i = 2; i >= 0; rest /= piece_counts_[i], pixels_per_step *= image_.stored[i], --i) {
      const WindowAxis& axis = window_[i];
      const int64_t first =
          origin[i + 1] + rest % piece_counts_[i] * Along(i).taps * axis.dilation - axis.before;
      for (int point = 0; point < Along(i).points(); ++point) {
        const int64_t at = first + point * axis.dilation, repeat = image_.repeats[i];
        stored[i][point] =
            at < 0 || at >= axis.input ? -1 : (repeat == 1 ? at : at / repeat) * pixels_per_step;
      }
    }
    for (size_t part = 0; part < image_.part_channels.size(); ++part) {
      const int64_t channels = image_.part_channels[part];
      const Source image = image_.Part(call, part) + origin[0] * pixels_per_step * channels;
      const int64_t pixel_bytes = channels * image.element_bytes();
      const void *pixels[simd::kMostWinogradPoints], **pixel = pixels;
      for (int z = 0; z < planes; ++z) {
        for (int y = 0; y < side; ++y) {
          for (int x = 0; x < side; ++x) {
            const bool inside = (stored[0][z] | stored[1][y] | stored[2][x]) >= 0;
            *pixel++ = inside ? image.as<char>() + (stored[0][z] + stored[1][y] + stored[2][x]) * pixel_bytes
                              : static_cast<const void*>(zeros_.data());
          }
        }
      }
      simd::WinogradInput(tile_, pixels, image.type, channels, points, point_step);
      points += channels;
    }
  }
}

void WinogradTiling::CopyWindow(const Call& call, int64_t tile, int position, float* to) const {
  auto output = Origin(tile);
  for (int i = 2; i >= 0; position /= Along(i).outputs, --i)
    output[i + 1] += position % Along(i).outputs * window_[i].dilation;
  for (int64_t tap = 0, taps = window_.taps(); tap < taps; ++tap) {
    int64_t pixel = 0, pixels_per_step = 1, rest = tap;
    bool inside = true;
    for (int i = 2; i >= 0; rest /= window_[i].taps, pixels_per_step *= image_.stored[i], --i) {
      const int64_t at = output[i + 1] + rest % window_[i].taps * window_[i].dilation - window_[i].before;
      inside &= at >= 0 && at < window_[i].input;
      pixel += at / image_.repeats[i] * pixels_per_step;
    }
    pixel += output[0] * pixels_per_step;
    for (size_t part = 0; part < image_.part_channels.size(); ++part) {
      const int64_t channels = image_.part_channels[part];
      simd::Convert(inside ? image_.Part(call, part) + pixel * channels : Source(zeros_.data()), to,
                    channels);
      to += channels;
    }
  }
}

simd::Upcoming WinogradTiling::Covered(Source data, Range tiles, bool input) const {
  if (!plain_ || !data || tiles.size() <= 0) return {};
  const auto first = Origin(tiles.begin), last = Origin(tiles.end - 1);
  int64_t size[3];
  Range span[3];
  for (int i = 1; i < 3; ++i) {
    const WindowAxis& axis = window_[i];
    const int64_t before = input ? axis.before : 0, reach = tile_.plane.outputs + (input ? axis.taps - 1 : 0);
    size[i] = input ? axis.input : axis.output;
    span[i] = {std::clamp<int64_t>(first[i + 1] - before, 0, size[i]),
               std::clamp<int64_t>(last[i + 1] - before + reach, 0, size[i])};
  }
  const Range rows{first[0] * size[1] + span[1].begin, last[0] * size[1] + span[1].end};
  if (first[0] != last[0] || first[2] != last[2]) {
    // The end of one row of tiles and the start of the next are not worth both whole rows.
    if (rows.size() * size[2] > 4 * tiles.size() * tile_.outputs()) return {};
    span[2] = {0, size[2]};
  }
  const int64_t channels = input ? image_.channels() : out_channels_;
  return {data + (rows.begin * size[2] + span[2].begin) * channels, rows.size(), size[2] * channels,
          span[2].size() * channels};
}

simd::Upcoming WinogradTiling::InputOf(const Call& call, Range tiles) const {
  return Covered(image_.Part(call), tiles, true);
}

simd::Upcoming WinogradTiling::OutputOf(Source output, Range tiles) const {
  return Covered(output, tiles, false);
}

int WinogradTiling::ListOutputs(int64_t tile, int64_t position_step, int64_t* positions,
                                int64_t* offsets) const {
  const auto origin = Origin(tile);
  int64_t start = origin[0] * output_steps_[0], counts[3], steps[3];
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = window_[i];
    counts[i] = std::min<int64_t>(Along(i).outputs, CeilDiv(axis.output - origin[i + 1], axis.dilation));
    steps[i] = axis.dilation * output_steps_[i + 1];
    start += origin[i + 1] * output_steps_[i + 1];
  }
  int count = 0;
  const int side = tile_.plane.outputs;
  for (int z = 0; z < counts[0]; ++z) {
    for (int y = 0; y < counts[1]; ++y) {
      for (int x = 0; x < counts[2]; ++x, ++count) {
        positions[count] = ((z * side + y) * side + x) * position_step;
        offsets[count] = start + z * steps[0] + y * steps[1] + x * steps[2];
      }
    }
  }
  return count;
}

WinogradTiling::Taps WinogradTiling::FindTaps(int64_t piece, DimSpan tap_steps) const {
  Taps offsets(tile_.taps(), 0);
  for (int tap = 0; tap < tile_.taps(); ++tap) {
    int64_t pieces = piece, taps = tap;
    for (int i = 2; i >= 0 && offsets[tap]; pieces /= piece_counts_[i], taps /= Along(i).taps, --i) {
      const int64_t index = pieces % piece_counts_[i] * Along(i).taps + taps % Along(i).taps;
      *offsets[tap] += index * tap_steps[i];
      if (index >= window_[i].taps) offsets[tap].reset();
    }
  }
  return offsets;
}

}  // namespace cpuopt
