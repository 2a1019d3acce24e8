// Grappler's inference applies what any node requires of a size to every tensor that shares it, earlier ones
// too. That is wrong if the node may never run, or if a shape function has taken two sizes for one. So those
// nodes are swapped for a stand-in while it works.

#include "cc/kernels/graph_shapes.h"

#include "absl/container/flat_hash_set.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/grappler/costs/graph_properties.h"
#include "tensorflow/core/grappler/grappler_item.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;
using tf::shape_inference::InferenceContext;

// The shapes that the op named by `_like` gives, if any is, with a new symbol for each unknown size.
absl::Status UnrelatedShapes(InferenceContext* c) {
  std::string like;
  TF_RETURN_IF_ERROR(c->GetAttr("_like", &like));
  if (!like.empty()) {
    const tf::OpRegistrationData* op;
    TF_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUp(like, &op));
    TF_RETURN_IF_ERROR(op->shape_inference_fn(c));
  }
  for (int i = 0; i < c->num_outputs(); ++i) {
    std::vector<tf::shape_inference::DimensionHandle> dims;
    const int rank = like.empty() ? InferenceContext::kUnknownRank : c->Rank(c->output(i));
    for (int axis = 0; axis < rank; ++axis) dims.push_back(c->MakeDim(c->Value(c->Dim(c->output(i), axis))));
    c->set_output(i, rank < 0 ? c->UnknownShape() : c->MakeShape(dims));
  }
  return absl::OkStatus();
}

constexpr char kStandIn[] = "_CpuoptStandIn";
REGISTER_OP(kStandIn)
    .Input("inputs: input_types")
    .Output("outputs: output_types")
    .Attr("input_types: list(type) >= 0")
    .Attr("output_types: list(type) >= 0")
    .SetShapeFn(UnrelatedShapes);

void StandIn(const tf::Node& node, const std::string& like, tf::NodeDef& def) {
  def.set_op(kStandIn);
  tf::AddNodeAttr("_like", like, &def);
  tf::SetAttrValue(node.input_types(), &(*def.mutable_attr())["input_types"]);
  tf::SetAttrValue(node.output_types(), &(*def.mutable_attr())["output_types"]);
}

bool StartsABranch(const tf::Node& node) {
  return node.IsSwitch() || (node.IsEnter() && node.attrs().Find("is_constant")->b());
}

bool ConfusesSizes(const tf::Node& node) {
  return node.type_string() == "SpaceToBatchND" || node.type_string() == "BatchToSpaceND" ||
         node.type_string() == "SpaceToBatch" || node.type_string() == "BatchToSpace";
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
                      !node.num_outputs() || def.attr().contains("_foreign");
    if (runs) needed.insert(node.in_nodes().begin(), node.in_nodes().end());
    if (!runs || StartsABranch(node) || ConfusesSizes(node))
      StandIn(node, runs ? node.type_string() : "", def);
  }

  tf::grappler::GraphProperties properties(item);
  const bool inferred =
      properties.InferStatically(/*assume_valid_feeds=*/true, /*aggressive_shape_inference=*/true, false)
          .ok();
  for (tf::NodeDef& def : *snapshot.mutable_node()) {
    auto& shapes = *(*def.mutable_attr())["_shapes"].mutable_list();
    if (!inferred) continue;
    for (const auto& output : properties.GetOutputProperties(def.name()))
      *shapes.add_shape() = output.shape();
  }
}

}  // namespace cpuopt
