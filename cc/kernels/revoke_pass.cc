// Marks the places where a graph hands a buffer to someone who may write to it. See lease.h.

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "cc/kernels/graph_writes.h"
#include "cc/kernels/lease.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/graph/node_builder.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

constexpr char kRevoke[] = "_CpuoptRevoke";
REGISTER_OP(kRevoke)
    .Input("input: T")
    .Output("output: T")
    .Attr("T: type")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

class RevokeKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* context) override {
    Revoke(context->input(0));
    context->set_output(0, context->input(0));
  }
};
REGISTER_KERNEL_BUILDER(Name(kRevoke).Device(tf::DEVICE_CPU), RevokeKernel);

bool IsWeightType(tf::DataType type) {
  return type == tf::DT_FLOAT || type == tf::DT_INT8 || type == tf::DT_QINT8;
}

bool MayGiveAWeight(const tf::Node* node) {
  auto is_handle = [](tf::DataType type) { return type == tf::DT_RESOURCE; };
  return absl::StartsWith(node->type_string(), "Cpuopt") ||
         (absl::c_any_of(node->input_types(), is_handle) &&
          absl::c_any_of(node->output_types(), IsWeightType));
}

bool IsOnThisHostsCpu(const tf::Node& node) {
  tf::DeviceNameUtils::ParsedName name;
  return tf::DeviceNameUtils::ParseFullName(node.assigned_device_name(), &name) &&
         name.type == tf::DEVICE_CPU && name.job == "localhost";
}

absl::Status RevokeAlong(const tf::Edge& edge, tf::Graph& graph) {
  tf::Node* revoke;
  TF_RETURN_IF_ERROR(tf::NodeBuilder(graph.NewName(edge.dst()->name() + "/cpuopt_revoke"), kRevoke)
                         .Input(edge.src(), edge.src_output())
                         .Device(edge.dst()->assigned_device_name())
                         .AssignedDevice(edge.dst()->assigned_device_name())
                         .Finalize(&graph, &revoke));
  return graph.UpdateEdge(revoke, 0, edge.dst(), edge.dst_input());
}

// As tf_cpuopt.ops calls it eagerly, to pass the result to one of our ops and to no one else.
bool IsOnlyALease(const tf::Graph& graph) {
  return absl::c_all_of(graph.op_nodes(), [](const tf::Node* node) {
    return node->IsArg() || node->IsRetval() || absl::StrContains(node->type_string(), "CpuoptRead");
  });
}

absl::Status AddRevocations(tf::Graph& graph) {
  if (IsOnlyALease(graph)) return absl::OkStatus();
  const bool has_weights = absl::c_any_of(graph.op_nodes(), MayGiveAWeight);
  std::vector<const tf::Edge*> edges;
  for (const tf::Edge* edge : graph.edges()) {
    const tf::Node& user = *edge->dst();
    if (edge->IsControlEdge() || !IsWeightType(edge->src()->output_type(edge->src_output()))) continue;
    const bool leaves = user.IsRetval() || user.IsSend() || absl::StrContains(user.type_string(), "PyFunc");
    const bool is_written = IsInplaceOp(user.type_string()) && edge->dst_input() == 0;
    if ((is_written || (has_weights && leaves)) && IsOnThisHostsCpu(user)) edges.push_back(edge);
  }
  for (const tf::Edge* edge : edges) TF_RETURN_IF_ERROR(RevokeAlong(*edge, graph));
  return absl::OkStatus();
}

// Also while the remapper is off, since graphs that it has rewritten go on running.
class AddRevocationsPass : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (!options.partition_graphs) return absl::OkStatus();
    for (auto& [device, graph] : *options.partition_graphs) TF_RETURN_IF_ERROR(AddRevocations(*graph));
    return absl::OkStatus();
  }
};

REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PARTITIONING, 100, AddRevocationsPass);

}  // namespace
}  // namespace cpuopt
