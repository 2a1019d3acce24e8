// Several ops of a training step as one, so that each part of the batch can pass through them while it is in
// the cache.

#include <optional>

#include "absl/algorithm/container.h"
#include "cc/operators/cost.h"
#include "cc/operators/region/stretch.h"
#include "cc/operators/registry.h"
#include "cc/operators/route.h"

namespace cpuopt {
namespace {

// For each leg, the parts of the batch that its steps run in. With none, it is one step on whole tensors.
using Legs = Route<int64_t>;

double WholeCycles(const Flow& flow, const Step& step, int threads) {
  double floats = 0, largest = 0;
  for (const Dims* values : {&step.inputs(), &step.outputs()}) {
    for (int64_t value : *values) {
      const double size = flow.values[value].bytes() / sizeof(float);
      floats += size, largest = std::max(largest, size);
    }
  }
  return step.cycles() + TouchCycles(floats, largest / threads) + BarrierCycles(threads);
}

Legs FindLegs(const Flow& flow, bool in_parts, int threads) {
  std::map<std::pair<int64_t, int64_t>, double> known;
  auto part_cycles = [&](int64_t step, int64_t size) {
    const auto [found, is_new] = known.emplace(std::pair(step, size), 0);
    if (is_new) found->second = flow.steps[step].PlanPart(size)[0].cycles;
    return found->second;
  };
  return Legs::Cheapest(flow.steps.size(), [&](int64_t end, auto consider) {
    const Step& last = flow.steps[end - 1];
    consider(end - 1, 0, WholeCycles(flow, last, threads));
    for (Range steps{end - 2, end}; in_parts && steps.begin >= 0 && Stretch::Applies(flow, steps);
         --steps.begin) {
      const int64_t batch = last.batch();
      for (int64_t size = 1; size * threads <= batch; size *= 2) {
        const int64_t parts = std::min(batch, RoundUp(CeilDiv(batch, size), threads));
        const Stretch stretch(flow, steps, parts, threads);
        double cycles = stretch.Cycles();
        for (int64_t step = steps.begin; step < end; ++step)
          cycles += part_cycles(step, stretch.largest_part()) * batch / stretch.largest_part();
        // Threads wait for the last part, and for half of one if they differ in speed.
        const double idle = RoundUp(parts, threads) - parts + (threads - 1) / 4.0;
        consider(steps.begin, parts, cycles * (1 + idle / parts));
      }
    }
  });
}

class Region : public Plan {
 public:
  Region(std::shared_ptr<const Flow> flow, const Legs& route, int threads)
      : flow_(std::move(flow)), legs_(route.legs), stretches_(legs_.size()) {
    overwrites_inputs = true;
    for (int64_t value : flow_->results) outputs.push_back(flow_->values[value]);
    for (size_t i = 0; i < legs_.size(); ++i) {
      const auto& [steps, parts] = legs_[i];
      const Plan& whole = flow_->steps[steps.begin].whole();
      if (parts) stretches_[i].emplace(*flow_, steps, parts, threads).PlanParts();
      absl::StrAppend(&algorithm, i ? " > " : "", parts ? stretches_[i]->algorithm() : whole.algorithm);
      scratch_bytes = std::max(scratch_bytes, parts ? stretches_[i]->scratch_bytes() : whole.scratch_bytes);
    }
    for (const Step& step : flow_->steps) table_bytes += 3 * (4096 + step.whole().table_bytes);
  }

  void Run(const Call& call) const override {
    const Flow& flow = *flow_;
    std::vector<void*> data(flow.values.size());
    std::vector<Loan> loans(flow.values.size());
    absl::c_transform(call.inputs, data.begin(), [](const void* input) { return const_cast<void*>(input); });
    for (size_t i = 0; i < outputs.size(); ++i) data[flow.results[i]] = call.outputs[i];
    std::vector<bool> disposable(call.disposable.begin(), call.disposable.end());
    disposable.resize(data.size(), true);
    for (size_t i = 0; i < legs_.size(); ++i) {
      const Range steps = legs_[i].steps;
      const Step& first = flow.steps[steps.begin];
      for (int input : first.whole().reusable_inputs) {
        const int64_t old = first.inputs()[input], made = first.outputs()[0];
        if (stretches_[i] || data[made] || !disposable[old] || flow.last_use[old] != steps.begin ||
            absl::c_count(first.inputs(), old) > 1 || flow.values[old].type != flow.values[made].type)
          continue;
        data[made] = data[old], loans[made] = std::move(loans[old]);
      }
      for (int64_t step = steps.begin; step < steps.end; ++step) {
        for (int64_t value : flow.steps[step].outputs()) {
          const bool whole = !stretches_[i] || flow.last_use[value] >= steps.end;
          if (whole && !data[value]) data[value] = (loans[value] = Loan(flow.values[value].bytes())).data();
        }
      }
      stretches_[i] ? stretches_[i]->Run(call, data) : RunWhole(first, call, data);
      for (size_t value = 0; value < loans.size(); ++value) {
        if (flow.last_use[value] < steps.end) loans[value] = {};
      }
    }
  }

 private:
  static void RunWhole(const Step& step, const Call& call, const std::vector<void*>& data) {
    absl::InlinedVector<const void*, 16> inputs;
    absl::InlinedVector<void*, 4> outputs;
    for (int64_t value : step.inputs()) inputs.push_back(data[value]);
    for (int64_t value : step.outputs()) outputs.push_back(data[value]);
    step.whole().RunNested(call.Nested(inputs, outputs));
  }

  std::shared_ptr<const Flow> flow_;
  std::vector<Legs::Leg> legs_;
  std::vector<std::optional<Stretch>> stretches_;
};

}  // namespace

Candidates<Plan> PlanRegion(const Problem& problem) {
  const auto flow = std::make_shared<const Flow>(problem);
  const int threads = problem.threads;
  auto find = [&](bool joins) { return FindLegs(*flow, joins, threads); };
  auto make = [=](const Legs& route) { return std::make_unique<Region>(flow, route, threads); };
  return TakingAnyTypes(problem, RouteCandidates("in_parts", find, make));
}

}  // namespace cpuopt
