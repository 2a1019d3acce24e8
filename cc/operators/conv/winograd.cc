#include "cc/operators/conv/convolution.h"

#include <atomic>

#include "absl/base/call_once.h"
#include "absl/container/fixed_array.h"
#include "cc/operators/contraction.h"
#include "cc/operators/conv/winograd_repair.h"
#include "cc/operators/conv/winograd_tiling.h"
#include "cc/operators/cost.h"
#include "cc/simd/gemm.h"
#include "cc/simd/narrow.h"

namespace cpuopt {
namespace {

// How the tiles and the output channels are dealt out. A task takes a block of tiles and a group of panels.
struct Blocking {
  static constexpr int64_t kTallest = 48, kRun = 32;  // tiles, and input channels of the filter

  Blocking(const Convolution& conv, const WinogradTiling& tiling)
      : points(tiling.tile().points()),
        taps(tiling.tile().taps()),
        depth(tiling.depth()),
        row_step(RoundUp(depth, simd::FloatLanes()) + simd::FloatLanes()),
        width(PanelWidth(conv.out_channels)),
        panels(CeilDiv(conv.out_channels, width)),
        grain(simd::TileRows(width)),
        runs(tiling.pieces() * CeilDiv(conv.image.channels(), kRun)) {
    const int64_t tiles = tiling.tiles(), cache = L2CacheBytes() / sizeof(float), threads = conv.threads;
    transforms_late = tiles <= 2 * kTallest && weights() > 4 * cache * CeilDiv(tiles, kTallest) &&
                      points * kRun * width <= cache / 2;
    // A block's transformed inputs and products share the cache with the weights that stream through it.
    // The weights are read once per block, so the larger they are, the taller a block has to be.
    const int64_t fit = cache * 5 / 8 / (points * (row_step + width));
    const int64_t shortest = weights() > 4 * cache ? kTallest : weights() > cache / 4 ? 18 : 12;
    blocks = CeilDiv(tiles, std::max(grain, std::clamp(fit, shortest, kTallest) / grain * grain));
    const int64_t sharing = blocks > 1 ? threads : std::max<int64_t>(1, threads / panels);
    if (!transforms_late) blocks = std::min(CeilDiv(tiles, grain), RoundUp(blocks, sharing));
    groups = blocks < 8 * threads ? panels : 1;
    tallest = Piece(tiles, blocks, 0, grain).size();
    input_step = tallest * row_step + simd::FloatLanes(), product_step = tallest * width + simd::FloatLanes();
  }

  int64_t weights() const { return Product({panels, points, depth, width}); }
  int64_t run_floats() const { return kRun * width; }
  int64_t gathered_weights() const { return Product({panels, runs, taps, run_floats()}); }
  int64_t run_step() const { return run_floats() + simd::FloatLanes(); }
  int64_t floats_per_worker() const {
    return points * (input_step + product_step + width) +
           (transforms_late ? points * run_step() + taps * run_floats() : 0);
  }

  int64_t points, taps, depth, row_step, width, panels, grain, runs;
  int64_t blocks, groups, tallest, input_step, product_step;
  // With few tiles, fetching transformed weights takes longer than multiplying. Then the filter is kept as it
  // is, and each run of it is transformed into the cache just before its use.
  bool transforms_late;
};

class Winograd : public Core {
 public:
  Winograd(const Convolution& conv, simd::WinogradTile tile)
      : conv_(conv),
        tiling_(conv, tile),
        blocking_(conv, tiling_),
        input_rows_(Multiples(blocking_.tallest, blocking_.row_step)),
        product_rows_(Multiples(blocking_.tallest, blocking_.width)),
        format_(
            "winograd" +
            ToString({blocking_.transforms_late, tile.depth.outputs, tile.plane.outputs, tile.plane.taps}) +
            conv.FilterFormat()) {
    finishes_narrow = true;
    const bool temporary = !conv.filter.constant && !blocking_.transforms_late;
    scratch_bytes = sizeof(float) *
                    (blocking_.floats_per_worker() * conv.threads + (temporary ? blocking_.weights() : 0));
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    if (HasRoundWeights(call)) return Direct().Run(call, epilogue, out);
    // An Inf or a NaN must reach only the outputs whose windows hold it.
    if (!RunTiles(call, epilogue, out)) RunDirectly(conv_, call, epilogue, out);
  }

