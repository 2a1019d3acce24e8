#include "cc/operators/conv/window.h"

namespace cpuopt {
namespace {

// Keeps products of sizes, strides and paddings far from overflow.
constexpr int64_t kLargestSetting = int64_t{1} << 30;

}  // namespace

Dims SpatialAttribute(const Attributes& attributes, const char* name, size_t rank) {
  const Dims& values = attributes.Ints(name);
  if (values.empty()) return Dims(rank - 2, 1);
  Require(values.size() == rank, name, " must have ", rank, " entries, like the input's shape");
  Require(values.front() == 1 && values.back() == 1, name, " must be 1 for the batch and the channels");
  for (int64_t value : values)
    Require(value > 0 && value <= kLargestSetting, name, " must be positive and at most 2^30");
  return Dims(values.begin() + 1, values.end() - 1);
}

Window Window::Of(const Attributes& attributes, DimSpan shape, DimSpan taps) {
  const size_t rank = shape.size();
  const Dims strides = SpatialAttribute(attributes, "strides", rank),
             dilations = SpatialAttribute(attributes, "dilations", rank);
  const std::string& padding = attributes.String("padding");
  const Dims& pads = attributes.Ints("explicit_paddings");
  Require(pads.size() == (padding == "EXPLICIT" ? 2 * rank : 0), "explicit_paddings must have ", 2 * rank,
          " entries for EXPLICIT padding, and none otherwise");
  for (size_t i = 0; i < pads.size(); ++i) {
    const int64_t most = i < 2 || i + 2 >= pads.size() ? 0 : kLargestSetting;
    Require(pads[i] >= 0 && pads[i] <= most,
            "explicit_paddings must be 0 for the batch and the channels, and from 0 to 2^30 elsewhere");
  }

  Window window;
  for (size_t i = 0; i + 2 < rank; ++i) {
    WindowAxis& axis = window[5 - rank + i];
    axis = {.input = shape[i + 1], .taps = taps[i], .stride = strides[i], .dilation = dilations[i]};
    Require(axis.taps > 0, "The window or filter must not have zero elements");
    if (padding == "SAME") {
      axis.output = CeilDiv(axis.input, axis.stride);
      axis.before = std::max<int64_t>(0, axis.after()) / 2;
      continue;
    }
    axis.before = pads.empty() ? 0 : pads[2 * i + 2];
    const int64_t padded = axis.input + axis.before + (pads.empty() ? 0 : pads[2 * i + 3]);
    const int64_t span = Product({axis.taps - 1, axis.dilation}) + 1;
    axis.output = (padded - span + axis.stride) / axis.stride;
    Require(axis.output >= 0, "Computed output size would be negative: a window of ", span,
            " on an input of ", padded);
  }
  return window;
}

Dims Window::OutputShape(int rank, int64_t batch, int64_t channels) const {
  Dims shape = {batch};
  for (int axis = 5 - rank; axis < 3; ++axis) shape.push_back((*this)[axis].output);
  shape.push_back(channels);
  return shape;
}

}  // namespace cpuopt
