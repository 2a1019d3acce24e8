#pragma once

#include "cc/operators/conv/window.h"

namespace cpuopt {

// A channels-last image that is not stored as such: the channels of the first inputs side by side, with
// each pixel repeated along each axis. Readers get concatenation and upsampling for nothing.
struct Image {
  Image() = default;
  // The dense first input.
  explicit Image(DimSpan shape);
  // From the attributes `parts` and `repeats`.
  explicit Image(const Problem& problem);

  int64_t batch() const { return shape.front(); }
  int64_t channels() const { return shape.back(); }
  bool dense() const { return part_channels.size() == 1 && Product(repeats) == 1; }

  // Which pixel of each part stands at a position inside the image.
  int64_t StoredRow(int64_t image, int64_t z, int64_t y) const {
    return ((image * stored[0] + z / repeats[0]) * stored[1] + y / repeats[1]) * stored[2];
  }

  // Writes the stretch that `window` reads as one dense array, padded with zeros, with each channel
  // `multiplier` times in a row.
  void Copy(const Call& call, const Window& window, int64_t multiplier, float* to) const;

  Dims shape, part_channels;
  Dims repeats = {1, 1, 1}, stored = {1, 1, 1};
};

// The size of what Image::Copy writes for one channel, and the window that reads it.
int64_t PaddedPixels(int64_t batch, const Window& window);
Window WithoutPadding(Window window);

}  // namespace cpuopt
