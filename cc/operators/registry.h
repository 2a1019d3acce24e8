#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// Checks a problem and lists the ways to solve it. Throws InvalidArgument.
using Planner = Candidates<Plan>(const Problem&);

Planner PlanAssemble, PlanAttention, PlanConv, PlanConvTranspose, PlanEinsum, PlanElementwise, PlanEpilogue,
    PlanGroupNorm, PlanLayerNorm, PlanMatMul, PlanPool, PlanPoolGradient, PlanProjections, PlanReduce, PlanSoftmax,
    PlanTranspose;

struct Operator {
  const char* op;
  Planner* plan;
  int shape_input = -1;  // the input whose values, a shape, belong to the problem
};

inline constexpr Operator kOperators[] = {
    {"CpuoptAssemble", PlanAssemble},
    {"CpuoptAttention", PlanAttention},
    {"CpuoptEinsum", PlanEinsum},
    {"CpuoptElementwise", PlanElementwise},
    {"CpuoptEpilogue", PlanEpilogue},
    {"CpuoptFusedConv", PlanConv},
    {"CpuoptFusedConvTranspose", PlanConvTranspose, 2},
    {"CpuoptFusedMatMul", PlanMatMul},
    {"CpuoptGroupNorm", PlanGroupNorm},
    {"CpuoptLayerNorm", PlanLayerNorm},
    {"CpuoptPool", PlanPool},
    {"CpuoptPoolGrad", PlanPoolGradient, 1},
    {"CpuoptProjections", PlanProjections},
    {"CpuoptReduce", PlanReduce},
    {"CpuoptSoftmax", PlanSoftmax},
    {"CpuoptTranspose", PlanTranspose},
};

}  // namespace cpuopt
