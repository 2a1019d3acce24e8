#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// Runs the Program in `text` over `inputs`, with broadcasting.
std::unique_ptr<Plan> MakeElementwise(const std::vector<std::string>& text, DimSpan results,
                                      const std::vector<Operand>& inputs, int threads);

}  // namespace cpuopt