 private:
  // Such a filter counts, or takes differences. An ordinary one is told by its first weights.
  bool HasRoundWeights(const Call& call) const {
    for (int64_t piece = 0; piece < tiling_.pieces(); ++piece) {
      for (const std::optional<int64_t>& tap : tiling_.TapOffsets(piece)) {
        const int64_t count = conv_.image.channels() * conv_.out_channels;
        if (tap && !simd::AreRoundNumbers(conv_.Weights(call) + *tap, count)) return false;
      }
    }
    return true;
  }

  const Core& Direct() const {
    absl::call_once(planned_direct_, [&] {
      Candidates<Core> candidates;
      OfferDirect(conv_, candidates);
      direct_ = Choose(candidates);
    });
    return *direct_;
  }

  // The stretch of the depth that a run of the filter covers.
  Range DepthOf(int64_t run) const {
    const int64_t channels = conv_.image.channels(), per_piece = CeilDiv(channels, Blocking::kRun);
    const int64_t first = run % per_piece * Blocking::kRun, start = run / per_piece * channels;
    return {start + first, start + std::min(channels, first + Blocking::kRun)};
  }

  const float* RunStart(const Call& call, int64_t panel, int64_t run) const {
    return conv_.Weights(call) + DepthOf(run).begin % conv_.image.channels() * conv_.filter.in_step +
           panel * blocking_.width * conv_.filter.out_step;
  }

  simd::Upcoming TapOfRun(const Call& call, int64_t panel, int64_t run, int64_t tap) const {
    const Range depth = DepthOf(run);
    const std::optional<int64_t>& offset = tiling_.TapOffsets(depth.begin / conv_.image.channels())[tap];
    if (!offset || panel == blocking_.panels) return {};
    const float* start = RunStart(call, panel, run) + *offset;
    if (conv_.filter.out_step == 1) return {start, depth.size(), conv_.filter.in_step, blocking_.width};
    return {start, blocking_.width, conv_.filter.out_step, depth.size()};
  }

  // Copies a run as [tap, channel, width].
  void GatherRun(const Call& call, int64_t panel, int64_t run, float* to) const {
    const Blocking& b = blocking_;
    const Range depth = DepthOf(run);
    const int64_t channels = conv_.image.channels(),
                  columns = std::min(b.width, conv_.out_channels - panel * b.width);
    const Convolution::Filter& filter = conv_.filter;
    const float* from = RunStart(call, panel, run);
    for (const std::optional<int64_t>& offset : tiling_.TapOffsets(depth.begin / channels)) {
      if (!offset || columns < b.width) std::fill_n(to, b.run_floats(), 0.0f);
      if (offset)
        simd::PackPanel(from + *offset, depth.size(), filter.in_step, columns, filter.out_step, to, b.width);
      to += b.run_floats();
    }
  }

  // The gathered runs of each panel, or the transformed filter as [panel, point, depth, width].
  Derived PackFilter(const Call& call) const {
    const Blocking& b = blocking_;
    auto fill = [&](float* packed) {
      const Scratch<float> gathered(b.taps * b.run_floats(), call.threads.count());
      call.threads.ForRanges(
          b.panels * b.runs, StreamCycles(b.points * b.run_floats()), [&](Range range, int worker) {
            for (int64_t index = range.begin; index < range.end; ++index) {
              GatherRun(call, index / b.runs, index % b.runs,
                        b.transforms_late ? packed + index * b.taps * b.run_floats() : gathered.get(worker));
              if (b.transforms_late) continue;
              const Range depth = DepthOf(index % b.runs);
              simd::WinogradFilter(
                  tiling_.tile(), gathered.get(worker), b.run_floats(), depth.size() * b.width,
                  packed + (index / b.runs * b.points * b.depth + depth.begin) * b.width, b.depth * b.width);
            }
          });
    };
    return Derived(call, conv_.filter.constant, format_, {call.inputs[conv_.filter.input]},
                   b.transforms_late ? b.gathered_weights() : b.weights(), fill,
                   b.transforms_late ? Derived::kOnlyIfCached : Derived::kAlways);
  }

