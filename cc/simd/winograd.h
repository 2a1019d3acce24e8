#pragma once

#include <cstdint>

#include "cc/base/data_type.h"

namespace cpuopt::simd {

// Winograd's F(outputs, taps) along one axis, which works on outputs + taps - 1 points: 1, 4 or 6.
struct WinogradAxis {
  int outputs, taps;
  int points() const { return outputs + taps - 1; }
};

// Height and width are transformed alike.
struct WinogradTile {
  WinogradAxis depth, plane;
  int points() const { return depth.points() * plane.points() * plane.points(); }
  int outputs() const { return depth.outputs * plane.outputs * plane.outputs; }
  int taps() const { return depth.taps * plane.taps * plane.taps; }
};

inline constexpr int kMostWinogradPoints = 216, kMostWinogradOutputs = 64, kMostWinogradVectors = 8;

// The rounding errors of all of a tile's outputs are in proportion to its points: to its scale, which each
// column has its own of. An output is swamped, vector by vector, if in most columns it is kWinogradRange
// times smaller than that, or in one so small that it may be nothing but such errors.
inline constexpr float kWinogradRange = 128;

struct WinogradVerdict {
  bool finite;
  uint8_t swamped_vectors;                // a bit for each in which any output is
  uint8_t swamped[kMostWinogradOutputs];  // the same for each output, unless none is
  float scales[kMostWinogradVectors];     // the largest in each vector; only for the filter's gradient
};

// Whether all are multiples of 1/256, whose sums of products a program may rely on to be exact.
bool AreRoundNumbers(Source values, int64_t count);

// In all of these a tile is row-major, and its elements, `step` floats apart, are runs of `count` floats
// that can be read and written up to a whole number of vectors. Only `pixels`, of float32 or bfloat16, need
// no such slack.
void WinogradInput(WinogradTile tile, const void* const* pixels, DataType type, int64_t count, float* points,
                   int64_t step);
void WinogradFilter(WinogradTile tile, const float* taps, int64_t tap_step, int64_t count, float* points,
                    int64_t step);
// Overwrites `points`.
void WinogradOutput(WinogradTile tile, float* points, int64_t step, int64_t count, float* outputs,
                    int64_t output_step, WinogradVerdict& verdict);

// The transposes of the last two, for the filter's gradient.
void WinogradOutputGradient(WinogradTile tile, const void* const* pixels, DataType type, int64_t count,
                            float* points, int64_t step);
void WinogradFilterGradient(WinogradTile tile, float* points, int64_t step, int64_t count, float* taps,
                            int64_t tap_step, WinogradVerdict& verdict);

}  // namespace cpuopt::simd
