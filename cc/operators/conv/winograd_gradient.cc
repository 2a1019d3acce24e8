#include "cc/operators/conv/convolution.h"

#include <atomic>
#include <cstring>

#include "cc/operators/contraction.h"
#include "cc/operators/conv/winograd_tiling.h"
#include "cc/operators/cost.h"
#include "cc/simd/gemm.h"

namespace cpuopt {
namespace {

// At each point, the filter's gradient is the transformed inputs times the transformed output gradients,
// summed over the tiles. Both are transformed for as many tiles at a time as the caches hold.
class WinogradGradient : public FilterGradient {
 public:
  WinogradGradient(const Convolution& conv, simd::WinogradTile tile)
      : conv_(conv),
        tiling_(conv, tile),
        points_(tile.points()),
        depth_(tiling_.depth()),
        row_step_(RoundUp(depth_, simd::FloatLanes()) + simd::FloatLanes()),
        width_(PanelWidth(conv.out_channels)),
        panels_(CeilDiv(conv.out_channels, width_)),
        rounds_(CeilDiv(
            tiling_.tiles(),
            std::clamp<int64_t>(
                conv.threads * L2CacheBytes() / (points_ * (row_step_ + panels_ * width_) * 2), 128, 512))),
        tallest_(CeilDiv(tiling_.tiles(), rounds_)),
        input_step_(tallest_ * row_step_ + simd::FloatLanes()),
        gradient_step_(tallest_ * width_ + simd::FloatLanes()),
        sum_step_(depth_ * width_ + simd::FloatLanes()),
        channels_(Multiples(depth_, 1)),
        sum_rows_(Multiples(depth_, width_)),
        zeros_(conv.out_channels) {
    scratch_bytes = sizeof(float) * points_ * (input_step_ + panels_ * (gradient_step_ + sum_step_));
  }

  double Cycles() const {
    const double transforms = tiling_.pieces() * tiling_.TransformCycles(conv_.image.channels()) +
                              panels_ * tiling_.TransformCycles(width_);
    return 1.5 * tiling_.tiles() * transforms +
           points_ * MultiplyCycles(depth_, tiling_.tiles(), conv_.out_channels) +
           StreamCycles((rounds_ + 1) * points_ * panels_ * sum_step_);
  }

  void Run(const Call& call) const override {
    const Scratch<float> inputs(points_ * input_step_), gradients(panels_ * points_ * gradient_step_),
        sums(panels_ * points_ * sum_step_);
    for (int64_t round = 0; round < rounds_; ++round) {
      const Range tiles = Piece(tiling_.tiles(), rounds_, round);
      call.threads.ForRanges(
          tiles.size(), tiling_.TransformCycles(depth_ + conv_.out_channels), [&](Range some, int) {
            for (int64_t i = some.begin; i < some.end; ++i) {
              tiling_.TransformInput(call, tiles.begin + i, inputs.get() + i * row_step_, input_step_);
              TransformGradient(call, tiles.begin + i, gradients.get() + i * width_);
            }
          });
      call.threads.ForRanges(
          points_ * panels_, MultiplyCycles(depth_, tiles.size(), width_), [&](Range some, int) {
            for (int64_t index = some.begin; index < some.end; ++index) {
              const int64_t point = index / panels_, panel = index % panels_, slot = panel * points_ + point;
              const float* b = gradients.get() + slot * gradient_step_;
              const float* next = panel + 1 < panels_ ? b + points_ * gradient_step_
                                                      : gradients.get() + (point + 1) * gradient_step_;
              simd::Multiply({inputs.get() + point * input_step_,
                              channels_.data(),
                              channels_.data(),
                              1,
                              tiles.size(),
                              row_step_,
                              b,
                              width_,
                              sums.get() + slot * sum_step_,
                              sum_rows_.data(),
                              depth_,
                              RoundUp(Columns(panel), simd::FloatLanes()),
                              round > 0,
                              {},
                              next});
            }
          });
    }
    if (WriteFilter(call, sums.get())) return;
    // An Inf or a NaN must reach only the taps that multiply it.
    Candidates<Plan> direct;
    OfferDirectGradient(conv_, direct);
    Choose(direct)->Run(call);
  }

 private:
  int64_t Columns(int64_t panel) const { return std::min(width_, conv_.out_channels - panel * width_); }

  void TransformGradient(const Call& call, int64_t tile, float* points) const {
    int64_t positions[simd::kMostWinogradPoints], offsets[simd::kMostWinogradPoints];
    const float* pixels[simd::kMostWinogradPoints];
    const int count = tiling_.ListOutputs(tile, 1, positions, offsets);
    std::fill_n(pixels, tiling_.tile().outputs(), zeros_.data());
    for (int64_t panel = 0; panel < panels_; ++panel) {
      for (int i = 0; i < count; ++i) pixels[positions[i]] = call.In(kGradient) + offsets[i] + panel * width_;
      simd::WinogradOutputGradient(tiling_.tile(), pixels, Columns(panel),
                                   points + panel * points_ * gradient_step_, gradient_step_);
    }
  }

  // Returns whether it is all finite.
  bool WriteFilter(const Call& call, float* sums) const {
    const int taps = tiling_.tile().taps();
    const int64_t channels = conv_.image.channels();
    const Scratch<float> transformed(taps * width_, call.threads.count());
    std::atomic<bool> finite = true;
    for (int64_t piece = 0; piece < tiling_.pieces(); ++piece) {
      const std::vector<std::optional<int64_t>> offsets = tiling_.TapOffsets(piece, conv_.filter.tap_steps);
      call.threads.ForRanges(panels_ * channels, StreamCycles(points_ * width_), [&](Range some, int worker) {
        for (int64_t index = some.begin; index < some.end; ++index) {
          const int64_t panel = index / channels, channel = index % channels;
          float* points = sums + panel * points_ * sum_step_ + (piece * channels + channel) * width_;
          if (!simd::WinogradFilterGradient(tiling_.tile(), points, sum_step_, Columns(panel),
                                            transformed.get(worker), width_))
            finite = false;
          for (int tap = 0; tap < taps; ++tap) {
            if (!offsets[tap]) continue;
            std::memcpy(call.Out() + *offsets[tap] + channel * conv_.filter.in_step + panel * width_,
                        transformed.get(worker) + tap * width_, Columns(panel) * sizeof(float));
          }
        }
      });
    }
    return finite;
  }

  Convolution conv_;
  WinogradTiling tiling_;
  int64_t points_, depth_, row_step_, width_, panels_, rounds_, tallest_, input_step_, gradient_step_,
      sum_step_;
  std::vector<int64_t> channels_, sum_rows_;
  std::vector<float> zeros_;
};

}  // namespace

void OfferWinogradGradient(const Convolution& conv, Candidates<Plan>& candidates) {
  for (const auto& [name, tile] : kWinogradTiles) {
    if (!WinogradTiling::Applies(conv, tile)) continue;
    const WinogradGradient plan(conv, tile);
    candidates.push_back({name, plan.Cycles(), [plan] { return std::make_unique<WinogradGradient>(plan); }});
  }
}

}  // namespace cpuopt
