#include "cc/kernels/graph_rewriter.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "cc/kernels/graph_exchange.h"
#include "cc/kernels/graph_writes.h"
#include "tensorflow/core/common_runtime/constant_folding.h"
#include "tensorflow/core/common_runtime/function_def_utils.h"
#include "tensorflow/core/common_runtime/inline_function_utils.h"
#include "tensorflow/core/framework/graph_to_functiondef.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/graph/algorithm.h"
#include "xla/tsl/lib/strings/proto_serialization.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

// Keras hands grouped and channels-first convolutions to XLA, each in a function of its own, only because
// TensorFlow's CPU kernels reject them. No user asked for that.
bool IsKerasConvolution(const tf::Node& node) {
  if (!node.IsPartitionedCall() || !node.num_outputs() || node.output_type(0) != tf::DT_FLOAT) return false;
  const std::string& name = node.attrs().Find("f")->func().name();
  for (const char* pass : {"__inference_", "__forward_", "__inference___backward_"}) {
    for (const char* function : {"_conv_xla_", "_jit_compiled_convolution_op_"}) {
      if (absl::StartsWith(name, absl::StrCat(pass, function))) return true;
    }
  }
  return false;
}

bool IsStockConvolution(const tf::Node* node) { return absl::StartsWith(node->type_string(), "Conv"); }

// The stock kernel gives zeros if it may write over its gradient, and a rewrite can remove the other reader
// that prevented it.
void ForbidOverwriting(tf::Node& node) {
  if (absl::StartsWith(node.type_string(), "MaxPool") && absl::StrContains(node.type_string(), "GradGrad"))
    node.AddAttr("_forward_input", std::vector{tf::OpKernelContext::Params::kNeverForward, 0});
}

// `original` with another body and name.
absl::StatusOr<tf::FunctionDef> WithBody(const tf::FunctionDef& original, const tf::Graph& body,
                                         const std::string& name) {
  auto control_return = [&](const tf::Node* node) -> std::optional<std::string> {
    for (const auto& [output, target] : original.control_ret()) {
      if (target == node->name()) return output;
    }
    return std::nullopt;
  };
  tf::FunctionDef copy;
  TF_RETURN_IF_ERROR(tf::GraphToFunctionDef(body, name, control_return, &copy));
  *copy.mutable_attr() = original.attr();
  // Callers and the Python loader rely on these, and the conversion keeps only their types.
  *copy.mutable_arg_attr() = original.arg_attr();
  for (int i = 0; i < copy.signature().input_arg_size(); ++i) {
    *copy.mutable_signature()->mutable_input_arg(i)->mutable_handle_data() =
        original.signature().input_arg(i).handle_data();
  }
  return copy;
}

// A gradient gives a conditional optional outputs, and then declares its first branch's shapes for all.
void ForgetWrongShapes(tf::Node& node) {
  if ((node.IsIfNode() || node.IsCaseNode()) && absl::c_contains(node.output_types(), tf::DT_VARIANT))
    node.AddAttr("output_shapes", std::vector<tf::PartialTensorShape>());
}

}  // namespace

bool HasBodies(const tf::Node& node) { return node.IsIfNode() || node.IsWhileNode() || node.IsCaseNode(); }

std::string FingerprintOf(const tf::protobuf::MessageLite& message) {
  return absl::StrCat(absl::Hex(tsl::DeterministicProtoHash64(message)));
}

const char* GraphRewriter::WhyForeign(const tf::Node& node) const {
  static constexpr char kCompiled[] = "compiled by XLA", kElsewhere[] = "placed on another device";
  for (const char* mark : {"_XlaCompile", "_XlaMustCompile"}) {
    const tf::AttrValue* value = node.attrs().Find(mark);
    if (value && value->b() && !IsKerasConvolution(node)) return kCompiled;
  }
  if (node.attrs().Find("_xla_compile_id") || node.attrs().Find("_tpu_replicate")) return kCompiled;
  if (devices_ && node.has_assigned_device_name()) {
    const tf::Device* device = devices_->FindDeviceByName(node.assigned_device_name());
    return device && device->IsLocal() && device->device_type() == tf::DEVICE_CPU ? nullptr : kElsewhere;
  }
  tf::DeviceNameUtils::ParsedName name;
  const bool here = tf::DeviceNameUtils::ParseFullName(DeviceOf(node), &name) &&
                    (!name.has_type || name.type == tf::DEVICE_CPU) &&
                    (!name.has_job || name.job == "localhost");
  return here ? nullptr : kElsewhere;
}

