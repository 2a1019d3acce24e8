#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// Raised whenever an op or an attribute is added or changes its meaning.
inline constexpr int kFormatVersion = 1;

// Checks a problem and lists the ways to solve it. Throws InvalidArgument.
using Planner = Candidates<Plan>(const Problem&);

Planner PlanAssemble, PlanAttention, PlanChain, PlanConv, PlanConvFilterGradient, PlanGather,
    PlanConvTranspose, PlanCrossEntropy, PlanEinsum, PlanElementwise, PlanEpilogue, PlanGroupNorm,
    PlanLayerNorm, PlanMatMul, PlanPool, PlanPoolGradient, PlanProjections, PlanQuantizedConv,
    PlanQuantizedMatMul, PlanReduce, PlanRegion, PlanSoftmax, PlanTranspose, PlanUniform;

struct Operator {
  // It may be a stage of a chain, or a step of a region; it runs in a subclass of Kernel.
  enum Trait { kStage = 1, kStep = 2, kOwnKernel = 4 };

  const char* op;
  Planner* plan;
  int traits = 0;
  int shape_input = -1;  // the input whose values, a shape, belong to the problem
};

inline constexpr Operator kOperators[] = {
    {"CpuoptAssemble", PlanAssemble},
    {"CpuoptAttention", PlanAttention},
    {"CpuoptChain", PlanChain},
    {"CpuoptConvFilterGrad", PlanConvFilterGradient, Operator::kStep, 1},
    {"CpuoptCrossEntropy", PlanCrossEntropy},
    {"CpuoptEinsum", PlanEinsum, Operator::kStage | Operator::kStep},
    {"CpuoptElementwise", PlanElementwise, Operator::kStage | Operator::kStep},
    {"CpuoptEpilogue", PlanEpilogue, Operator::kStage | Operator::kStep},
    {"CpuoptFusedConv", PlanConv, Operator::kStage | Operator::kStep},
    {"CpuoptFusedConvTranspose", PlanConvTranspose, Operator::kStep, 2},
    {"CpuoptFusedMatMul", PlanMatMul},
    {"CpuoptGather", PlanGather},
    {"CpuoptGroupNorm", PlanGroupNorm, Operator::kStage | Operator::kStep},
    {"CpuoptLayerNorm", PlanLayerNorm, Operator::kStep},
    {"CpuoptPool", PlanPool, Operator::kStage | Operator::kStep},
    {"CpuoptPoolGrad", PlanPoolGradient, Operator::kStep, 1},
    {"CpuoptProjections", PlanProjections},
    {"CpuoptQuantizedConv", PlanQuantizedConv},
    {"CpuoptQuantizedMatMul", PlanQuantizedMatMul},
    {"CpuoptRandomUniform", PlanUniform, Operator::kOwnKernel, 0},
    {"CpuoptReduce", PlanReduce, Operator::kStage | Operator::kStep},
    {"CpuoptRegion", PlanRegion},
    {"CpuoptSoftmax", PlanSoftmax, Operator::kStep},
    {"CpuoptStatelessUniform", PlanUniform, Operator::kOwnKernel, 0},
    {"CpuoptTranspose", PlanTranspose},
    {"CpuoptUpdate", PlanElementwise, Operator::kOwnKernel},
};

// The candidates of the op that the problem's attributes name. Those that cannot read or write one of its
// bfloat16 tensors work on a float32 copy.
Candidates<Plan> CandidatesFor(Problem problem);
// Of an op inside another, which must have the `trait` and be given the inputs that its attributes describe.
void CheckNested(const Attributes& attributes, Operator::Trait trait, absl::Span<const Operand> inputs);
// For an op whose attributes list the types of all its tensors.
Candidates<Plan> TakingAnyTypes(const Problem& problem, Candidates<Plan> candidates);

inline const Operator& OperatorNamed(std::string_view op) {
  for (const Operator& known : kOperators) {
    if (op == known.op) return known;
  }
  throw InvalidArgument(op, " is not an op of tf_cpuopt");
}

}  // namespace cpuopt
