#include "cc/operators/registry.h"

#include <numeric>

#include "absl/algorithm/container.h"
#include "cc/operators/cost.h"
#include "cc/simd/narrow.h"

namespace cpuopt {
namespace {

void Convert(const Threads& threads, Source from, Target to, int64_t count) {
  ForBlocks(threads, count,
            [&](int64_t start, int64_t size) { simd::Convert(from + start, to + start, size); });
}

// The index and the size of each input that needs a float32 copy.
using Widened = std::vector<std::pair<int, int64_t>>;

class Converting : public Plan {
 public:
  Converting(std::unique_ptr<Plan> plan, Widened widened, bool rounds)
      : plan_(std::move(plan)), widened_(std::move(widened)), rounds_(rounds) {
    algorithm = plan_->algorithm, scratch_bytes = plan_->scratch_bytes, table_bytes = plan_->table_bytes;
    outputs = plan_->outputs;
    for (const auto& [input, size] : widened_) scratch_bytes += size * sizeof(float);
    for (size_t i = 0; rounds && i < outputs.size(); ++i)
      scratch_bytes += outputs[i].bytes(), outputs[i].type = DataType::kBfloat16;
  }

  void Run(const Call& call) const override {
    std::vector<const void*> inputs(call.inputs.begin(), call.inputs.end());
    std::vector<void*> results(call.outputs.begin(), call.outputs.end());
    std::vector<Scratch<float>> copies;
    for (const auto& [input, size] : widened_) {
      float* copy = copies.emplace_back(size).get();
      Convert(call.threads, {std::exchange(inputs[input], copy), DataType::kBfloat16}, copy, size);
    }
    for (size_t i = 0; rounds_ && i < outputs.size(); ++i)
      results[i] = copies.emplace_back(outputs[i].size()).get();
    plan_->RunNested(call.Nested(inputs, results));
    for (size_t i = 0; rounds_ && i < outputs.size(); ++i)
      Convert(call.threads, static_cast<float*>(results[i]), {call.outputs[i], outputs[i].type},
              outputs[i].size());
  }

 private:
  std::unique_ptr<Plan> plan_;
  Widened widened_;
  bool rounds_;
};

}  // namespace

Candidates<Plan> CandidatesFor(Problem problem) {
  const Attributes& attributes = problem.attributes;
  if (attributes.Has("Tout") && attributes.Strings("Tout") == std::vector<std::string>{"bfloat16"})
    problem.output_type = DataType::kBfloat16;
  // A copy's address says nothing about its contents.
  for (Operand& input : problem.inputs) input.constant &= input.type != DataType::kBfloat16;
  Candidates<Plan> candidates = OperatorNamed(attributes.String("op")).plan(problem);
  for (Candidate<Plan>& candidate : candidates) {
    Widened widened;
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      const Operand& input = problem.inputs[i];
      if (input.type != DataType::kBfloat16 || absl::c_linear_search(candidate.narrow_inputs, i)) continue;
      widened.push_back({i, input.size()}), candidate.cycles += StreamCycles(input.size());
    }
    const bool rounds = problem.output_type == DataType::kBfloat16 && !candidate.narrow_output;
    if (widened.empty() && !rounds) continue;
    candidate.make = [=, make = std::move(candidate.make)]() -> std::unique_ptr<Plan> {
      std::unique_ptr<Plan> plan = make();
      return plan ? std::make_unique<Converting>(std::move(plan), widened, rounds) : nullptr;
    };
  }
  return candidates;
}

void CheckNested(const Attributes& attributes, Operator::Trait trait, absl::Span<const Operand> inputs) {
  const Operator& known = OperatorNamed(attributes.String("op"));
  Require(known.traits & trait, known.op, " cannot be a ",
          trait == Operator::kStage ? "stage of a chain" : "step of a region");
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Only a chain knows that it stores some floats as bytes.
    const bool as_bytes = trait == Operator::kStage && inputs[i].type == DataType::kUint8;
    Require(
        InfoOf(as_bytes ? DataType::kFloat32 : inputs[i].type).name == attributes.Strings("input_types")[i] &&
            inputs[i].is_shape == (int(i) == known.shape_input),
        "Input ", i, " of ", known.op, " has the wrong type");
  }
}

Candidates<Plan> TakingAnyTypes(const Problem& problem, Candidates<Plan> candidates) {
  Dims all(problem.inputs.size());
  std::iota(all.begin(), all.end(), 0);
  for (Candidate<Plan>& candidate : candidates) candidate.narrow_inputs = all, candidate.narrow_output = true;
  return candidates;
}

}  // namespace cpuopt