  void MultiplyPanel(const Call& call, const float* packed, int64_t panel, int64_t tiles, int64_t columns,
                     float* inputs, simd::Upcoming next_input, simd::Upcoming output) const {
    const Blocking& b = blocking_;
    float* products = inputs + b.points * b.input_step;
    simd::Gemm gemm{.a_rows = input_rows_.data(),
                    .segments = 1,
                    .a_step = 1,
                    .b_step = b.width,
                    .c_rows = product_rows_.data(),
                    .rows = tiles,
                    .columns = RoundUp(columns, simd::FloatLanes())};
    auto multiply = [&](int64_t point, Range depth, const float* weights, const float* next) {
      gemm.a = inputs + point * b.input_step, gemm.a_segments = &depth.begin, gemm.depth = depth.size();
      gemm.b = weights, gemm.next_b = next;
      gemm.c = products + point * b.product_step, gemm.accumulate = depth.begin > 0;
      simd::Multiply(gemm);
    };
    const bool inputs_stay = b.points * b.input_step * int64_t{sizeof(float)} <= L2CacheBytes() * 3 / 4;
    auto next_point = [&](int64_t point, Range depth) {
      return inputs_stay ? simd::Upcoming()
                         : simd::Upcoming(inputs + (point + 1) % b.points * b.input_step + depth.begin, tiles,
                                          b.row_step, depth.size());
    };
    for (int64_t point = 0; point < b.points && !b.transforms_late; ++point) {
      const float* weights = packed + (panel * b.points + point) * b.depth * b.width;
      gemm.upcoming[0] = inputs_stay ? next_input.Part(b.points, point) : next_point(point, {0, b.depth});
      gemm.upcoming[1] = output.Part(b.points, point);
      multiply(point, {0, b.depth}, weights, weights + b.depth * b.width);
    }
    float *transformed = products + b.points * (b.product_step + b.width),
          *gathered = transformed + b.points * b.run_step();
    for (int64_t run = 0; run < b.runs && b.transforms_late; ++run) {
      const int64_t floats = b.taps * b.run_floats(), next = run + 1, shares = b.points / b.taps;
      const float* taps = packed ? packed + (panel * b.runs + run) * floats : gathered;
      if (!packed) GatherRun(call, panel, run, gathered);
      const Range depth = DepthOf(run);
      simd::WinogradFilter(tiling_.tile(), taps, b.run_floats(), depth.size() * b.width, transformed,
                           b.run_step());
      simd::Upcoming tap;
      for (int64_t point = 0; point < b.points; ++point) {
        if (!packed && point % shares == 0) {
          tap = point / shares < b.taps ? TapOfRun(call, panel + next / b.runs, next % b.runs, point / shares)
                                        : simd::Upcoming();
        }
        gemm.upcoming[0] = next_point(point, depth), gemm.upcoming[1] = tap.Part(shares, point % shares);
        multiply(point, depth, transformed + point * b.run_step(),
                 packed ? taps + floats + point * floats / b.points : nullptr);
      }
    }
  }

