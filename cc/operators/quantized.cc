// Matmuls and convolutions of 8-bit tensors.

#include "absl/strings/str_format.h"
#include "cc/operators/conv/convolution.h"
#include "cc/operators/elementwise.h"
#include "cc/operators/registry.h"

namespace cpuopt {
namespace {

enum { kInput, kWeights, kZeroPoint, kFirstArg };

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

// Floats sum a depthwise filter's few products exactly, so for those the input becomes floats.
class Quantized : public Plan {
 public:
  Quantized(const Problem& problem, const Convolution& conv, std::unique_ptr<Plan> core)
      : core_(std::move(core)), packs_weights_(conv.groups == 1 && conv.filter.constant) {
    const std::vector<Operand>& inputs = problem.inputs;
    const int64_t lowest = inputs[kInput].type == DataType::kInt8 ? -128 : 0;
    if (conv.groups > 1 || conv.window.padded()) zero_points_ = {lowest, lowest + 256};
    if (conv.groups > 1)
      center_ = MakeElementwise({"float32 0", "float32 1", "Sub 2 3"}, {4},
                                {inputs[kInput], inputs[kZeroPoint]}, problem.threads);
    widen_ = MakeElementwise({"float32 0"}, {1}, {inputs[kWeights]}, problem.threads);
    outputs = core_->outputs;
    if (const std::string& type = problem.attributes.String("Tout");
        type != "float" && outputs[0].type == DataType::kFloat32) {
      const float scale = problem.attributes.Float("output_scale");
      Require(std::isnormal(scale) && scale > 0, "output_scale must be positive and finite");
      auto constant = [](double value) { return absl::StrFormat("Const:%.9g", value); };
      requantize_ = MakeElementwise({constant(scale), constant(problem.attributes.Int("output_zero_point")),
                                     scale == 1 ? "float32 0" : "Div 0 1", "Round 3", "Add 4 2", type + " 5"},
                                    {6}, core_->outputs, problem.threads);
      outputs = requantize_->outputs;
    }
    table_bytes = core_->table_bytes;
    scratch_bytes = core_->scratch_bytes +
                    sizeof(float) * (inputs[kWeights].size() + (center_ ? inputs[kInput].size() : 0) +
                                     (requantize_ ? outputs[0].size() : 0));
  }

  void Run(const Call& call) const override {
    const int32_t zero_point = *static_cast<const int32_t*>(call.inputs[kZeroPoint]);
    Require(zero_point >= zero_points_.begin && zero_point < zero_points_.end,
            "input_zero_point must be from ", zero_points_.begin, " to ", zero_points_.end - 1);
    const Scratch<float> centered(center_ ? center_->outputs[0].size() : 0),
        result(requantize_ ? outputs[0].size() : 0);
    WholeWeights weights(call, *widen_);
    if (!packs_weights_) weights.Widen();
    std::vector<const void*> inputs(call.inputs.begin(), call.inputs.end());
    inputs[kWeights] = weights.floats();
    if (center_) {
      center_->RunNested(call.Nested({inputs[kInput], inputs[kZeroPoint]}, {centered.get()}));
      inputs[kInput] = centered.get();
    }
    core_->Run({inputs, {requantize_ ? result.get() : call.Out()}, call.threads, weights});
    if (requantize_) requantize_->Run(call.Nested({result.get()}, call.outputs));
  }

 private:
  std::unique_ptr<Plan> core_, center_, widen_, requantize_;
  Range zero_points_{-(1 << 30), 1 << 30};
  bool packs_weights_;
};

Candidates<Plan> PlanQuantized(Problem problem, Convolution conv, const Dims& shape) {
  // The most products of 255 and 128 that an int32 can sum, and that a float can exactly.
  const int64_t deepest = conv.groups == 1 ? 1 << 16 : 1 << 9;
  Require(conv.window.taps() * conv.group_in() <= deepest, "A sum may have at most ", deepest, " products");
  Require(problem.inputs[kZeroPoint].shape.empty(), "input_zero_point must be a scalar");
  const Fusion::Steps steps = Fusion::Steps::Of(problem, kFirstArg);
  if (conv.groups == 1) {
    conv.image.type = problem.inputs[kInput].type, conv.precision.kind = Precision::kInt8;
    conv.precision.quantization.whole_weights = true;
  }
  if (problem.attributes.Float("output_scale") == 1 && problem.attributes.Int("output_zero_point") == 0) {
    const std::string& type = problem.attributes.String("Tout");
    if (type == "int32" && conv.groups == 1 && steps.names.empty()) problem.output_type = DataType::kInt32;
    if (type == "int8") problem.output_type = DataType::kInt8;
    if (type == "uint8") problem.output_type = DataType::kUint8;
  }
  Candidates<Plan> candidates = Fuse(ConvCandidates(conv), Fusion(steps, problem, shape, 1));
  for (Candidate<Plan>& candidate : candidates) {
    candidate.make = [=, make = candidate.make]() -> std::unique_ptr<Plan> {
      std::unique_ptr<Plan> core = make();
      return core ? std::make_unique<Quantized>(problem, conv, std::move(core)) : nullptr;
    };
  }
  return candidates;
}

}  // namespace

// Each row is an image of one pixel.
Candidates<Plan> PlanQuantizedMatMul(const Problem& problem) {
  Dims shape = problem.inputs[kInput].shape;
  const Operand& b = problem.inputs[kWeights];
  const bool transposed = problem.attributes.Int("transpose_b");
  Require(!shape.empty() && b.rank() == 2 && shape.back() == b.shape[transposed],
          "Matrix size-incompatible: ", ToString(shape), " and ", ToString(b.shape));
  const int64_t rows = Product(absl::MakeSpan(shape).first(shape.size() - 1)), depth = shape.back();
  const int64_t columns = shape.back() = b.shape[!transposed];
  Convolution conv{Image({rows, 1, depth}),
                   {},
                   1,
                   columns,
                   problem.threads,
                   {kWeights, b.constant, 0, {0, 0, 0}, transposed ? 1 : columns, transposed ? depth : 1, 0}};
  conv.output_steps = conv.DenseOutputSteps();
  return PlanQuantized(problem, conv, shape);
}

Candidates<Plan> PlanQuantizedConv(const Problem& problem) {
  const Convolution conv = Convolution::Of(problem, Image(problem.inputs[kInput].shape), kWeights);
  return PlanQuantized(problem, conv, conv.OutputShape());
}

}  // namespace cpuopt
