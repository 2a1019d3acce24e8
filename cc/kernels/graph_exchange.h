#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorflow/core/framework/graph.pb.h"
#include "tensorflow/core/graph/graph.h"

namespace cpuopt {

const std::string& DeviceOf(const tensorflow::Node& node);

// What the remapper sees: the nodes, producers first, with the attributes `_types` and `_shapes` for their
// outputs. Equal negative sizes are equal at run time, -1 aside. A node that must stay as it is has the
// reason, from `why_left`, as its attribute `_foreign`. A large constant is a Placeholder with the attribute
// `_constant`.
tensorflow::GraphDef Snapshot(const tensorflow::Graph& graph,
                              absl::FunctionRef<const char*(const tensorflow::Node&)> why_left);

// What it answers. A node with an op is added, in place of any of its name. One with the attribute
// `_removed` is removed, and any other gets the inputs that it lists. After an error the graph is unusable.
absl::Status ApplyEdits(const tensorflow::GraphDef& edits, tensorflow::Graph& graph);

}  // namespace cpuopt
