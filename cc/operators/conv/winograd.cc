#include "cc/operators/conv/convolution.h"

#include <atomic>

#include "absl/container/fixed_array.h"
#include "cc/operators/contraction.h"
#include "cc/operators/conv/winograd_tiling.h"
#include "cc/operators/cost.h"
#include "cc/simd/gemm.h"

namespace cpuopt {
namespace {

// How the tiles and the output channels are dealt out. A task takes a block of tiles and a group of panels.
struct Blocking {
  Blocking(const Convolution& conv, const WinogradTiling& tiling)
      : points(tiling.tile().points()),
        depth(tiling.depth()),
        row_step(RoundUp(depth, simd::FloatLanes()) + simd::FloatLanes()),
        width(PanelWidth(conv.out_channels)),
        panels(CeilDiv(conv.out_channels, width)),
        grain(simd::TileRows(width)) {
    const int64_t tiles = tiling.tiles(), cache = L2CacheBytes() / sizeof(float);
    // A block's transformed inputs and products share the cache with the weights that stream through it.
    // The weights are read once per block, so the larger they are, the taller a block has to be.
    const int64_t fit = cache * 5 / 8 / (points * (row_step + width));
    const int64_t shortest = weights() > 4 * cache ? 48 : weights() > cache / 4 ? 18 : 12;
    blocks = CeilDiv(tiles, std::max(grain, std::clamp<int64_t>(fit, shortest, 48) / grain * grain));
    const int64_t threads = conv.threads;
    if (blocks > 1 || panels < threads) blocks = std::min(CeilDiv(tiles, grain), RoundUp(blocks, std::max<int64_t>(1, threads / (blocks > 1 ? 1 : panels))));
    groups = blocks < 8 * threads ? panels : 1;
    tallest = Piece(tiles, blocks, 0, grain).size();
    input_step = tallest * row_step + simd::FloatLanes(), product_step = tallest * width + simd::FloatLanes();
  }

  int64_t weights() const { return Product({panels, points, depth, width}); }
  int64_t floats_per_worker() const { return points * (input_step + product_step + width); }

  int64_t points, depth, row_step, width, panels, grain;
  int64_t blocks, groups, tallest, input_step, product_step;
};

class Winograd : public Core {
 public:
  Winograd(const Convolution& conv, simd::WinogradTile tile)
      : conv_(conv),
        tiling_(conv, tile),
        blocking_(conv, tiling_),
        input_rows_(Multiples(blocking_.tallest, blocking_.row_step)),
        product_rows_(Multiples(blocking_.tallest, blocking_.width)),
        format_("winograd" + ToString({tile.depth.outputs, tile.plane.outputs, tile.plane.taps}) + conv.FilterFormat()) {
    scratch_bytes = sizeof(float) * (blocking_.floats_per_worker() * conv.threads + (conv.filter.constant ? 0 : blocking_.weights()));
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, float* out) const override {
    if (RunTiles(call, epilogue, out)) return;
    // An Inf or a NaN spreads over its whole tile. The direct algorithm keeps it where it belongs.
    Convolution uncached = conv_;
    uncached.filter.constant = false;
    Candidates<Core> direct;
    OfferDirect(uncached, direct);
    Choose(direct)->Run(call, epilogue, out);
  }

 private:
  // Lays the filter out as [panel, point, depth, width].
  void TransformFilter(const Call& call, float* packed) const {
    constexpr int64_t kChannels = 8;
    const Convolution::Filter& filter = conv_.filter;
    const Blocking& b = blocking_;
    const int taps = tiling_.tile().taps();
    const int64_t channels = conv_.image.channels(), runs = CeilDiv(channels, kChannels), pieces = tiling_.pieces();
    const int64_t tap_step = kChannels * b.width;
    const Scratch<float> gathered(taps * tap_step, call.threads.count());
    call.threads.ForRanges(b.panels * pieces * runs, StreamCycles(b.points * tap_step), [&](Range range, int worker) {
      for (int64_t index = range.begin; index < range.end; ++index) {
        const int64_t channel = index % runs * kChannels, piece = index / runs % pieces, panel = index / runs / pieces;
        const int64_t count = std::min(kChannels, channels - channel), columns = std::min(b.width, conv_.out_channels - panel * b.width);
        const float* from = conv_.Weights(call) + channel * filter.in_step + panel * b.width * filter.out_step;
        const auto offsets = tiling_.TapOffsets(piece, filter.tap_steps);
        for (int tap = 0; tap < taps; ++tap) {
          float* to = gathered.get(worker) + tap * tap_step;
          if (!offsets[tap] || columns < b.width) std::fill_n(to, tap_step, 0.0f);
          if (offsets[tap]) simd::PackPanel(from + *offsets[tap], count, filter.in_step, columns, filter.out_step, to, b.width);
        }
        simd::WinogradFilter(tiling_.tile(), gathered.get(worker), tap_step, count * b.width,
                             packed + (panel * b.points * b.depth + piece * channels + channel) * b.width, b.depth * b.width);
      }
    });
  }

