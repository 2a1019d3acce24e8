#pragma once

#include "cc/operators/conv/window.h"

namespace cpuopt {

// A row of an image with its padding.
struct PaddedRow {
  int64_t image;
  Range inside;    // its pixels that are not padding
  int64_t stored;  // the pixel with which the row that they come from starts
};

// A channels-last image that is not stored as such: the channels of the first inputs side by side, with
// each pixel repeated along each axis. Readers get concatenation and upsampling for nothing.
struct Image {
  Image() = default;
  // The dense first input.
  explicit Image(DimSpan shape, DataType type = DataType::kFloat32);
  // From the attributes `parts` and `repeats`.
  explicit Image(const Problem& problem);

  int64_t batch() const { return shape.front(); }
  int64_t channels() const { return shape.back(); }
  bool dense() const { return part_channels.size() == 1 && Product(repeats) == 1; }

  Source Part(const Call& call, int part = 0) const { return {call.inputs[part], type}; }

  // Of the stretch that `window` reads, counted through all the images.
  PaddedRow RowOf(const Window& window, int64_t index) const;

  // Writes the stretch that `window` reads as one dense array, padded with zeros, with each channel
  // `multiplier` times in a row. Only float32 can be repeated so.
  void Copy(const Call& call, const Window& window, int64_t multiplier, Target to) const;

  DataType type = DataType::kFloat32;
  Dims shape, part_channels;
  Dims repeats = {1, 1, 1}, stored = {1, 1, 1};
};

// The size of what Image::Copy writes for one channel, and the window that reads it.
int64_t PaddedPixels(int64_t batch, const Window& window);
Window WithoutPadding(Window window);

}  // namespace cpuopt
