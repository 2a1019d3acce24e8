#include "cc/operators/chain/segment.h"

#include <cmath>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "cc/operators/cost.h"
#include "cc/simd/normalize.h"
#include "cc/simd/reduce.h"

namespace cpuopt {
namespace {

// Enough of an output's rows for the tallest Winograd tile.
int64_t RowGrain(int64_t rows, int64_t parts) { return rows >= 8 * parts || rows % (4 * parts) == 0 ? 4 : 1; }

Tile TileAt(const Dims& shape, const Segment::Cut& cut, int64_t index) {
  return {Piece(shape[0], cut.image_parts, index / cut.row_parts),
          Piece(shape[1], cut.row_parts, index % cut.row_parts, RowGrain(shape[1], cut.row_parts))};
}

int64_t Size(const Operand& operand, const Tile& tile) {
  return Product(TileShape(operand.shape, operand.rank(), tile));
}

int64_t Bytes(const Operand& operand, const Tile& tile) {
  return Size(operand, tile) * InfoOf(operand.type).bytes;
}

double WriteCycles(const Operand& output, int threads) {
  const double floats = output.bytes() / sizeof(float);
  return 2 * TouchCycles(floats, floats / threads) + BarrierCycles(threads);
}

}  // namespace

Segment::Cut Segment::Whole(const Stage& stage, int threads) {
  return {.cycles = stage.cycles() + WriteCycles(stage.output(), threads)};
}

Segment::Cut Segment::Tiled(absl::Span<const Stage> stages, int threads) {
  Cut best{.cycles = INFINITY};
  bool rows = true;
  int64_t weight_bytes = 0;
  for (const Stage& stage : stages) {
    if (!stage.splits_images()) return best;
    rows &= stage.splits_rows(), weight_bytes += stage.weight_bytes();
  }
  const Operand& output = stages.back().output();
  const int64_t images = output.shape[0], cache = L2CacheBytes();
  // Returns whether its tiles fit the cache. If they do not, it is passed over unless it `may_spill`.
  auto consider = [&](Cut cut, bool may_spill) {
    const int64_t tiles = cut.image_parts * cut.row_parts;
    // A tile from the middle, which overlaps others on both sides, and as tall as any.
    Tile tile = TileAt(output.shape, cut, 0);
    if (cut.row_parts > 2) tile.rows = {tile.rows.end, std::min(2 * tile.rows.end, output.shape[1])};
    int64_t peak = 0;
    std::vector<Tile> made;
    for (size_t i = stages.size(); i--; tile = stages[i].Needs(tile)) {
      made.push_back(tile);
      peak =
          std::max(peak, Bytes(stages[i].output(), tile) + Bytes(stages[i].input(), stages[i].Needs(tile)));
    }
    const bool fits = peak <= cache * 3 / 4;
    if (!fits && !may_spill) return false;
    double each = peak + weight_bytes > cache * 3 / 4 ? StreamCycles(weight_bytes / sizeof(float)) / 2 : 0;
    for (size_t i = 0; i < stages.size(); ++i) {
      each += stages[i].PlanTile(made.rbegin()[i])[0].cycles + 1500;
      const double floats = Bytes(stages[i].output(), made.rbegin()[i]) / sizeof(float);
      if (!fits && i + 1 < stages.size()) each += 2 * TouchCycles(floats, floats);
    }
    const double turns =
        tiles < 8 * threads ? RoundUp(tiles, threads) : double(output.size()) / Size(output, made[0]);
    cut.cycles = each * turns + WriteCycles(output, threads) +
                 StreamCycles(weight_bytes / sizeof(float)) * (std::min<int64_t>(tiles, threads) - 1) / 2;
    // A residual that is the segment's own input is not fetched again.
    if (stages.back().sides_reading(stages[0].side(0))) {
      const double floats = stages[0].input().bytes() / sizeof(float);
      cut.cycles -= TouchCycles(floats, floats / threads) - TouchCycles(floats, floats / tiles);
    }
    if (cut.cycles < best.cycles) best = cut;
    return fits;
  };
  int tried = 0;
  for (int64_t wanted = threads; wanted <= images * (rows ? output.shape[1] : 1) && tried < 2;
       wanted = RoundUp(wanted * 3 / 2 + 1, threads))
    tried += consider({std::min(wanted, images), CeilDiv(wanted, images)}, false);
  if (!tried && images >= threads) consider({images, 1}, true);
  return best;
}

Segment::Segment(absl::Span<const Stage> stages, Cut cut, Partials::Kind partials)
    : stages_(stages),
      cut_(cut),
      partials_(cut.image_parts && output().type == DataType::kFloat32 ? partials : Partials::kNone) {
  const int64_t tiles = cut.image_parts * cut.row_parts;
  steps_.resize(tiles * stages.size());
  std::map<std::pair<size_t, std::array<int64_t, 4>>, const Plan*> planned;
  for (int64_t index = 0; index < tiles; ++index) {
    Tile tile = TileAt(output().shape, cut, index);
    for (size_t i = stages.size(); i--; tile = stages[i].Needs(tile)) {
      const Plan*& plan = planned[{i, stages[i].Key(tile)}];
      if (!plan) plan = plans_.emplace_back(Choose(stages[i].PlanTile(tile))).get();
      Require(
          plan->outputs[0].shape == TileShape(stages[i].output().shape, stages[i].output().rank(), tile) &&
              plan->outputs[0].type == stages[i].output().type,
          "A stage does not split as expected");
      steps_[index * stages.size() + i] = {tile, plan};
      if (i + 1 < stages.size()) between_ = std::max(between_, RoundUp(plan->outputs[0].size(), 1024) + 256);
    }
  }
  for (int64_t part = 0; partials_ && part < cut.row_parts; ++part) {
    const int64_t pixels =
        Size(output(), {{0, 1}, TileAt(output().shape, cut, part).rows}) / output().shape.back();
    first_piece_.push_back(partial_pixels_.size());
    for (int64_t pieces = CeilDiv(pixels, 256), i = 0; i < pieces; ++i)
      partial_pixels_.push_back(Piece(pixels, pieces, i).size());
  }
  first_piece_.push_back(partial_pixels_.size());
}

std::string Segment::algorithm() const {
  if (steps_.empty()) return stages_[0].whole().algorithm;
  std::vector<std::string> names;
  for (size_t i = 0; i < stages_.size(); ++i) names.push_back(steps_[i].plan->algorithm);
  return absl::StrCat("[", absl::StrJoin(names, " + "), " in ", cut_.image_parts * cut_.row_parts, " tiles]");
}

bool Segment::can_overwrite(int64_t input) const {
  const Stage& last = stages_.back();
  auto reuses = [&](const Plan& plan) {
    return absl::c_any_of(plan.reusable_inputs,
                          [&](int index) { return index && last.side(index) == input; });
  };
  int readers = 0;
  for (const Stage& stage : stages_) readers += stage.sides_reading(input);
  bool all = readers == 1 && (!steps_.empty() || reuses(last.whole()));
  for (size_t i = stages_.size() - 1; all && i < steps_.size(); i += stages_.size())
    all = reuses(*steps_[i].plan);
  return all;
}

int64_t Segment::partial_floats() const {
  return partials_ ? output().shape[0] * partial_pixels_.size() * output().shape.back() *
                         (partials_ == Partials::kMoments ? 3 : 1)
                   : 0;
}

void Segment::Run(const Call& call, const void* in, void* out, float* partials) const {
  if (steps_.empty()) return stages_[0].Run(stages_[0].whole(), call, nullptr, in, out);
  const Scratch<float> between(floats_per_worker(), call.threads.count());
  const Call within = call.OnOneThread(call.inputs);
  call.threads.For(cut_.image_parts * cut_.row_parts, [&](int64_t task, int worker) {
    const Step* steps = &steps_[task * stages_.size()];
    const Operand& input = stages_[0].input();
    const void* from =
        static_cast<const char*>(in) + TileOffset(input, input.rank(), stages_[0].Needs(steps[0].made));
    for (size_t i = 0; i < stages_.size(); ++i) {
      void* to = i + 1 < stages_.size()
                     ? static_cast<void*>(between.get(worker) + i % 2 * between_)
                     : static_cast<char*>(out) + TileOffset(output(), output().rank(), steps[i].made);
      stages_[i].Run(*steps[i].plan, within, &steps[i].made, from, to);
      from = to;
    }
    if (partials_)
      TakePartials(task, steps[stages_.size() - 1].made, static_cast<const float*>(from), partials);
  });
}

void Segment::TakePartials(int64_t task, const Tile& tile, const float* out, float* partials) const {
  const int64_t channels = output().shape.back(), part = task % cut_.row_parts;
  for (int64_t image = tile.images.begin; image < tile.images.end; ++image) {
    for (int64_t piece = first_piece_[part]; piece < first_piece_[part + 1];
         out += partial_pixels_[piece++] * channels) {
      const int64_t start = (image * partial_pixels_.size() + piece) * channels;
      if (partials_ == Partials::kMoments) {
        simd::ColumnMoments(out, partial_pixels_[piece], channels, partials + 3 * start);
      } else {
        simd::ReduceColumns(simd::Reduction::kSum, out, partial_pixels_[piece], channels, channels,
                            partials + start);
      }
    }
  }
}

}  // namespace cpuopt