  // Returns whether every output was finite.
  bool RunTiles(const Call& call, const simd::Epilogue& epilogue, float* out) const {
    const Blocking& b = blocking_;
    const Derived weights(call, conv_.filter.constant, format_, {call.inputs[conv_.filter.input]}, b.weights(),
                          [&](float* packed) { TransformFilter(call, packed); });
    const Scratch<float> scratch(b.floats_per_worker(), call.threads.count());
    absl::FixedArray<int64_t> transformed(call.threads.count(), -1);
    std::atomic<bool> finite = true;
    call.threads.For(b.blocks * b.groups, [&](int64_t task, int worker) {
      const int64_t block = task / b.groups;
      const Range tiles = Piece(tiling_.tiles(), b.blocks, block, b.grain), panels = Piece(b.panels, b.groups, task % b.groups);
      float *inputs = scratch.get(worker), *products = inputs + b.points * b.input_step;
      if (transformed[worker] != block) {
        for (int64_t i = 0; i < tiles.size(); ++i) tiling_.TransformInput(call, tiles.begin + i, inputs + i * b.row_step, b.input_step);
        transformed[worker] = block;
      }
      for (int64_t panel = panels.begin; panel < panels.end && finite; ++panel) {
        const int64_t column = panel * b.width, columns = std::min(b.width, conv_.out_channels - column), start = 0;
        for (int64_t point = 0; point < b.points; ++point) {
          const float* weight = weights.get() + (panel * b.points + point) * b.depth * b.width;
          simd::Multiply({inputs + point * b.input_step, input_rows_.data(), &start, 1, b.depth, 1, weight, b.width,
                          products + point * b.product_step, product_rows_.data(), tiles.size(),
                          RoundUp(columns, simd::FloatLanes()), false, {}, weight + b.depth * b.width});
        }
        if (!Finish(tiles, products, columns, epilogue.At(column, column), out + column)) finite = false;
      }
    });
    return finite;
  }

  bool Finish(Range tiles, float* products, int64_t columns, const simd::Epilogue& epilogue, float* out) const {
    const Blocking& b = blocking_;
    float* outputs = products + b.points * b.product_step;
    int64_t positions[simd::kMostWinogradPoints], offsets[simd::kMostWinogradPoints];
    for (int64_t i = 0; i < tiles.size(); ++i) {
      if (!simd::WinogradOutput(tiling_.tile(), products + i * b.width, b.product_step, columns, outputs, b.width)) return false;
      const int count = tiling_.ListOutputs(tiles.begin + i, b.width, positions, offsets);
      simd::ApplyEpilogue(epilogue, outputs, positions, out, offsets, count, columns);
    }
    return true;
  }

  Convolution conv_;
  WinogradTiling tiling_;
  Blocking blocking_;
  std::vector<int64_t> input_rows_, product_rows_;
  std::string format_;
};

double Cycles(const Convolution& conv, simd::WinogradTile tile) {
  const WinogradTiling tiling(conv, tile);
  const Blocking b(conv, tiling);
  const double products = double(tiling.tiles()) * b.points;
  const double rereads = b.weights() * int64_t{sizeof(float)} > L2CacheBytes() / 2 ? (b.blocks - 1) / 2.0 : 0;
  const double repeats = std::min<double>(b.groups, CeilDiv(conv.threads, b.blocks));
  const double inputs = tiling.tiles() * tiling.pieces() * tiling.TransformCycles(conv.image.channels()) * repeats;
  const double outputs = tiling.tiles() * b.panels * tiling.TransformCycles(b.width);
  const double filter = conv.filter.constant ? 0 : StreamCycles(b.weights());
  return Overlapped(MultiplyCycles(products, b.depth, conv.out_channels), StreamCycles(b.weights() * (1 + rereads))) + inputs + outputs + filter;
}

}  // namespace

void OfferWinograd(const Convolution& conv, Candidates<Core>& candidates) {
  for (const auto& [name, tile] : kWinogradTiles) {
    if (!WinogradTiling::Applies(conv, tile)) continue;
    candidates.push_back({name, Cycles(conv, tile), [conv, tile = tile] { return std::make_unique<Winograd>(conv, tile); }});
  }
}

}  // namespace cpuopt
