#include "cc/kernels/graph_exchange.h"

#include "cc/kernels/graph_shapes.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"
#include "tensorflow/core/graph/tensor_id.h"
#include "tensorflow/core/graph/validate.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

constexpr size_t kLargestConstantSent = 4096;

void Describe(const tf::Node& node, tf::NodeDef& def) {
  def.set_name(node.name());
  def.set_device(DeviceOf(node));
  const tf::AttrValue* value = node.IsConstant() ? node.attrs().Find("value") : nullptr;
  if (value && value->ByteSizeLong() > kLargestConstantSent) {
    def.set_op("Placeholder");
    tf::AddNodeAttr("dtype", value->tensor().dtype(), &def);
    tf::AddNodeAttr("shape", value->tensor().tensor_shape(), &def);
    tf::AddNodeAttr("_constant", true, &def);
  } else {
    def.set_op(node.type_string());
    *def.mutable_attr() = node.def().attr();
  }
  tf::AddNodeAttr("_types", node.output_types(), &def);

  for (int i = 0; i < node.num_inputs(); ++i) def.add_input();
  std::vector<std::string> controls;
  for (const tf::Edge* edge : node.in_edges()) {
    if (!edge->IsControlEdge()) {
      def.set_input(edge->dst_input(), absl::StrCat(edge->src()->name(), ":", edge->src_output()));
    } else if (edge->src()->IsOp()) {
      controls.push_back("^" + edge->src()->name());
    }
  }
  absl::c_sort(controls);
  def.mutable_input()->Add(controls.begin(), controls.end());
}

absl::Status Rewire(const tf::NodeDef& edit, const std::unordered_map<std::string, tf::Node*>& nodes,
                    tf::Graph& graph) {
  tf::Node* node = nodes.at(edit.name());
  for (const tf::Edge* edge : std::vector(node->in_edges().begin(), node->in_edges().end()))
    graph.RemoveEdge(edge);
  int slot = 0;
  for (const std::string& input : edit.input()) {
    const tf::TensorId id = tf::ParseTensorName(input);
    const auto source = nodes.find(std::string(id.node()));
    if (source == nodes.end()) return absl::InternalError(edit.name() + " reads the missing node " + input);
    if (id.index() != tf::Graph::kControlSlot) {
      TF_RETURN_IF_ERROR(graph.IsValidOutputTensor(source->second, id.index()));
      TF_RETURN_IF_ERROR(graph.IsValidInputTensor(node, slot));
      if (!tf::TypesCompatible(node->input_type(slot), source->second->output_type(id.index()))) {
        return absl::InternalError(edit.name() + " reads " + input + " as another type");
      }
    }
    graph.AddEdge(source->second, id.index(), node,
                  id.index() == tf::Graph::kControlSlot ? id.index() : slot++);
  }
  return absl::OkStatus();
}

}  // namespace

const std::string& DeviceOf(const tf::Node& node) {
  return node.has_assigned_device_name() ? node.assigned_device_name() : node.requested_device();
}

tf::GraphDef Snapshot(const tf::Graph& graph, absl::FunctionRef<const char*(const tf::Node&)> why_left) {
  std::vector<tf::Node*> order;
  tf::GetReversePostOrder(graph, &order, tf::NodeComparatorID(),
                          [](const tf::Edge& edge) { return !edge.src()->IsNextIteration(); });
  order.erase(std::remove_if(order.begin(), order.end(), [](tf::Node* node) { return !node->IsOp(); }),
              order.end());
  tf::GraphDef snapshot;
  *snapshot.mutable_versions() = graph.versions();
  for (const tf::Node* node : order) {
    tf::NodeDef& def = *snapshot.add_node();
    Describe(*node, def);
    if (const char* reason = why_left(*node)) tf::AddNodeAttr("_foreign", reason, &def);
  }
  AddShapes(order, snapshot);
  return snapshot;
}

absl::Status ApplyEdits(const tf::GraphDef& edits, tf::Graph& graph) {
  std::unordered_map<std::string, tf::Node*> nodes = graph.BuildNodeNameIndex();
  for (tf::NodeDef edit : edits.node()) {
    const auto existing = nodes.find(edit.name());
    if (edit.op().empty() && existing == nodes.end()) return absl::InternalError("No node " + edit.name());
    if (edit.op().empty() && !edit.attr().contains("_removed")) continue;
    if (existing != nodes.end()) {
      graph.RemoveNode(existing->second);
      nodes.erase(existing);
    }
    if (edit.op().empty()) continue;
    const tf::OpDef* op;
    TF_RETURN_IF_ERROR(graph.op_registry()->LookUpOpDef(edit.op(), &op));
    tf::AddDefaultsToNodeDef(*op, &edit);
    TF_RETURN_IF_ERROR(tf::ValidateNodeDef(edit, *op));
    TF_ASSIGN_OR_RETURN(tf::Node * node, graph.AddNode(edit));
    node->set_assigned_device_name(edit.device());
    nodes[edit.name()] = node;
  }
  for (const tf::NodeDef& edit : edits.node()) {
    if (!edit.attr().contains("_removed")) TF_RETURN_IF_ERROR(Rewire(edit, nodes, graph));
  }
  for (const tf::Node* node : graph.op_nodes()) {
    std::vector<const tf::Edge*> edges;
    TF_RETURN_IF_ERROR(node->input_edges(&edges));
  }
  tf::FixupSourceAndSinkEdges(&graph);
  return tf::graph::ValidateGraphHasNoCycle(graph);
}

}  // namespace cpuopt
