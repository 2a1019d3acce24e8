#include "cc/operators/fusion.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "cc/operators/cost.h"
#include "cc/operators/elementwise.h"
#include "cc/operators/registry.h"
#include "cc/simd/narrow.h"

namespace cpuopt {
namespace {

int OperandCount(const std::string& step) {
  if (step == "FusedBatchNorm") return 4;
  if (step == "BiasAdd" || step == "Add" || step == "Mul" || step == "ReluGrad") return 1;
  Require(simd::ActivationNamed(step).has_value(), "Unknown step '", step, "' in fused_ops");
  return 0;
}

// These two steps take vectors, where Add and Mul broadcast.
void CheckVectors(const std::string& step, absl::Span<const Operand> operands, const Dims& shape) {
  if (step != "BiasAdd" && step != "FusedBatchNorm") return;
  for (const Operand& operand : operands) {
    if (operand.rank() == 1 && !shape.empty() && operand.shape[0] == shape.back()) continue;
    throw InvalidArgument(step, " needs vectors as long as the last dimension of ", ToString(shape), ", not ",
                          ToString(operand.shape));
  }
}

class FusedPlan : public Plan {
 public:
  FusedPlan(std::unique_ptr<Core> core, const Fusion& fusion) : core_(std::move(core)), fusion_(fusion) {
    static_cast<Planned&>(*this) = *core_;
    outputs = {fusion.output()};
    if (fusion.has_rest()) return;
    if (core_->allows_residual_in_place && fusion.residual_input() >= 0)
      reusable_inputs = {fusion.residual_input()};
    reusable_inputs.insert(reusable_inputs.end(), core_->reusable_inputs.begin(),
                           core_->reusable_inputs.end());
  }

  void Run(const Call& call) const override {
    const Fusion::Bound bound(fusion_, call, call.outputs[0]);
    auto run = [&](const simd::Epilogue& epilogue, Target out) { core_->Run(call, epilogue, out); };
    if (core_->finishes_narrow) {
      run(bound.epilogue(), bound.core_out());
    } else {
      ThroughFloats(call.threads, bound.epilogue(), bound.core_out(), outputs[0].size(), run);
    }
    bound.Finish(call);
  }

 private:
  std::unique_ptr<Core> core_;
  Fusion fusion_;
};

class Passthrough : public Core {
 public:
  explicit Passthrough(Dims shape) : columns_(shape.empty() ? 1 : shape.back()), size_(Product(shape)) {
    allows_residual_in_place = true;
    reusable_inputs = {0};
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    ApplyEpilogue(call.threads, epilogue, call.In(0), out.floats(), size_ / columns_, columns_);
  }

