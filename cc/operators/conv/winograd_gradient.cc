#include "cc/operators/conv/convolution.h"

#include <cstring>
#include <numeric>

#include "cc/operators/contraction.h"
#include "cc/operators/conv/winograd_tiling.h"
#include "cc/operators/cost.h"
#include "cc/operators/reduce.h"
#include "cc/simd/gemm.h"

namespace cpuopt {
namespace {

// Sparse inputs leave many sums that are zero, and so swamped. That does no harm at the scale of the others.
struct Soundness {
  void Add(const simd::WinogradVerdict& verdict, int vectors) {
    finite &= verdict.finite;
    for (int vector = 0; vector < vectors; ++vector) {
      if (verdict.swamped_vectors >> vector & 1) {
        swamping_scale = std::max<double>(swamping_scale, verdict.scales[vector]);
      } else if (verdict.scales[vector] > 0) {
        other_scales += verdict.scales[vector];
        ++others;
      }
    }
  }

  Soundness operator+(const Soundness& more) const {
    return {finite && more.finite, std::max(swamping_scale, more.swamping_scale),
            other_scales + more.other_scales, others + more.others};
  }

  bool holds() const {
    return finite && swamping_scale * std::max<int64_t>(others, 1) <= simd::kWinogradRange * other_scales;
  }

  bool finite = true;
  double swamping_scale = 0, other_scales = 0;
  int64_t others = 0;
};

// At each point, the filter's gradient is the transformed inputs times the transformed output gradients,
// summed over the tiles. Both are transformed for as many tiles at a time as the caches hold: a round.
//
// If the sums fit one core's cache, each thread has its own for a share of the tiles. If one round takes all
// the tiles, each block of sums is transformed as soon as it is made. Otherwise threads share each round.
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
        channels_(Multiples(depth_, 1)),
        sum_rows_(Multiples(depth_, width_)),
        zeros_(conv.out_channels) {
    const int64_t cache = L2CacheBytes() / sizeof(float), per_tile = points_ * (row_step_ + panels_ * width_);
    const bool own_sums =
        points_ * depth_ * panels_ * width_ <= cache * 5 / 8 && tiling_.tiles() >= 64 * conv.threads;
    shares_ = own_sums ? conv.threads : 1;
    const int64_t most = own_sums ? std::clamp<int64_t>(cache / 2 / per_tile, 32, 128)
                                  : std::clamp<int64_t>(2 * conv.threads * cache / per_tile, 128, 512);
    rounds_ = CeilDiv(tiling_.tiles(), most * shares_);
    const int64_t tallest = CeilDiv(tiling_.tiles(), rounds_ * shares_);
    input_step_ = tallest * row_step_ + simd::FloatLanes(),
    gradient_step_ = tallest * width_ + simd::FloatLanes();
    block_rows_ = at_once() ? std::min<int64_t>(depth_, 48) : depth_;
    sum_step_ = block_rows_ * width_ + simd::FloatLanes();
    scratch_bytes = sizeof(float) *
                    (shares_ * transformed_floats() + (at_once() ? conv.threads : shares_) * sum_floats());
  }

  double Cycles() const {
    const double transforms = tiling_.pieces() * tiling_.TransformCycles(conv_.image.channels()) +
                              panels_ * tiling_.TransformCycles(width_);
    return 1.5 * tiling_.tiles() * transforms +
           points_ * MultiplyCycles(depth_, tiling_.tiles(), conv_.out_channels) +
           StreamCycles((shares_ > 1 ? shares_ : rounds_ + 1) * points_ * panels_ * depth_ * width_);
  }

  void Run(const Call& call) const override {
    const bool counts = simd::AreRoundNumbers(Gradient(call), conv_.pixels() * conv_.out_channels) &&
                        simd::AreRoundNumbers(conv_.image.Part(call), cpuopt::Product(conv_.image.shape));
    if (!counts && (at_once() ? RunAtOnce(call) : RunInRounds(call))) return;
    // An Inf, a NaN or a huge value must reach only the taps that multiply it.
    Candidates<Plan> direct;
    OfferDirectGradient(conv_, direct);
    Choose(direct)->Run(call);
  }

