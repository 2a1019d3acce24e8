// Grappler's inference applies what any node requires of a size to every tensor that shares it, earlier ones
// too, and some shape functions take two sizes for one. The rules trust these shapes, so while it works each
// node is swapped for a stand-in, which passes on only what is known to hold.

#include "cc/kernels/graph_shapes.h"

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "cc/ops/shapes.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/grappler/costs/graph_properties.h"
#include "tensorflow/core/grappler/grappler_item.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;
using tf::shape_inference::InferenceContext;

// The ops whose shape functions have been read, and give an output the unknown size of an input only where
// the kernel does. tests/rules/test_shapes.py and the random programs compare them with the real sizes.
bool KeepsSizes(std::string_view op) {
  static const auto& ops = *new absl::flat_hash_set<std::string_view>(absl::StrSplit(
      // Elementwise
      "Abs Add AddN AddV2 BiasAdd Cast Ceil CheckNumerics ClipByValue Cos Div DivNoNan Elu EluGrad "
      "EnsureShape "
      "Equal Erf Erfc Exp Expm1 FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Floor FloorDiv FloorMod "
      "Greater "
      "GreaterEqual IsFinite IsInf IsNan LeakyRelu LeakyReluGrad Less LessEqual Log Log1p LogicalAnd "
      "LogicalNot "
      "LogicalOr Maximum Minimum Mul MulNoNan Neg NotEqual OnesLike Pow PreventGradient RealDiv Reciprocal "
      "ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad Round Rsqrt RsqrtGrad SelectV2 Selu SeluGrad Sigmoid "
      "SigmoidGrad Sign Sin Snapshot Softplus SoftplusGrad Softsign SoftsignGrad Sqrt SqrtGrad Square "
      "SquaredDifference StopGradient Sub Tanh TanhGrad Xdivy Xlogy ZerosLike _MklFusedMish _MklSwish "
      // Along axes
      "All Any ArgMax ArgMin BiasAddGrad Cumsum LogSoftmax Max Mean Min Prod ReverseV2 Softmax "
      "SparseSoftmaxCrossEntropyWithLogits Sum "
      // Moving elements
      "ConcatV2 DepthToSpace ExpandDims GatherV2 MirrorPad OneHot Pack Pad PadV2 ResizeBilinear "
      "ResizeNearestNeighbor Slice SpaceToDepth Split Squeeze StridedSlice Tile Transpose Unpack "
      // Products and windows
      "AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv2D Conv3D DepthwiseConv2dNative Einsum "
      "FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 "
      "FusedBatchNormV3 MatMul MaxPool MaxPool3D MaxPool3DGrad MaxPoolGrad MaxPoolGradV2 MaxPoolV2 "
      "_FusedConv2D "
      "_FusedConv3D _FusedDepthwiseConv2dNative _FusedMatMul _MklFusedBatchMatMulV2",
      ' '));
  return ops.contains(op) || absl::StartsWith(op, "Cpuopt");
}

// The shapes that the op `_like` gives, without what it requires of its inputs. An unknown size is a new one,
// unless it is an input's and the op keeps sizes.
absl::Status StandInShapes(InferenceContext* c) {
  std::string like;
  TF_RETURN_IF_ERROR(c->GetAttr("_like", &like));
  const tf::OpRegistrationData* op = tf::OpRegistry::Global()->LookUp(like);
  if (!op || !op->shape_inference_fn) return tf::shape_inference::UnknownShape(c);
  const absl::Status status = op->shape_inference_fn(c);
  ForgetRequirements(c);
  TF_RETURN_IF_ERROR(status);

  std::vector<size_t> kept;
  for (int i = 0; KeepsSizes(like) && i < c->num_inputs(); ++i) {
    for (int axis = 0; axis < c->Rank(c->input(i)); ++axis)
      kept.push_back(c->Dim(c->input(i), axis).Handle());
  }
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, WithNewUnknownSizes(c, c->output(i), kept));
  return absl::OkStatus();
}

constexpr char kStandIn[] = "_CpuoptStandIn";
REGISTER_OP(kStandIn)
    .Input("inputs: input_types")
    .Output("outputs: output_types")
    .Attr("input_types: list(type) >= 0")
    .Attr("output_types: list(type) >= 0")
    .SetShapeFn(StandInShapes);

void StandIn(const tf::Node& node, tf::NodeDef& def) {
  if (def.op() == "SoftmaxCrossEntropyWithLogits") {  // whose shape function forgets that it broadcasts
    def.set_op("CpuoptCrossEntropy");
    tf::AddNodeAttr("Tlabels", tf::DT_FLOAT, &def);
  }
  tf::AddNodeAttr("_like", def.op(), &def);
  tf::SetAttrValue(node.input_types(), &(*def.mutable_attr())["input_types"]);
  tf::SetAttrValue(node.output_types(), &(*def.mutable_attr())["output_types"]);
  def.set_op(kStandIn);
}

// Grappler itself follows these: the edges of loops, and the values of constants and of shapes.
bool IsFollowedByGrappler(const tf::Node& node) {
  // What a branch requires holds only if it is taken.
  if (node.IsSwitch() || (node.IsEnter() && node.attrs().Find("is_constant")->b())) return false;
  if (node.IsControlFlow() || node.IsIdentity() || !node.num_inputs()) return true;
  if (!node.num_outputs()) return false;
  static const auto& measuring =
      *new absl::flat_hash_set<std::string_view>{"IdentityN", "Rank", "Shape", "ShapeN", "Size"};
  static const auto& arranging = *new absl::flat_hash_set<std::string_view>{
      "Cast", "ConcatV2", "Pack", "Slice", "Squeeze", "StridedSlice"};
  const bool integers = node.output_type(0) == tf::DT_INT32 || node.output_type(0) == tf::DT_INT64;
  return measuring.contains(node.type_string()) || (integers && arranging.contains(node.type_string()));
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
    if (!runs || !IsFollowedByGrappler(node)) StandIn(node, def);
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
