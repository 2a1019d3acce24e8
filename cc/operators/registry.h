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
  const char* op;
  Planner* plan;
  int shape_input = -1;  // the input whose values, a shape, belong to the problem
  bool has_own_kernel = false;
};

inline constexpr Operator kOperators[] = {
    {"CpuoptAssemble", PlanAssemble},
    {"CpuoptAttention", PlanAttention},
    {"CpuoptChain", PlanChain},
    {"CpuoptConvFilterGrad", PlanConvFilterGradient, 1},
    {"CpuoptCrossEntropy", PlanCrossEntropy},
    {"CpuoptEinsum", PlanEinsum},
    {"CpuoptElementwise", PlanElementwise},
    {"CpuoptEpilogue", PlanEpilogue},
    {"CpuoptFusedConv", PlanConv},
    {"CpuoptFusedConvTranspose", PlanConvTranspose, 2},
    {"CpuoptFusedMatMul", PlanMatMul},
    {"CpuoptGather", PlanGather},
    {"CpuoptGroupNorm", PlanGroupNorm},
    {"CpuoptLayerNorm", PlanLayerNorm},
    {"CpuoptPool", PlanPool},
    {"CpuoptPoolGrad", PlanPoolGradient, 1},
    {"CpuoptProjections", PlanProjections},
    {"CpuoptQuantizedConv", PlanQuantizedConv},
    {"CpuoptQuantizedMatMul", PlanQuantizedMatMul},
    {"CpuoptRandomUniform", PlanUniform, 0, true},
    {"CpuoptReduce", PlanReduce},
    {"CpuoptRegion", PlanRegion},
    {"CpuoptSoftmax", PlanSoftmax},
    {"CpuoptStatelessUniform", PlanUniform, 0, true},
    {"CpuoptTranspose", PlanTranspose},
    {"CpuoptUpdate", PlanElementwise, -1, true},
};

// The candidates of the op that the problem's attributes name. Those that cannot read or write one of its
// bfloat16 tensors work on a float32 copy.
Candidates<Plan> CandidatesFor(Problem problem);
// For an op whose attributes list the types of all its tensors.
Candidates<Plan> TakingAnyTypes(const Problem& problem, Candidates<Plan> candidates);

inline const Operator& OperatorNamed(std::string_view op) {
  for (const Operator& known : kOperators) {
    if (op == known.op) return known;
  }
  throw InvalidArgument(op, " is not an op of tf_cpuopt");
}

}  // namespace cpuopt