  // Returns whether every output was finite.
  bool RunTiles(const Call& call, const simd::Epilogue& epilogue, Target out) const {
    const Blocking& b = blocking_;
    const Derived packed = PackFilter(call);
    const Scratch<float> scratch(b.floats_per_worker(), call.threads.count());
    absl::FixedArray<int64_t> transformed(call.threads.count(), -1);
    std::atomic<bool> finite = true;
    const bool streams =
        conv_.pixels() * conv_.out_channels * int64_t{sizeof(float)} > L2CacheBytes() * conv_.threads;
    call.threads.For(b.blocks * b.groups, [&](int64_t task, int worker) {
      const int64_t block = task / b.groups;
      const Range tiles = Piece(tiling_.tiles(), b.blocks, block, b.grain),
                  panels = Piece(b.panels, b.groups, task % b.groups);
      float* inputs = scratch.get(worker);
      if (transformed[worker] != block) {
        for (int64_t i = 0; i < tiles.size(); ++i)
          tiling_.TransformInput(call, tiles.begin + i, inputs + i * b.row_step, b.input_step);
        transformed[worker] = block;
      }
      const Range next = Piece(tiling_.tiles(), b.blocks, std::min(block + 1, b.blocks), b.grain);
      const simd::Upcoming next_input = streams ? tiling_.InputOf(call, next) : simd::Upcoming();
      const simd::Upcoming output = streams ? tiling_.OutputOf(out, tiles) : simd::Upcoming();
      for (int64_t panel = panels.begin; panel < panels.end && finite; ++panel) {
        const int64_t column = panel * b.width, columns = std::min(b.width, conv_.out_channels - column);
        MultiplyPanel(call, packed.get(), panel, tiles.size(), columns, inputs,
                      next_input.Part(b.panels, panel), output.Part(b.panels, panel));
        if (!Finish(call, tiles, inputs + b.points * b.input_step, {column, column + columns},
                    epilogue.At(column, column), out + column))
          finite = false;
      }
    });
    return finite;
  }

  bool Finish(const Call& call, Range tiles, float* products, Range columns, const simd::Epilogue& epilogue,
              Target out) const {
    const Blocking& b = blocking_;
    float* outputs = products + b.points * b.product_step;
    int64_t positions[simd::kMostWinogradOutputs], offsets[simd::kMostWinogradOutputs];
    WinogradRepair repair(conv_, tiling_, call, columns, epilogue, out);
    for (int64_t i = 0; i < tiles.size(); ++i) {
      simd::WinogradVerdict verdict;
      simd::WinogradOutput(tiling_.tile(), products + i * b.width, b.product_step, columns.size(), outputs,
                           b.width, verdict);
      if (!verdict.finite) return false;
      const int count = tiling_.ListOutputs(tiles.begin + i, b.width, positions, offsets);
      simd::FinishRows(epilogue, outputs, positions, out, offsets, count, columns.size());
      for (int j = 0; verdict.swamped_vectors && j < count; ++j) {
        const int position = positions[j] / b.width;
        if (verdict.swamped[position])
          repair.Add(tiles.begin + i, position, offsets[j], verdict.swamped[position]);
      }
    }
    repair.Flush();
    return true;
  }

  Convolution conv_;
  WinogradTiling tiling_;
  Blocking blocking_;
  std::vector<int64_t> input_rows_, product_rows_;
  std::string format_;
  mutable absl::once_flag planned_direct_;
  mutable std::unique_ptr<Core> direct_;
};

double Cycles(const Convolution& conv, simd::WinogradTile tile) {
  const WinogradTiling tiling(conv, tile);
  const Blocking b(conv, tiling);
  const double products = double(tiling.tiles()) * b.points;
  const double rereads = b.weights() * int64_t{sizeof(float)} > L2CacheBytes() / 2 ? (b.blocks - 1) / 2.0 : 0;
  const double repeats = std::min<double>(b.groups, CeilDiv(conv.threads, b.blocks));
  const double inputs =
      tiling.tiles() * tiling.pieces() * tiling.TransformCycles(conv.image.channels()) * repeats;
  const double outputs = tiling.tiles() * b.panels * tiling.TransformCycles(b.width);
  const double multiplying = MultiplyCycles(products, b.depth, conv.out_channels);
  if (b.transforms_late) {
    return Overlapped(1.1 * multiplying + 3 * b.blocks * Vectors(b.weights()),
                      WeightCycles(b.gathered_weights())) +
           inputs + outputs;
  }
  const double filter = conv.filter.constant ? 0 : StreamCycles(b.weights());
  return Overlapped(multiplying, WeightCycles(b.weights()) + StreamCycles(b.weights() * rereads)) + inputs +
         outputs + filter;
}

}  // namespace

void OfferWinograd(const Convolution& conv, Candidates<Core>& candidates) {
  for (const auto& [name, tile] : kWinogradTiles) {
    if (!WinogradTiling::Applies(conv, tile)) continue;
    candidates.push_back(
        {name, Cycles(conv, tile), [conv, tile = tile] { return std::make_unique<Winograd>(conv, tile); }});
  }
}

}  // namespace cpuopt
