#include "cc/operators/registry.h"

#include <cmath>

#include "absl/algorithm/container.h"
#include "cc/operators/chain/segment.h"
#include "cc/operators/contraction.h"
#include "cc/operators/cost.h"
#include "cc/operators/route.h"

namespace cpuopt {
namespace {

using Stages = std::shared_ptr<const std::vector<Stage>>;

// Those of a stage that rounds its input to fixed levels, which its producer then may as well store.
std::optional<simd::Quantization> InputLevels(const Attributes& stage, const Problem& chain) {
  if (stage.String("op") != "CpuoptFusedConv" || stage.Int("parts") > 1 || !stage.Ints("repeats").empty())
    return {};
  const Precision precision = Precision::Of(stage);
  const size_t filter = stage.Ints("inputs")[1];
  if (precision.kind != Precision::kInt8 || !precision.quantization.step || filter >= chain.inputs.size())
    return {};
  const Operand& weights = chain.inputs[filter];
  if (weights.rank() < 3 || !weights.size() || weights.size() / weights.shape.back() > simd::kDeepestInt8)
    return {};
  return precision.quantization;
}

Stages StagesOf(const Problem& problem, bool with_bytes) {
  const std::vector<Attributes>& all = problem.attributes.Nested("steps");
  const size_t results = problem.attributes.Strings("Tout").size();
  Require(results <= std::min<size_t>(2, all.size()), "Each result needs a stage");
  auto stages = std::make_shared<std::vector<Stage>>();
  stages->reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Operand& input = i ? stages->back().output() : problem.inputs[0];
    const auto levels =
        with_bytes && i + results < all.size() ? InputLevels(all[i + 1], problem) : std::nullopt;
    stages->emplace_back(all[i], input, problem, levels ? &*levels : nullptr);
    // A convolution in groups takes no bytes.
    const Operand& output = stages->back().output();
    if (output.type == DataType::kUint8 &&
        (all[i + 1].Int("depthwise") || output.shape.empty() ||
         problem.inputs[all[i + 1].Ints("inputs")[1]].shape.rbegin()[1] != output.shape.back()))
      stages->back() = Stage(all[i], input, problem, nullptr);
  }
  return stages;
}

bool HasBytes(const std::vector<Stage>& stages) {
  return absl::c_any_of(stages, [](const Stage& stage) { return stage.output().type == DataType::kUint8; });
}

using Segments = Route<Segment::Cut>;

// No segment has more than `longest` stages in tiles.
Segments FindSegments(const std::vector<Stage>& stages, size_t longest, int results, int threads) {
  return Segments::Cheapest(stages.size(), [&](size_t end, auto consider) {
    const Segment::Cut whole = Segment::Whole(stages[end - 1], threads);
    consider(end - 1, whole, whole.cycles);
    if (results == 2 && end == stages.size()) return;  // the last stage's input is a result
    const bool takes_partials = end < stages.size() && stages[end].whole().takes_partials;
    const double spared = takes_partials ? StreamCycles(stages[end].input().size()) / 2 : 0;
    for (size_t count = takes_partials ? 1 : 2; count <= std::min(end, longest); ++count) {
      const Segment::Cut cut = Segment::Tiled(absl::MakeSpan(stages).subspan(end - count, count), threads);
      consider(end - count, cut, cut.cycles - spared);
    }
  });
}

// Producers and their only consumers as one op. Its results are the outputs of its last one or two stages.
class Chain : public Plan {
 public:
  Chain(Stages stages, const Segments& route, int results, int threads) : stages_(std::move(stages)) {
    for (size_t i = 0; i < route.legs.size(); ++i) {
      const auto& [steps, cut] = route.legs[i];
      const size_t begin = steps.begin, end = steps.end;
      const Partials::Kind partials =
          end < stages_->size() ? (*stages_)[end].whole().takes_partials : Partials::kNone;
      const Segment& segment =
          segments_.emplace_back(absl::MakeSpan(*stages_).subspan(begin, end - begin), cut, partials);
      absl::StrAppend(&algorithm, i ? " > " : "", segment.algorithm());
      if (i + results >= route.legs.size())
        outputs.push_back({segment.output().shape, segment.output().type});
      scratch_bytes = std::max<int64_t>(
          scratch_bytes,
          sizeof(float) * (segment.floats_per_worker() * threads + 2 * segment.output().size()));
      table_bytes +=
          (segment.plans() + end - begin) * 4096 + cut.image_parts * cut.row_parts * (end - begin) * 40;
    }
    // A residual block may add to its own input, once the first stage has read it.
    const bool read_before = segments_.size() > 1 || segments_[0].in_whole_images();
    if (results == 1 && read_before && stages_->size() > 1 && !InPlace(segments_.size() - 1) &&
        !HasBytes(*stages_) && segments_.back().can_overwrite(0))
      reusable_inputs = {0};
  }

