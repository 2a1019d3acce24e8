#pragma once

#include <cstdint>

#include "cc/simd/epilogue.h"

namespace cpuopt::simd {

// A window that slides along one row of a channels-last output.
struct WindowRow {
  // Tap (r, t) of output i is pixels[r * pitch + i * stride + t * dilation]. Pooling skips null pixels.
  const float* const* pixels;
  int64_t tap_rows, pitch, taps, stride, dilation;
  int64_t outputs, channels;
  // From these inputs to those of the next row, if they should be fetched meanwhile; otherwise zero.
  int64_t ahead;
};

// `filter` is [tap_rows, taps, channels]. Output i goes to `out + out_pixels[i]`.
void Depthwise(const WindowRow& row, const float* filter, const Epilogue& epilogue, float* out,
               const int64_t* out_pixels);

// The same for groups of `group` channels in and out, where `group` divides the lanes of a vector.
// `filter` is [tap_rows, taps, group, channels].
void NarrowGroups(const WindowRow& row, int64_t group, const float* filter, const Epilogue& epilogue,
                  float* out, const int64_t* out_pixels);

// Adds each tap's products with the row of `gradient` to `filter`.
void DepthwiseFilterGradient(const WindowRow& row, const float* gradient, float* filter);

// The pixels hold elements of `type`. That and the output's are float32 or bfloat16.
void Pool(const WindowRow& row, bool maximum, DataType type, Target out);

// These add to the input's gradient, whose pixels `row` names.
void AveragePoolGradient(const WindowRow& row, const float* gradient);
// The first largest input of a window takes its gradient. An input lies `to_input` floats from its gradient.
// With `after_relu`, that of a ReLU which made the input is applied too. Without `skips_nan`, a NaN that
// comes first counts as the largest.
void MaxPoolGradient(const WindowRow& row, int64_t to_input, bool after_relu, bool skips_nan,
                     const float* gradient);

}  // namespace cpuopt::simd
