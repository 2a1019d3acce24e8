#pragma once

#include "cc/operators/conv/convolution.h"
#include "cc/simd/upcoming.h"
#include "cc/simd/winograd.h"

namespace cpuopt {

inline constexpr std::pair<const char*, simd::WinogradTile> kWinogradTiles[] = {
    {"winograd_4x4", {{1, 1}, {4, 3}}},        {"winograd_2x2", {{1, 1}, {2, 3}}},
    {"winograd_2x2_of_5x5", {{1, 1}, {2, 5}}}, {"winograd_2x4x4", {{2, 3}, {4, 3}}},
    {"winograd_2x2x2", {{2, 3}, {2, 3}}},      {"winograd_4x4x4", {{4, 3}, {4, 3}}}};

// Cuts a convolution of stride one into Winograd tiles.
//
// A filter larger than the tile's taps is cut into pieces, each of which reads a shifted tile of the input;
// the pieces' channels stand side by side in the depth of one multiplication. A dilated tile is spread out.
class WinogradTiling {
 public:
  WinogradTiling(const Convolution& conv, simd::WinogradTile tile);

  static bool Applies(const Convolution& conv, simd::WinogradTile tile);

  const simd::WinogradTile& tile() const { return tile_; }
  int64_t tiles() const { return Product(tile_counts_); }
  int64_t pieces() const { return Product(piece_counts_); }
  int64_t depth() const { return pieces() * image_.channels(); }

  // Of transforming one tile of `channels`, in or out.
  double TransformCycles(int64_t channels) const;

  // Writes depth() floats, and up to a vector more, for each point.
  void TransformInput(const Call& call, int64_t tile, float* points, int64_t point_step) const;

  // Lists the outputs of a tile that exist: their positions in the tile times `position_step`, and their
  // offsets in the output. Returns how many.
  int ListOutputs(int64_t tile, int64_t position_step, int64_t* positions, int64_t* offsets) const;

  // The window of the output at `position` in a tile, as [tap, channel].
  void CopyWindow(const Call& call, int64_t tile, int position, float* to) const;

  // What some tiles of a dense 2D image read, and their part of the output or its gradient; otherwise
  // nothing.
  simd::Upcoming InputOf(const Call& call, Range tiles) const;
  simd::Upcoming OutputOf(Source output, Range tiles) const;

  // Where each of a piece's taps lies in the filter; nowhere if the piece sticks out of it.
  using Taps = std::vector<std::optional<int64_t>>;
  const Taps& TapOffsets(int64_t piece) const { return tap_offsets_[piece]; }

 private:
  simd::WinogradAxis Along(int axis) const { return axis ? tile_.plane : tile_.depth; }
  simd::Upcoming Covered(Source data, Range tiles, bool input) const;
  Taps FindTaps(int64_t piece, DimSpan tap_steps) const;
  // The image and the first output along each axis.
  std::array<int64_t, 4> Origin(int64_t tile) const;

  Image image_;
  Window window_;
  Dims output_steps_;
  simd::WinogradTile tile_;
  int64_t out_channels_;
  bool plain_;
  Dims tile_counts_, piece_counts_;
  std::vector<float> zeros_;
  std::vector<Taps> tap_offsets_;
};

}  // namespace cpuopt
