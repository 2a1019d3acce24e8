#include "cc/operators/registry.h"

#include <cmath>

#include "cc/operators/chain/segment.h"
#include "cc/operators/cost.h"

namespace cpuopt {
namespace {

using Stages = std::shared_ptr<const std::vector<Stage>>;

Stages StagesOf(const Problem& problem) {
  const std::vector<Attributes>& all = problem.attributes.Nested("stages");
  const Dims& counts = problem.attributes.Ints("stage_inputs");
  const int64_t results = problem.attributes.Int("results");
  Require(all.size() == counts.size() && results <= std::min<int64_t>(2, all.size()),
          "Each stage needs its count of inputs, and each result a stage");
  auto stages = std::make_shared<std::vector<Stage>>();
  stages->reserve(all.size());
  for (size_t i = 0, first = 1; i < all.size(); first += counts[i++]) {
    Require(counts[i] >= 0 && size_t(counts[i]) <= problem.inputs.size() - first,
            "The stages take more inputs than were given");
    stages->emplace_back(all[i], i ? stages->back().output() : problem.inputs[0],
                         absl::MakeSpan(problem.inputs).subspan(first, counts[i]), first, problem.threads);
  }
  return stages;
}

// The stages in segments: each entry is where one starts, and how it is cut.
struct Route {
  std::vector<std::pair<size_t, Segment::Cut>> segments;
  double cycles = 0;
};

// The cheapest route on which no segment has more than `longest` stages in tiles.
Route FindRoute(const std::vector<Stage>& stages, size_t longest, int results, int threads) {
  std::vector<Route> best(stages.size() + 1);
  for (size_t end = 1; end <= stages.size(); ++end) {
    auto consider = [&](size_t begin, Segment::Cut cut) {
      if (!best[end].segments.empty() && !(best[begin].cycles + cut.cycles < best[end].cycles)) return;
      best[end] = best[begin];
      best[end].segments.push_back({begin, cut}), best[end].cycles += cut.cycles;
    };
    consider(end - 1, Segment::Whole(stages[end - 1], threads));
    const bool takes_partials = end < stages.size() && stages[end].whole().takes_partials;
    for (size_t count = takes_partials ? 1 : 2; count <= std::min(end, longest); ++count) {
      if (results == 2 && end == stages.size()) break;  // the last stage's input is a result
      Segment::Cut cut = Segment::Tiled(absl::MakeSpan(stages).subspan(end - count, count), threads);
      if (takes_partials) cut.cycles -= StreamCycles(stages[end].input().size()) / 2;
      consider(end - count, cut);
    }
  }
  return best.back();
}

// Producers and their only consumers as one op. Its results are the outputs of its last one or two stages.
class Chain : public Plan {
 public:
  Chain(Stages stages, const Route& route, int results, int threads) : stages_(std::move(stages)) {
    for (size_t i = 0; i < route.segments.size(); ++i) {
      const auto& [begin, cut] = route.segments[i];
      const size_t end = i + 1 < route.segments.size() ? route.segments[i + 1].first : stages_->size();
      const Partials::Kind partials =
          end < stages_->size() ? (*stages_)[end].whole().takes_partials : Partials::kNone;
      const Segment& segment =
          segments_.emplace_back(absl::MakeSpan(*stages_).subspan(begin, end - begin), cut, partials);
      absl::StrAppend(&algorithm, i ? " > " : "", segment.algorithm());
      if (i + results >= route.segments.size()) outputs.push_back({segment.output().shape});
      scratch_bytes = std::max<int64_t>(
          scratch_bytes,
          sizeof(float) * (segment.floats_per_worker() * threads + 2 * segment.output().size()));
      table_bytes +=
          (segment.plans() + end - begin) * 4096 + cut.image_parts * cut.row_parts * (end - begin) * 40;
    }
  }

  void Run(const Call& call) const override {
    const float* in = call.In(0);
    float* out = nullptr;
    Scratch<float> input, taken;
    for (size_t i = 0; i < segments_.size(); ++i) {
      const Segment& segment = segments_[i];
      Scratch<float> output, taking(segment.partial_floats());
      if (!InPlace(i)) {
        size_t last = i;
        while (InPlace(last + 1)) ++last;
        const int result = int(last + outputs.size()) - int(segments_.size());
        if (result < 0) output = Scratch<float>(segment.output().size());
        out = result < 0 ? output.get() : call.Out(result);
      }
      const Partials partials{taken.get(), i ? segments_[i - 1].partial_pixels() : DimSpan()};
      segment.Run({call.inputs, {}, call.threads, call.weights, taken.get() ? &partials : nullptr}, in, out,
                  taking.get());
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

}  // namespace

Candidates<Plan> PlanChain(const Problem& problem) {
  constexpr size_t kLongestSegment = 4;
  const Stages stages = StagesOf(problem);
  const int results = problem.attributes.Int("results"), threads = problem.threads;
  Candidates<Plan> candidates;
  for (const auto& [name, longest] : {std::pair("in_turn", size_t{0}), {"tiled", kLongestSegment}}) {
    const Route route = FindRoute(*stages, longest, results, threads);
    if (longest && route.cycles >= candidates[0].cycles) break;
    candidates.push_back(
        {name, route.cycles, [=] { return std::make_unique<Chain>(stages, route, results, threads); }});
  }
  return candidates;
}

}  // namespace cpuopt