  void Run(const Call& call) const override {
    const void* in = call.inputs[0];
    void* out = nullptr;
    Scratch<float> input, taken;
    for (size_t i = 0; i < segments_.size(); ++i) {
      const Segment& segment = segments_[i];
      Scratch<float> output, taking(segment.partial_floats());
      if (!InPlace(i)) {
        size_t last = i;
        while (InPlace(last + 1)) ++last;
        const int result = int(last + outputs.size()) - int(segments_.size());
        if (result < 0) output = Scratch<float>(CeilDiv(segment.output().bytes(), sizeof(float)));
        out = result < 0 ? output.get() : call.outputs[result];
      }
      const Partials partials{taken.get(), i ? segments_[i - 1].partial_pixels() : DimSpan()};
      segment.Run(call.Nested(call.inputs, {}, taken.get() ? &partials : nullptr), in, out, taking.get());
      if (!InPlace(i)) input = std::move(output);
      in = out, taken = std::move(taking);
    }
  }

 private:
  // Whether a segment writes over its input, which must be neither the chain's nor one of its results.
  bool InPlace(size_t i) const {
    return i > 0 && i + outputs.size() <= segments_.size() && segments_[i].can_run_in_place();
  }

  Stages stages_;
  std::vector<Segment> segments_;
};

Candidates<Plan> Routes(const Problem& problem, const Stages& stages) {
  constexpr size_t kLongestSegment = 4;
  const int results = problem.attributes.Strings("Tout").size(), threads = problem.threads;
  return RouteCandidates(
      "tiled",
      [&](bool joins) { return FindSegments(*stages, joins ? kLongestSegment : 0, results, threads); },
      [=](const Segments& route) { return std::make_unique<Chain>(stages, route, results, threads); });
}

// No byte stands for a NaN or an infinity, so a call that meets one is repeated without bytes.
class ChainWithBytes : public Plan {
 public:
  ChainWithBytes(const Problem& problem, std::unique_ptr<Plan> chain)
      : attributes_(problem.attributes),
        problem_{attributes_, problem.inputs, problem.threads},
        chain_(std::move(chain)) {
    static_cast<Planned&>(*this) = *chain_;
    outputs = chain_->outputs;
  }

  void Run(const Call& call) const override {
    std::atomic<bool> not_finite = false;
    Call watched = call;
    watched.not_finite = &not_finite;
    chain_->Run(watched);
    if (not_finite) Choose(Routes(problem_, StagesOf(problem_, false)))->Run(call);
  }

 private:
  Attributes attributes_;
  Problem problem_;
  std::unique_ptr<Plan> chain_;
};

}  // namespace

Candidates<Plan> PlanChain(const Problem& problem) {
  const Stages stages = StagesOf(problem, true);
  Candidates<Plan> candidates = Routes(problem, stages);
  for (Candidate<Plan>& candidate : candidates) {
    if (HasBytes(*stages))
      candidate.make = [problem, make = candidate.make] {
        return std::make_unique<ChainWithBytes>(problem, make());
      };
  }
  return TakingAnyTypes(problem, std::move(candidates));
}

}  // namespace cpuopt
