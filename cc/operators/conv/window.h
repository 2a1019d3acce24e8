#pragma once

#include <array>

#include "cc/operators/plan.h"

namespace cpuopt {

// How a filter or a pooling window moves along one axis. Output o reads o * stride + tap * dilation - before.
struct WindowAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, before = 0;

  // The stretch of the padded input that is read.
  int64_t extent() const { return output ? (output - 1) * stride + (taps - 1) * dilation + 1 : 0; }
  int64_t after() const { return extent() - before - input; }
  bool padded() const { return before > 0 || after() > 0; }
};

// Depth, height and width; an image with fewer axes has the last of them.
struct Window : std::array<WindowAxis, 3> {
  // From the attributes `strides`, `dilations`, `padding` and `explicit_paddings`, which have TensorFlow's
  // channels-last form, for an image of `shape`.
  static Window Of(const Attributes& attributes, DimSpan shape, DimSpan taps);

  Dims Each(int64_t WindowAxis::* field) const {
    return {(*this)[0].*field, (*this)[1].*field, (*this)[2].*field};
  }
  int64_t taps() const { return Product(Each(&WindowAxis::taps)); }
  int64_t outputs() const { return Product(Each(&WindowAxis::output)); }
  int64_t inputs() const { return Product(Each(&WindowAxis::input)); }
  bool padded() const { return (*this)[0].padded() || (*this)[1].padded() || (*this)[2].padded(); }
  Dims OutputShape(int rank, int64_t batch, int64_t channels) const;
};

// The spatial entries of a list that also has one for the batch and one for the channels, which must be 1.
Dims SpatialAttribute(const Attributes& attributes, const char* name, size_t rank);

}  // namespace cpuopt
