#pragma once

#include <string_view>

#include "tensorflow/core/graph/graph.h"

namespace cpuopt {

// Whether the op writes over its first input, whoever else holds that.
bool IsInplaceOp(std::string_view op);

// Whether such an op, or a write to a reference variable, is in the graph or in a function that it calls. Any
// tensor may then change after it was made, so no read may move and no copy may go.
bool WritesInPlace(const tensorflow::Graph& graph, const tensorflow::FunctionLibraryDefinition& library);

}  // namespace cpuopt