absl::StatusOr<std::unique_ptr<tf::Graph>> GraphRewriter::Rewrite(const tf::Graph& graph,
                                                                  bool is_body) const {
  auto wanted = [&](const tf::Node* node) {
    const bool holds_more = (HasBodies(*node) || IsKerasConvolution(*node)) && RemapperWants("Conv2D");
    return (holds_more || RemapperWants(node->type_string())) && MayRewrite(*node);
  };
  if (!callback_ && absl::c_none_of(graph.op_nodes(), wanted)) return nullptr;
  return Rewrite(graph, is_body, /*open_convolutions=*/true);
}

absl::StatusOr<std::unique_ptr<tf::Graph>> GraphRewriter::Rewrite(const tf::Graph& original, bool is_body,
                                                                  bool open_convolutions) const {
  const bool writes_in_place = WritesInPlace(original, library_);
  auto graph = std::make_unique<tf::Graph>(original.flib_def());
  graph->Copy(original);
  bool changed = false;
  std::vector<tf::Node*> calls;
  for (tf::Node* node : graph->op_nodes()) {
    if (writes_in_place || !MayRewrite(*node)) continue;
    if (open_convolutions && IsKerasConvolution(*node)) calls.push_back(node);
    if (!HasBodies(*node)) continue;
    TF_ASSIGN_OR_RETURN(const bool rewritten, RewriteBodies(*node));
    changed |= rewritten;
  }
  // A graph may carry its own copy of the library.
  for (const std::string& name : changed ? library_.ListFunctionNames() : std::vector<std::string>()) {
    const tf::OpDef* known;
    if (!graph->flib_def().LookUpOpDef(name, &known).ok())
      TF_RETURN_IF_ERROR(graph->mutable_flib_def()->AddFunctionDef(*library_.Find(name)));
  }
  const int first_inlined = graph->num_node_ids();
  for (tf::Node* call : calls) TF_RETURN_IF_ERROR(Inline(*call, *graph));
  tf::FixupSourceAndSinkEdges(graph.get());
  for (tf::Node* node : graph->op_nodes()) ForgetWrongShapes(*node);

  auto why_left = [&](const tf::Node& node) -> const char* {
    if (const char* reason = WhyForeign(node)) return reason;
    if (writes_in_place) return "the graph writes to a reference variable, or has an Inplace op";
    return !is_body && is_target(node) ? "it is run for its own sake" : nullptr;
  };
  TF_ASSIGN_OR_RETURN(const tf::GraphDef edits, AskRemapper(Snapshot(*graph, why_left), is_body, callback_));
  TF_RETURN_IF_ERROR(ApplyEdits(edits, *graph));
  for (tf::Node* node : graph->op_nodes()) {
    ForbidOverwriting(*node);
    // One that the remapper did not take can only run under XLA.
    if (!calls.empty() && node->id() >= first_inlined && IsStockConvolution(node))
      return Rewrite(original, is_body, false);
  }
  return changed || edits.node_size() ? std::move(graph) : nullptr;
}