 private:
  Source Gradient(const Call& call) const { return {call.inputs[kGradient], conv_.gradient_type}; }
  bool at_once() const { return rounds_ * shares_ == 1; }
  int64_t Columns(int64_t panel) const { return std::min(width_, conv_.out_channels - panel * width_); }
  // The inputs as [point, tile, depth], and then the gradients as [panel, point, tile, width].
  int64_t transformed_floats() const { return points_ * (input_step_ + panels_ * gradient_step_); }
  int64_t GradientsAt(int64_t panel, int64_t point) const {
    return points_ * input_step_ + (panel * points_ + point) * gradient_step_;
  }
  // As [panel, point, row, width].
  int64_t sum_floats() const { return (at_once() ? 1 : panels_) * points_ * sum_step_; }

  // These return whether the filter is sound: all finite, and nowhere swamped by much more than its usual
  // scale.
  bool RunAtOnce(const Call& call) const {
    const Scratch<float> transformed(transformed_floats()), sums(sum_floats(), call.threads.count());
    Transform(call, call.threads, {0, tiling_.tiles()}, transformed.get());
    return WriteFilter(call, [&](int64_t panel, Range rows, int worker) {
      for (int64_t point = 0; point < points_; ++point) {
        simd::Gemm gemm = Product(transformed.get(), tiling_.tiles(), panel, point, rows);
        gemm.c = sums.get(worker) + point * sum_step_;
        gemm.next_b = gemm.b + gradient_step_;
        gemm.upcoming[0] = {gemm.a + input_step_, tiling_.tiles(), row_step_, rows.size()};
        simd::Multiply(gemm);
      }
      return sums.get(worker);
    });
  }

  bool RunInRounds(const Call& call) const {
    const Scratch<float> transformed(transformed_floats(), shares_), sums(shares_ * sum_floats()),
        total(shares_ > 1 ? sum_floats() : 0);
    const Threads alone;
    call.threads.For(shares_, [&](int64_t share, int) {
      for (int64_t round = 0; round < rounds_; ++round) {
        AddRound(call, shares_ > 1 ? alone : call.threads, share * rounds_ + round, transformed.get(share),
                 sums.get() + share * sum_floats());
      }
    });
    if (shares_ > 1)
      ReduceMiddle(call.threads, simd::Reduction::kSum, sums.get(), 1, shares_, sum_floats(), total.get());
    return WriteFilter(call, [&](int64_t panel, Range rows, int) {
      return (shares_ > 1 ? total : sums).get() + panel * points_ * sum_step_ + rows.begin * width_;
    });
  }

  void AddRound(const Call& call, const Threads& threads, int64_t round, float* transformed,
                float* sums) const {
    const int64_t count = rounds_ * shares_, products = points_ * panels_;
    const Range tiles = Piece(tiling_.tiles(), count, round), next = Piece(tiling_.tiles(), count, round + 1);
    Transform(call, threads, tiles, transformed);
    const simd::Upcoming next_input = tiling_.InputOf(call, next),
                         next_gradient = tiling_.OutputOf(Gradient(call), next);
    threads.ForRanges(products, MultiplyCycles(depth_, tiles.size(), width_), [&](Range some, int) {
      for (int64_t index = some.begin; index < some.end; ++index) {
        const int64_t point = index / panels_, panel = index % panels_;
        simd::Gemm gemm = Product(transformed, tiles.size(), panel, point, {0, depth_});
        gemm.c = sums + (panel * points_ + point) * sum_step_;
        gemm.accumulate = round % rounds_ > 0;
        const int64_t next_panel = (panel + 1) % panels_, next_point = point + (next_panel == 0);
        if (shares_ > 1) {
          gemm.upcoming[0] = next_input.Part(products, index),
          gemm.upcoming[1] = next_gradient.Part(products, index);
        } else {
          gemm.next_b = transformed + GradientsAt(next_panel, next_point);
          gemm.upcoming[0] = simd::Upcoming(gemm.a + input_step_, 1, 0, input_step_).Part(panels_, panel);
          gemm.upcoming[1] = {sums + (next_panel * points_ + next_point) * sum_step_, 1, 0, sum_step_};
        }
        simd::Multiply(gemm);
      }
    });
  }

