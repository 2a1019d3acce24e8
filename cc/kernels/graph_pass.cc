// Where TensorFlow hands over each graph that it instantiates.

#include <iostream>

#include "absl/strings/match.h"
#include "cc/base/counters.h"
#include "cc/base/settings.h"
#include "cc/kernels/graph_rewriter.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;
using Options = tf::GraphOptimizationPassOptions;

absl::Status Apply(const GraphRewriter& rewriter, std::unique_ptr<tf::Graph>& graph) {
  auto rewritten = rewriter.Rewrite(*graph);
  if (!rewritten.ok()) {
    if (GetSettings().strict) return rewritten.status();
    if (static std::atomic<bool> logged = false; !logged.exchange(true)) {
      std::cerr
          << "tf_cpuopt could not rewrite a graph, which runs unchanged. Later failures are not logged.\n"
          << rewritten.status().message() << std::endl;
    }
  } else if (*rewritten) {
    graph = std::move(*rewritten);
    ++counters.graphs_rewritten;
  }
  return absl::OkStatus();
}

// In a graph that has been pruned to what was asked for.
bool IsTarget(const tf::Node& node) {
  return !node.op_def().is_stateful() &&
         absl::c_none_of(node.out_nodes(), [](const tf::Node* user) { return user->IsOp(); });
}

// TensorFlow then stores each function as Grappler leaves it, for later processes, which may not want us.
bool FunctionsAreCachedOnDisk() {
  const char* directory = std::getenv("TF_GRAPH_CACHING");
  return directory && *directory;
}

// Before Grappler, whose fusions would hide the patterns.
class RemapFunction : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const Options& options) override {
    if (!options.is_function_graph || !options.graph || !options.flib_def || FunctionsAreCachedOnDisk())
      return absl::OkStatus();
    absl::flat_hash_set<std::string> control_returns;
    if (const tf::FunctionDef* function = options.function_def) {
      // An input pipeline runs beside the model, and has its own ways to share the cores.
      if (function->attr().contains("_tf_data_function")) return absl::OkStatus();
      for (const auto& entry : function->control_ret()) control_returns.insert(entry.second);
    }
    GraphRewriter rewriter(*options.flib_def, options.device_set);
    rewriter.is_target = [&](const tf::Node& node) {
      return !node.op_def().is_stateful() && control_returns.contains(node.name());
    };
    return Apply(rewriter, *options.graph);
  }
};
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PLACEMENT, 100, RemapFunction);

// After that cache. Here only its name tells an input pipeline's function.
class RemapCachedFunction : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const Options& options) override {
    if (!options.is_function_graph || !options.partition_graphs || !options.flib_def ||
        !FunctionsAreCachedOnDisk() || absl::StrContains(options.debug_filename_prefix, "Dataset_"))
      return absl::OkStatus();
    GraphRewriter rewriter(*options.flib_def, nullptr);
    rewriter.is_target = IsTarget;
    for (auto& [device, graph] : *options.partition_graphs) TF_RETURN_IF_ERROR(Apply(rewriter, graph));
    return absl::OkStatus();
  }
};
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PARTITIONING, -100, RemapCachedFunction);

// A partial run fetches some values before it feeds others, and follows its nodes by name.
bool IsFedWhileItRuns(const tf::Node* node) {
  bool by_client = false;
  return (node->IsSend() || node->IsRecv()) &&
         tf::TryGetNodeAttr(node->attrs(), "client_terminated", &by_client) && by_client;
}

// A session keeps one kernel for each stateful node's name, whatever is fetched. That is how a generator
// keeps its state, and no other node of ours has any.
void NameStatefulNodesByContent(tf::Graph& graph) {
  for (tf::Node* node : graph.op_nodes()) {
    const bool ours = absl::StartsWith(node->type_string(), "Cpuopt") || HasBodies(*node);
    if (!ours || !node->op_def().is_stateful() || node->type_string() == "CpuoptRandomUniform") continue;
    tf::NodeDef content = node->def();
    content.clear_input();
    node->set_name(absl::StrCat(node->name(), "/", FingerprintOf(content)));
  }
}

// A session's feeds and fetches are not known any earlier.
class RemapSession : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const Options& options) override {
    if (options.is_function_graph || !options.graph || !options.flib_def ||
        absl::c_any_of((*options.graph)->op_nodes(), IsFedWhileItRuns))
      return absl::OkStatus();
    GraphRewriter rewriter(*options.flib_def, options.device_set);
    rewriter.is_target = IsTarget;
    const tf::Graph* original = options.graph->get();
    TF_RETURN_IF_ERROR(Apply(rewriter, *options.graph));
    if (options.graph->get() != original) NameStatefulNodesByContent(**options.graph);
    return absl::OkStatus();
  }
};
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, -100, RemapSession);

}  // namespace
}  // namespace cpuopt
