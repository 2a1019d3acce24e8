// Matmuls and convolutions of 8-bit tensors. They run as the float ones do in int8, on the integers as
// floats.

#include "cc/operators/registry.h"

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "cc/operators/elementwise.h"

namespace cpuopt {
namespace {

enum { kInput, kWeights };

// Stands the weights' integers in for their floats, which are then made only if no packed copy is cached.
class WholeWeights : public Weights {
 public:
  WholeWeights(const Call& call, const Plan& widen)
      : call_(call), widen_(widen), floats_(widen.outputs[0].size()) {}

  const float* floats() const { return floats_.get(); }
  void Widen() {
    if (!std::exchange(widened_, true))
      widen_.Run({{call_.inputs[kWeights]}, {floats_.get()}, call_.threads, call_.weights});
  }

  std::shared_ptr<const Buffer> Cached(std::string_view format, absl::Span<const void* const> sources,
                                       size_t bytes, absl::FunctionRef<void(void*)> fill) override {
    if (sources[0] != floats()) return call_.weights.Cached(format, sources, bytes, fill);
    auto cached =
        call_.weights.Cached(format, {call_.inputs[kWeights]}, bytes, [&](void* to) { Widen(), fill(to); });
    if (!cached) Widen();
    return cached;
  }

 private:
  const Call& call_;
  const Plan& widen_;
  Scratch<float> floats_;
  bool widened_ = false;
};

class Quantized : public Plan {
 public:
  Quantized(const Problem& problem, std::unique_ptr<Plan> core, bool packs_weights)
      : core_(std::move(core)), packs_weights_(packs_weights && problem.inputs[kWeights].constant) {
    const Attributes& attributes = problem.attributes;
    auto constant = [](double value) { return absl::StrFormat("Const:%.9g", value); };
    center_ = MakeElementwise({"float32 0", constant(attributes.Int("input_zero_point")), "Sub 1 2"}, {3},
                              {problem.inputs[kInput]}, problem.threads);
    widen_ = MakeElementwise({"float32 0"}, {1}, {problem.inputs[kWeights]}, problem.threads);
    if (const std::string& type = attributes.String("Tout"); type != "float") {
      const float scale = attributes.Float("output_scale");
      Require(std::isnormal(scale) && scale > 0, "output_scale must be positive and finite");
      requantize_ = MakeElementwise({constant(scale), constant(attributes.Int("output_zero_point")),
                                     "Div 0 1", "Round 3", "Add 4 2", type + " 5"},
                                    {6}, core_->outputs, problem.threads);
    }
    outputs = (requantize_ ? requantize_ : core_)->outputs;
    table_bytes = core_->table_bytes;
    scratch_bytes = core_->scratch_bytes +
                    sizeof(float) * (problem.inputs[kInput].size() + problem.inputs[kWeights].size() +
                                     (requantize_ ? outputs[0].size() : 0));
  }

  void Run(const Call& call) const override {
    const Scratch<float> input(center_->outputs[0].size()), result(requantize_ ? outputs[0].size() : 0);
    center_->Run({{call.inputs[kInput]}, {input.get()}, call.threads, call.weights});
    WholeWeights weights(call, *widen_);
    if (!packs_weights_) weights.Widen();
    std::vector<const void*> inputs(call.inputs.begin(), call.inputs.end());
    inputs[kInput] = input.get(), inputs[kWeights] = weights.floats();
    core_->Run({inputs, {requantize_ ? result.get() : call.Out()}, call.threads, weights});
    if (requantize_) requantize_->Run({{result.get()}, call.outputs, call.threads, call.weights});
  }

 private:
  std::unique_ptr<Plan> core_, center_, widen_, requantize_;
  bool packs_weights_;
};

Candidates<Plan> PlanQuantized(const Problem& problem, Planner* planner) {
  const int64_t lowest = problem.inputs[kInput].type == DataType::kInt8 ? -128 : 0;
  const int64_t zero_point = problem.attributes.Int("input_zero_point");
  Require(zero_point >= lowest && zero_point <= lowest + 255,
          "input_zero_point must be a value of the input's type");
  // Floats sum a depthwise filter's few products exactly.
  const bool depthwise = problem.attributes.Has("depthwise") && problem.attributes.Int("depthwise");
  Attributes attributes = problem.attributes;
  attributes["precision"].strings = {depthwise ? "fp32" : "int8"};
  attributes["input_range"].floats = {float(lowest - zero_point), float(lowest + 255 - zero_point)};
  attributes["whole_weights"].ints = {true};
  attributes["transpose_a"].ints = {false};
  std::vector<Operand> inputs = problem.inputs;
  inputs[kInput].type = inputs[kWeights].type = DataType::kFloat32;

  Candidates<Plan> candidates;
  for (const Candidate<Plan>& core : planner({attributes, inputs, problem.threads})) {
    if (absl::StartsWith(core.algorithm, "winograd") || core.algorithm == "onednn") continue;
    candidates.push_back({core.algorithm, core.cycles, [=] {
                            return std::make_unique<Quantized>(problem, core.make(),
                                                               absl::EndsWith(core.algorithm, "int8"));
                          }});
  }
  return candidates;
}

}  // namespace

Candidates<Plan> PlanQuantizedMatMul(const Problem& problem) { return PlanQuantized(problem, PlanMatMul); }

Candidates<Plan> PlanQuantizedConv(const Problem& problem) {
  Require(problem.attributes.Int("parts") == 1, "A quantized convolution takes one image");
  return PlanQuantized(problem, PlanConv);
}

}  // namespace cpuopt