absl::StatusOr<tf::FunctionDef> GraphRewriter::RewriteAheadOfTime(const std::string& name) const {
  const tf::FunctionDef* found = library_.Find(name);
  if (!found) return absl::NotFoundError("No function " + name);
  const tf::FunctionDef definition = *found;
  std::unique_ptr<tf::FunctionBody> body;
  TF_RETURN_IF_ERROR(tf::FunctionDefToBodyHelper(definition, tf::AttrSlice(), &library_, &body));
  constexpr int kMostCalls = 1 << 20;  // ends a recursion
  for (int id = 0, calls = 0; id < body->graph->num_node_ids() && calls < kMostCalls; ++id) {
    tf::Node* node = body->graph->FindNodeId(id);
    if (!node || !node->IsPartitionedCall() || IsKerasConvolution(*node) || !MayRewrite(*node)) continue;
    TF_RETURN_IF_ERROR(Inline(*node, *body->graph));
    ++calls;
  }
  tf::FixupSourceAndSinkEdges(body->graph);
  TF_ASSIGN_OR_RETURN(const std::unique_ptr<tf::Graph> rewritten, Rewrite(*body->graph));
  tf::Graph& graph = rewritten ? *rewritten : *body->graph;
  tf::ConstantFoldingOptions options;
  options.max_constant_size_in_bytes = 1 << 20;
  bool folded;
  tf::ConstantFold(options, nullptr, tf::Env::Default(), nullptr, &graph, &folded).IgnoreError();
  std::unordered_set<const tf::Node*> needed;
  for (const tf::Node* node : graph.op_nodes()) {
    const bool control_return = absl::c_any_of(
        definition.control_ret(), [&](const auto& entry) { return entry.second == node->name(); });
    if (control_return || node->IsArg() || node->IsRetval()) needed.insert(node);
  }
  tf::PruneForReverseReachability(&graph, needed);
  return WithBody(definition, graph, name);
}

absl::Status GraphRewriter::Inline(tf::Node& call, tf::Graph& graph) const {
  const tf::NameAttrList& function = call.attrs().Find("f")->func();
  const tf::FunctionDef* definition = library_.Find(function.name());
  if (!definition) return absl::NotFoundError("No function " + function.name());
  std::unique_ptr<tf::FunctionBody> body;
  TF_RETURN_IF_ERROR(
      tf::FunctionDefToBodyHelper(*definition, tf::AttrSlice(&function.attr()), &library_, &body));
  tf::InlineFunctionBodyOptions options;
  options.ignore_noinline = true;
  options.keep_caller_node = tf::InlineFunctionBodyOptions::KeepCallerNode::kTargetable;
  options.inlined_function_body_placer = tf::InlinedFunctionBodyPlacer::MultiDevice();
  options.output_control_src = tf::InlineFunctionBodyOptions::OutputControlSource::kControlOutputs;
  const std::string device = call.assigned_device_name();
  const int first = graph.num_node_ids();
  TF_RETURN_IF_ERROR(tf::InlineFunctionBody(library_, &graph, &call, body.get(), options));
  for (int id = first; id < graph.num_node_ids(); ++id) {
    if (tf::Node* node = graph.FindNodeId(id)) node->set_assigned_device_name(device);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> GraphRewriter::RewriteBodies(tf::Node& node) const {
  bool changed = false;
  for (auto [name, value] : std::map(node.def().attr().begin(), node.def().attr().end())) {
    std::vector<tf::NameAttrList*> functions;
    if (value.has_func()) functions.push_back(value.mutable_func());
    for (int i = 0; i < value.list().func_size(); ++i)
      functions.push_back(value.mutable_list()->mutable_func(i));
    for (tf::NameAttrList* function : functions) {
      TF_ASSIGN_OR_RETURN(const bool rewritten, RewriteBody(*function));
      if (!rewritten) continue;
      node.ClearAttr(name);
      node.AddAttr(name, value);
      changed = true;
    }
  }
  return changed;
}

absl::StatusOr<bool> GraphRewriter::RewriteBody(tf::NameAttrList& function) const {
  const tf::FunctionDef* found = library_.Find(function.name());
  if (!found || !function.attr().empty()) return false;
  const tf::FunctionDef definition = *found;
  std::unique_ptr<tf::FunctionBody> body;
  TF_RETURN_IF_ERROR(tf::FunctionDefToBodyHelper(definition, tf::AttrSlice(), &library_, &body));
  TF_ASSIGN_OR_RETURN(const std::unique_ptr<tf::Graph> rewritten, Rewrite(*body->graph, /*is_body=*/true));
  if (!rewritten) return false;

  TF_ASSIGN_OR_RETURN(tf::FunctionDef copy, WithBody(definition, *rewritten, function.name()));
  // By its content, so that no two rewrites of a session give one name to different functions.
  copy.mutable_signature()->set_name(absl::StrCat(function.name(), "_cpuopt_", FingerprintOf(copy)));
  TF_RETURN_IF_ERROR(library_.AddFunctionDef(copy));
  function.set_name(copy.signature().name());
  return true;
}

}  // namespace cpuopt
