// Grappler's inference applies what any node requires of a size to every tensor that shares it, earlier ones
// too, and some shape functions take two sizes for one. The rules trust these shapes, so the nodes that would
// mislead them are swapped for a stand-in while it works.

#include "cc/kernels/graph_shapes.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/grappler/costs/graph_properties.h"
#include "tensorflow/core/grappler/grappler_item.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;
using tf::shape_inference::InferenceContext;

template <class List>
void Forget(const List& merges) {
  const_cast<List&>(merges).clear();
}

// The shapes that the op `_like` gives, without what it requires of its inputs. If `_unrelated`, each unknown
// size is a new one.
absl::Status StandInShapes(InferenceContext* c) {
  std::string like;
  bool unrelated;
  TF_RETURN_IF_ERROR(c->GetAttr("_like", &like));
  TF_RETURN_IF_ERROR(c->GetAttr("_unrelated", &unrelated));
  const tf::OpRegistrationData* op;
  TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUp(like, &op));
  TF_RETURN_IF_ERROR(
      (op->shape_inference_fn ? op->shape_inference_fn : tf::shape_inference::UnknownShape)(c));
  Forget(c->MergedShapes()), Forget(c->MergedDims());
  for (int i = 0; unrelated && i < c->num_outputs(); ++i) {
    const tf::shape_inference::ShapeHandle shape = c->output(i);
    std::vector<tf::shape_inference::DimensionHandle> dims;
    for (int axis = 0; axis < c->Rank(shape); ++axis)
      dims.push_back(c->MakeDim(c->Value(c->Dim(shape, axis))));
    c->set_output(i, c->RankKnown(shape) ? c->MakeShape(dims) : c->UnknownShape());
  }
  return absl::OkStatus();
}

constexpr char kStandIn[] = "_CpuoptStandIn";
REGISTER_OP(kStandIn)
    .Input("inputs: input_types")
    .Output("outputs: output_types")
    .Attr("input_types: list(type) >= 0")
    .Attr("output_types: list(type) >= 0")
    .SetShapeFn(StandInShapes);

void StandIn(const tf::Node& node, bool unrelated, tf::NodeDef& def) {
  tf::AddNodeAttr("_like", def.op(), &def), tf::AddNodeAttr("_unrelated", unrelated, &def);
  tf::SetAttrValue(node.input_types(), &(*def.mutable_attr())["input_types"]);
  tf::SetAttrValue(node.output_types(), &(*def.mutable_attr())["output_types"]);
  def.set_op(kStandIn);
}

// What a branch requires holds only if it is taken.
bool StartsABranch(const tf::Node& node) {
  return node.IsSwitch() || (node.IsEnter() && node.attrs().Find("is_constant")->b());
}

// A variable, a list or a loop has one symbol for a size that may change.
bool HoldsChangingSizes(const tf::Node& node) {
  auto is_store = [](tf::DataType type) {
    return type == tf::DT_RESOURCE || type == tf::DT_VARIANT || tf::IsRefType(type);
  };
  if (node.IsControlFlow() || node.IsFunctionCall() || node.IsRetval()) return false;
  return node.IsWhileNode() || absl::c_any_of(node.input_types(), is_store);
}

// Their shape functions use one symbol for all the spatial axes.
bool ConfusesAxes(const tf::Node& node) {
  return absl::StartsWith(node.type_string(), "SpaceToBatch") ||
         absl::StartsWith(node.type_string(), "BatchToSpace");
}

// A rule may replace these with what checks less, if the shapes are known to fit for some other reason.
bool MayLoseItsCheck(const tf::Node& node) {
  const std::string& op = node.type_string();
  return op == "AddN" || op == "BiasAdd" || op == "Squeeze" || absl::StartsWith(op, "FusedBatchNorm") ||
         (absl::EndsWith(op, "Grad") && node.num_inputs() == 2);
}

}  // namespace

void AddShapes(absl::Span<const tf::Node* const> nodes, tf::GraphDef& snapshot) {
  tf::grappler::GrapplerItem item;
  item.graph = snapshot;
  absl::flat_hash_set<const tf::Node*> needed;
  for (int i = nodes.size() - 1; i >= 0; --i) {
    const tf::Node& node = *nodes[i];
    tf::NodeDef& def = *item.graph.mutable_node(i);
    const bool runs = needed.contains(&node) || node.op_def().is_stateful() || node.IsControlFlow() ||
                      node.IsFunctionCall() || !node.num_outputs() || def.attr().contains("_foreign");
    if (runs) needed.insert(node.in_nodes().begin(), node.in_nodes().end());
    const bool unrelated = StartsABranch(node) || HoldsChangingSizes(node) || ConfusesAxes(node);
    if (unrelated || !runs || MayLoseItsCheck(node)) StandIn(node, unrelated, def);
  }

  // The aggressive kind runs nodes on the shape of a scalar without initializing it.
  tf::grappler::GraphProperties properties(item);
  const bool inferred =
      properties.InferStatically(/*assume_valid_feeds=*/true, /*aggressive_shape_inference=*/false, false)
          .ok();
  for (tf::NodeDef& def : *snapshot.mutable_node()) {
    auto& shapes = *(*def.mutable_attr())["_shapes"].mutable_list();
    if (!inferred) continue;
    for (const auto& output : properties.GetOutputProperties(def.name()))
      *shapes.add_shape() = output.shape();
  }
}

}  // namespace cpuopt
