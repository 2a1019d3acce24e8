#pragma once

#include "cc/operators/conv/convolution.h"
#include "cc/operators/conv/winograd_tiling.h"

namespace cpuopt {

// Computes directly the swamped outputs of one panel of columns, and stores them over Winograd's.
class WinogradRepair {
 public:
  // `epilogue` and `out` start at `column`.
  WinogradRepair(const Convolution& conv, const WinogradTiling& tiling, const Call& call, Range columns,
                 const simd::Epilogue& epilogue, Target out)
      : conv_(conv), tiling_(tiling), call_(call), columns_(columns), epilogue_(epilogue), out_(out) {}

  // The output at `position` in `tile`, which lies at `offset`. `vectors` has a bit for each that is swamped.
  void Add(int64_t tile, int position, int64_t offset, uint32_t vectors);
  // Does what has been added and is still waiting.
  void Flush();

 private:
  static constexpr int64_t kMostRows = 24;

  int64_t depth() const { return conv_.window.taps() * conv_.image.channels(); }

  const Convolution& conv_;
  const WinogradTiling& tiling_;
  const Call& call_;
  Range columns_;
  const simd::Epilogue& epilogue_;
  Target out_;

  Scratch<float> windows_, sums_, weights_;
  int64_t offsets_[kMostRows], rows_ = 0;
  uint32_t vectors_ = 0;
};

}  // namespace cpuopt
