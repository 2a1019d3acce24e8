#pragma once

#include "cc/operators/conv/window.h"
#include "cc/simd/window.h"

namespace cpuopt {

// Walks a window over a dense image one stretch of an output row at a time, with a table of pointers that
// takes the place of padding. Depthwise convolutions and pooling share it.
class Sweep {
 public:
  Sweep(const Window& window, int64_t batch, int64_t channels);

  struct Stretch {
    int64_t image, z, y, x;  // of its first output
    simd::WindowRow row;
  };

  // Units are numbered image by image.
  int64_t units() const { return batch_ * units_per_image(); }
  int64_t units_per_image() const { return window_[0].output * strips_ * window_[1].output; }
  double unit_cycles() const;
  int64_t widest() const { return widest_; }
  int64_t table_size() const { return table_size_; }

  // `outside` stands for each pixel of padding.
  Stretch At(int64_t unit, const float* in, const float* outside, const float** table) const;
  // Where a stretch starts in a dense output.
  int64_t OutputOffset(const Stretch& stretch) const;

 private:
  Window window_;
  int64_t batch_, channels_, strips_, widest_, table_size_, ahead_;
};

}  // namespace cpuopt