 private:
  int64_t columns_, size_;
};

}  // namespace

Fusion::Steps Fusion::Steps::Of(const Problem& problem, int first_arg) {
  const Attributes& attributes = problem.attributes;
  Steps steps{attributes.Strings("fused_ops"), attributes.Float("epsilon"),
              attributes.Float("leakyrelu_alpha"), first_arg};
  const int given = problem.inputs.size() - first_arg;
  Require(steps.arg_count() == given, "fused_ops takes ", steps.arg_count(), " arguments, not ", given);
  return steps;
}

int Fusion::Steps::arg_count() const {
  int count = 0;
  for (const std::string& name : names) count += OperandCount(name);
  return count;
}

Fusion::Fusion(const Steps& steps, const Problem& problem, Dims shape, int column_axes)
    : shape_(std::move(shape)), columns_(shape_.end() - column_axes, shape_.end()), epsilon_(steps.epsilon) {
  activation_.alpha = steps.alpha;
  int input = steps.first_arg;
  for (size_t step = 0; step < steps.names.size(); input += OperandCount(steps.names[step++])) {
    const std::string& name = steps.names[step];
    CheckVectors(name, absl::MakeSpan(problem.inputs).subspan(input, OperandCount(name)), shape_);
    if (Absorb(name, input, problem)) continue;
    PlanRest(steps, step, input, problem);
    break;
  }
  if (!rest_) {
    output_type_ = problem.output_type,
    rounding_ = {1 / problem.output_step, float(problem.output_zero_point)};
    if (residual_ >= 0) residual_type_ = problem.inputs[residual_].type;
  }
  format_ = absl::StrFormat("epilogue %a %s", epsilon_, ToString(columns_));
  for (const Term& term : terms_) {
    constant_ &= problem.inputs[term.input].constant;
    absl::StrAppend(&format_, term.role, ToString(term.strides));
  }
  plain_bias_ = terms_.size() == 1 && terms_[0].role == Term::kBias &&
                problem.inputs[terms_[0].input].size() == Product(columns_);
}

bool Fusion::Absorb(const std::string& step, int input, const Problem& problem) {
  if (activation_.kind != simd::Activation::kNone) return false;
  if (const auto kind = simd::ActivationNamed(step)) return activation_.kind = *kind, true;
  if (residual_ >= 0) return false;

  Dims operand = problem.inputs[input].shape;
  if (Broadcast(operand, shape_) != shape_) return false;
  if (step == "ReluGrad") {
    if (operand == shape_) residual_ = input, masks_ = true;
    return masks_;
  }
  while (operand.size() > columns_.size() && operand[0] == 1) operand.erase(operand.begin());
  const bool adds = step == "Add" || step == "BiasAdd";
  if (operand.size() > columns_.size()) {
    if (adds && Product(operand) == Product(shape_)) residual_ = input;
    return residual_ >= 0;
  }

  auto term = [&](Term::Role role, int index) {
    terms_.push_back({role, input + index, BroadcastStrides(operand, columns_)});
  };
  if (adds) {
    term(scaled_ ? Term::kShift : Term::kBias, 0);
    shifted_ = scaled_;
    return true;
  }
  // Multiplying out a sum would lose the digits that the sum cancels.
  if (step == "Mul" ? shifted_ : scaled_) return false;
  term(Term::kScale, 0);
  scaled_ = true;
  if (step == "FusedBatchNorm") {
    term(Term::kShift, 1), term(Term::kMean, 2), term(Term::kVariance, 3);
    shifted_ = true;
  }
  return true;
}

void Fusion::PlanRest(const Steps& steps, size_t first_step, int first_input, const Problem& problem) {
  rest_inputs_ = {first_input, steps.first_arg + steps.arg_count()};
  std::vector<Operand> inputs = {{shape_}};
  inputs.insert(inputs.end(), problem.inputs.begin() + rest_inputs_.begin,
                problem.inputs.begin() + rest_inputs_.end);
  for (Operand& input : inputs) input.type = DataType::kFloat32;
  std::vector<std::string> text;
  auto line = [&](std::string op, auto... operands) {
    (absl::StrAppend(&op, " ", operands), ...);
    text.push_back(op);
    return int(inputs.size() + text.size() - 1);
  };
  int value = 0, arg = 1;
  Dims shape = shape_;
  for (size_t step = first_step; step < steps.names.size(); ++step) {
    const std::string& name = steps.names[step];
    const int count = OperandCount(name);
    CheckVectors(name, absl::MakeSpan(inputs).subspan(arg, count), shape);
    if (count == 0) {
      value = line(absl::StrFormat("%s:%.9g", name, steps.alpha), value);
    } else if (count == 1) {
      value = line(name == "BiasAdd" ? "Add" : name, value, arg);
      shape = Broadcast(shape, inputs[arg].shape);
    } else {
      const int inverse = line("Rsqrt", line("Add", arg + 3, line(absl::StrFormat("Const:%.9g", epsilon_))));
      const int scale = line("Mul", inverse, arg);
      value = line("Add", line("Mul", line("Sub", value, arg + 2), scale), arg + 1);
    }
    arg += count;
  }
  rest_ = MakeElementwise(text, {value}, inputs, problem.threads);
}

void Fusion::Fold(const Call& call, float* folded) const {
  const int64_t count = Product(columns_);
  float *bias = folded, *scale = folded + count, *shift = folded + 2 * count;
  // Minus zero is what leaves every sum alone, a zero's sign included.
  std::fill_n(bias, count, -0.0f), std::fill_n(scale, count, 1.0f), std::fill_n(shift, count, -0.0f);
  std::vector<int64_t> offsets(count);
  for (const Term& term : terms_) {
    OffsetsOf(0, count, columns_, term.strides, offsets.data());
    const float* values = call.In(term.input);
    for (int64_t i = 0; i < count; ++i) {
      const float value = values[offsets[i]];
      switch (term.role) {
        case Term::kBias:
          bias[i] += value;
          break;
        case Term::kMean:
          bias[i] -= value;
          break;
        case Term::kScale:
          scale[i] *= value;
          break;
        case Term::kVariance:
          scale[i] /= std::sqrt(value + epsilon_);
          break;
        case Term::kShift:
          shift[i] += value;
          break;
      }
    }
  }
}

Fusion::Bound::Bound(const Fusion& fusion, const Call& call, void* out)
    : fusion_(fusion), out_(out), rounding_(fusion.rounding_) {
  rounding_.not_finite = call.not_finite, epilogue_.rounding = &rounding_;
  epilogue_.activation = fusion.activation_, epilogue_.masks = fusion.masks_;
  if (fusion.residual_ >= 0) epilogue_.residual = {call.inputs[fusion.residual_], fusion.residual_type_};
  if (fusion.rest_) unfinished_ = Scratch<float>(Product(fusion.shape_));
  if (fusion.plain_bias_) epilogue_.bias = call.In(fusion.terms_[0].input);
  if (fusion.plain_bias_ || fusion.terms_.empty()) return;

  absl::InlinedVector<const void*, 8> sources;
  for (const Term& term : fusion.terms_) sources.push_back(call.inputs[term.input]);
  const int64_t count = Product(fusion.columns_);
  folded_ = Derived(call, fusion.constant_, fusion.format_, sources, 3 * count,
                    [&](float* folded) { fusion.Fold(call, folded); });
  epilogue_.bias = folded_.get();
  if (fusion.scaled_) epilogue_.scale = folded_.get() + count, epilogue_.shift = folded_.get() + 2 * count;
}

void Fusion::Bound::Finish(const Call& call) const {
  if (!fusion_.rest_) return;
  absl::InlinedVector<const void*, 8> inputs = {unfinished_.get()};
  const Range args = fusion_.rest_inputs_;
  inputs.insert(inputs.end(), call.inputs.begin() + args.begin, call.inputs.begin() + args.end);
  fusion_.rest_->Run(call.Nested(inputs, {out_}));
}

Candidates<Plan> Fuse(const Candidates<Core>& cores, const Fusion& fusion) {
  Candidates<Plan> plans;
  for (const Candidate<Core>& core : cores) {
    plans.push_back({core.algorithm, core.cycles,
                     [make = core.make, fusion]() -> std::unique_ptr<Plan> {
                       std::unique_ptr<Core> made = make();
                       return made ? std::make_unique<FusedPlan>(std::move(made), fusion) : nullptr;
                     },
                     core.narrow_inputs, !fusion.has_rest()});
    if (!fusion.has_rest()) plans.back().narrow_inputs.push_back(fusion.residual_input());
  }
  return plans;
}

void ApplyEpilogue(const Threads& threads, const simd::Epilogue& epilogue, const float* in, float* out,
                   int64_t rows, int64_t columns) {
  if (in == out && epilogue.empty()) return;
  threads.ForRanges(rows, 6 * Vectors(columns), [&](Range range, int) {
    const int64_t start = range.begin * columns;
    simd::ApplyEpilogue(epilogue.At(start, 0), in + start, out + start, range.size(), columns);
  });
}

void ThroughFloats(const Threads& threads, const simd::Epilogue& epilogue, Target out, int64_t count,
                   absl::FunctionRef<void(const simd::Epilogue&, float*)> write) {
  if (!epilogue.IsNarrow(out)) return write(epilogue, out.floats());
  const Scratch<float> values(count);
  write(epilogue.Head(), values.get());
  ForBlocks(threads, count, [&](int64_t start, int64_t size) {
    simd::FinishNarrow(epilogue.At(start, 0), values.get() + start, out + start, size);
  });
}

Candidates<Plan> PlanEpilogue(const Problem& problem) {
  const Dims& shape = problem.inputs[0].shape;
  return Fuse(Only<Passthrough, Core>("rows", shape),
              Fusion(Fusion::Steps::Of(problem, 1), problem, shape, !shape.empty()));
}

}  // namespace cpuopt
