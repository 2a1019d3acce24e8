#include "cc/operators/region/step.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "cc/operators/equation.h"
#include "cc/operators/program.h"
#include "cc/operators/registry.h"

namespace cpuopt {

Step::Step(const Attributes& attributes, std::vector<Operand>& values, int threads)
    : attributes_(attributes), inputs_(attributes.Ints("inputs")) {
  for (int64_t input : inputs_) {
    Require(size_t(input) < values.size(), "A step reads the value ", input, " before it is made");
    operands_.push_back(values[input]);
  }
  CheckNested(attributes, Operator::kStep, operands_);
  const Candidates<Plan> candidates = CheapestFirst(CandidatesFor({attributes_, operands_, threads}));
  whole_ = Choose(candidates), cycles_ = candidates[0].cycles;
  for (const Operand& output : whole_->outputs) outputs_.push_back(values.size()), values.push_back(output);
  divided_.resize(operands_.size()), joins_.resize(outputs_.size(), kStack);
  auto empty = [](const Operand& operand) { return operand.size() == 0; };
  if (!outputs_.empty() && absl::c_none_of(operands_, empty) && absl::c_none_of(whole_->outputs, empty))
    Divide();
  for (size_t i = 0; i < joins_.size(); ++i) {
    if (joins_[i] != kStack && whole_->outputs[i].type != DataType::kFloat32) batch_ = 0;
  }
}

void Step::DivideAligned(const Dims& shape, size_t first) {
  if (shape.size() < 2 || shape[0] < 2) return;
  batch_ = shape[0];
  for (size_t i = first; i < operands_.size(); ++i)
    divided_[i] = operands_[i].shape.size() == shape.size() && operands_[i].shape[0] == batch_;
}

void Step::Divide() {
  const std::string& op = attributes_.String("op");
  if (op == "CpuoptEinsum") return DivideEinsum();
  if (op == "CpuoptElementwise") return DivideProgram();
  const Dims &in = operands_[0].shape, &out = whole_->outputs[0].shape;
  if (op == "CpuoptReduce") {
    const std::string& reduction = attributes_.String("reduction");
    if (absl::c_any_of(attributes_.Ints("axes"),
                       [&](int64_t axis) { return axis % int64_t(in.size()) == 0; })) {
      if (reduction != "Sum" && reduction != "Mean") return;
      joins_[0] = reduction == "Sum" ? kSum : kMean;
    }
  } else if (op == "CpuoptConvFilterGrad") {
    joins_[0] = kSum;
  } else if (in.empty() || out.size() != in.size() || out[0] != in[0] ||
             (op == "CpuoptLayerNorm" && attributes_.Int("axes") == int64_t(in.size()))) {
    return;
  }
  DivideAligned(in);
  if (attributes_.Has("depthwise")) divided_[attributes_.Has("parts") ? attributes_.Int("parts") : 1] = false;
}

// Along the first label of either operand, if it is the first wherever it stands.
void Step::DivideEinsum() {
  const Equation equation(attributes_.String("equation"), operands_[0].shape, operands_[1].shape);
  for (Equation::Term side : {Equation::kLeft, Equation::kRight}) {
    const char label = equation.labels(side)[0];
    auto leads = [&](Equation::Term term) {
      return !equation.Has(term, label) || equation.labels(term)[0] == label;
    };
    const bool kept = equation.Has(Equation::kOutput, label);
    if (!label || !leads(Equation::kLeft) || !leads(Equation::kRight) || !leads(Equation::kOutput) ||
        (kept ? equation.output_shape() != whole_->outputs[0].shape
              : !attributes_.Strings("fused_ops").empty()))
      continue;
    DivideAligned(kept ? equation.output_shape() : operands_[side].shape, 2);
    for (Equation::Term term : {Equation::kLeft, Equation::kRight})
      divided_[term] = equation.Stride(term, label);
    joins_[0] = kept ? kStack : kSum;
    return;
  }
}

void Step::DivideProgram() {
  const Program::Parsed parsed(attributes_.Strings("program"), operands_);
  const Dims& results = attributes_.Ints("results");
  const Dims& shape = parsed.values[results[0]].shape;
  if (absl::c_any_of(results, [&](int64_t result) { return parsed.values[result].shape != shape; })) return;
  DivideAligned(shape);
  const std::vector<std::string>& reductions = attributes_.Strings("reductions");
  for (size_t i = 0; i < reductions.size(); ++i) {
    if (absl::StrContains(reductions[i] + " ", " 0 ")) joins_[i] = reductions[i][0] == 'S' ? kSum : kMean;
  }
}

Candidates<Plan> Step::PlanPart(int64_t size, DimSpan cold) const {
  std::vector<Operand> operands = operands_;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (divided_[i]) operands[i].shape[0] = size;
    operands[i].constant = !divided_[i], operands[i].cold = absl::c_linear_search(cold, inputs()[i]);
  }
  return CheapestFirst(CandidatesFor({attributes_, operands, 1, absl::c_linear_search(cold, outputs_[0])}));
}

}  // namespace cpuopt
