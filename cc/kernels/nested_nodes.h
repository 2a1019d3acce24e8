#pragma once

#include "cc/operators/problem.h"

namespace cpuopt {

// The attributes of each NodeDef in text form, checked against its op's definition. A node's inputs are
// numbers, and become the attributes `inputs` and `input_types`.
std::vector<Attributes> NestedNodes(const std::vector<std::string>& texts);

}  // namespace cpuopt
