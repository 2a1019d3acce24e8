#pragma once

#include "absl/types/span.h"
#include "tensorflow/core/framework/graph.pb.h"
#include "tensorflow/core/graph/graph.h"

namespace cpuopt {

// Gives each node of `snapshot` the attribute `_shapes`, in which equal negative sizes are equal. It is empty
// if they cannot be inferred. `nodes` are those that the snapshot describes, in its order: producers first.
void AddShapes(absl::Span<const tensorflow::Node* const> nodes, tensorflow::GraphDef& snapshot);

}  // namespace cpuopt