  simd::Gemm Product(const float* transformed, int64_t tiles, int64_t panel, int64_t point,
                     Range rows) const {
    return {.a = transformed + point * input_step_ + rows.begin,
            .a_rows = channels_.data(),
            .a_segments = channels_.data(),
            .segments = 1,
            .depth = tiles,
            .a_step = row_step_,
            .b = transformed + GradientsAt(panel, point),
            .b_step = width_,
            .c_rows = sum_rows_.data(),
            .rows = rows.size(),
            .columns = RoundUp(Columns(panel), simd::FloatLanes())};
  }

  void Transform(const Call& call, const Threads& threads, Range tiles, float* transformed) const {
    threads.ForRanges(
        tiles.size(), tiling_.TransformCycles(depth_ + conv_.out_channels), [&](Range some, int) {
          int64_t positions[simd::kMostWinogradPoints], offsets[simd::kMostWinogradPoints];
          const void* pixels[simd::kMostWinogradPoints];
          for (int64_t i = some.begin; i < some.end; ++i) {
            tiling_.TransformInput(call, tiles.begin + i, transformed + i * row_step_, input_step_);
            const int count = tiling_.ListOutputs(tiles.begin + i, 1, positions, offsets);
            std::fill_n(pixels, tiling_.tile().outputs(), zeros_.data());
            for (int64_t panel = 0; panel < panels_; ++panel) {
              for (int j = 0; j < count; ++j)
                pixels[positions[j]] = (Gradient(call) + (offsets[j] + panel * width_)).data;
              simd::WinogradOutputGradient(tiling_.tile(), pixels, conv_.gradient_type, Columns(panel),
                                           transformed + GradientsAt(panel, 0) + i * width_, gradient_step_);
            }
          }
        });
  }

  // `sums_of` gives those of the first point, for a block of rows of a panel.
  bool WriteFilter(const Call& call,
                   absl::FunctionRef<float*(int64_t panel, Range rows, int worker)> sums_of) const {
    const int taps = tiling_.tile().taps();
    const int64_t channels = conv_.image.channels(), height = at_once() ? block_rows_ : 16,
                  blocks = CeilDiv(depth_, height);
    const Scratch<float> filter(taps * width_, call.threads.count());
    std::vector<Soundness> found(panels_ * blocks);
    call.threads.For(panels_ * blocks, [&](int64_t task, int worker) {
      const int64_t panel = task / blocks, first = task % blocks * height,
                    end = std::min(depth_, first + height);
      float* sums = sums_of(panel, {first, end}, worker);
      const int vectors = Vectors(Columns(panel));
      Soundness soundness;
      for (int64_t row = first; row < end; ++row, sums += width_) {
        simd::WinogradVerdict verdict;
        simd::WinogradFilterGradient(tiling_.tile(), sums, sum_step_, Columns(panel), filter.get(worker),
                                     width_, verdict);
        soundness.Add(verdict, vectors);
        float* out = call.Out() + row % channels * conv_.filter.in_step + panel * width_;
        for (int tap = 0; tap < taps; ++tap) {
          const std::optional<int64_t>& offset = tiling_.TapOffsets(row / channels)[tap];
          if (!offset) continue;
          simd::Upcoming(out + *offset + 4 * conv_.filter.in_step, 1, 0, width_).Fetch(width_);
          std::memcpy(out + *offset, filter.get(worker) + tap * width_, Columns(panel) * sizeof(float));
        }
      }
      found[task] = soundness;
    });
    return std::accumulate(found.begin(), found.end(), Soundness()).holds();
  }

  Convolution conv_;
  WinogradTiling tiling_;
  int64_t points_, depth_, row_step_, width_, panels_;
  int64_t shares_, rounds_, block_rows_, input_step_, gradient_step_, sum_step_;
  std::vector<int64_t> channels_, sum_rows_;
  std::vector<float> zeros_;
};

}  // namespace

void OfferWinogradGradient(const Convolution& conv, Candidates<Plan>& candidates) {
  for (const auto& [name, tile] : kWinogradTiles) {
    if (!WinogradTiling::Applies(conv, tile)) continue;
    const WinogradGradient plan(conv, tile);
    candidates.push_back({name,
                          plan.Cycles(),
                          [plan] { return std::make_unique<WinogradGradient>(plan); },
                          {FilterGradient::kGradient}});
  }
}

}  // namespace cpuopt
