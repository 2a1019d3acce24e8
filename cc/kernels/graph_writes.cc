#include "cc/kernels/graph_writes.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

bool Writes(const std::string& op) {
  const tf::OpDef* definition;
  if (IsInplaceOp(op)) return true;
  // RefSwitch and its like only pass a reference on, and a reference to a string is a handle.
  if (absl::StartsWith(op, "Ref") || op == "IsVariableInitialized") return false;
  return tf::OpRegistry::Global()->LookUpOpDef(op, &definition).ok() &&
         absl::c_any_of(definition->input_arg(), [](const tf::OpDef::ArgDef& input) {
           return input.is_ref() && input.type() != tf::DT_STRING;
         });
}

}  // namespace

bool IsInplaceOp(std::string_view op) { return absl::StartsWith(op, "Inplace"); }

bool WritesInPlace(const tf::Graph& graph, const tf::FunctionLibraryDefinition& library) {
  if (absl::c_any_of(graph.op_nodes(), [](const tf::Node* node) { return Writes(node->type_string()); }))
    return true;
  const tf::FunctionLibraryDefinition called = library.ReachableDefinitions(graph);
  return absl::c_any_of(called.ListFunctionNames(), [&](const std::string& name) {
    return absl::c_any_of(called.Find(name)->node_def(),
                          [](const tf::NodeDef& node) { return Writes(node.op()); });
  });
}

}  // namespace cpuopt
