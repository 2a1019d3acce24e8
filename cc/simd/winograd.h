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

inline constexpr int kMostWinogradPoints = 216;

// In all of these a tile is row-major, and its elements, `step` floats apart, are runs of `count` floats
// that can be read and written up to a whole number of vectors. Only `pixels`, of float32 or bfloat16, need
// no such slack.
void WinogradInput(WinogradTile tile, const void* const* pixels, DataType type, int64_t count, float* points,
                   int64_t step);
void WinogradFilter(WinogradTile tile, const float* taps, int64_t tap_step, int64_t count, float* points,
                    int64_t step);
// Overwrites `points`. Returns whether all outputs are finite.
bool WinogradOutput(WinogradTile tile, float* points, int64_t step, int64_t count, float* outputs,
                    int64_t output_step);

// The transposes of the last two, for the filter's gradient.
void WinogradOutputGradient(WinogradTile tile, const void* const* pixels, DataType type, int64_t count,
                            float* points, int64_t step);
bool WinogradFilterGradient(WinogradTile tile, float* points, int64_t step, int64_t count, float* taps,
                            int64_t tap_step);

}  // namespace cpuopt::simd
