// Where TensorFlow hands over each graph that it instantiates.

#include <iostream>

#include "cc/base/counters.h"
#include "cc/base/settings.h"
#include "cc/kernels/graph_rewriter.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

// An input pipeline runs beside the model, and has its own ways to share the cores.
bool IsInputPipeline(const tf::GraphOptimizationPassOptions& options) {
  return options.function_def && options.function_def->attr().contains("_tf_data_function");
}

template <bool kForFunctions>
class Remap : public tf::GraphOptimizationPass {
 public:
  absl::Status Run(const tf::GraphOptimizationPassOptions& options) override {
    if (options.is_function_graph != kForFunctions || !options.graph || !options.flib_def ||
        IsInputPipeline(options)) {
      return absl::OkStatus();
    }
    GraphRewriter rewriter(*options.flib_def, options.device_set);
    absl::flat_hash_set<std::string> control_returns;
    if (options.function_def) {
      for (const auto& entry : options.function_def->control_ret()) control_returns.insert(entry.second);
    }
    rewriter.is_target = [&](const tf::Node& node) {
      // A session's graph has been pruned to what was asked for.
      const bool unread =
          absl::c_none_of(node.out_nodes(), [](const tf::Node* user) { return user->IsOp(); });
      return !node.op_def().is_stateful() && (kForFunctions ? control_returns.contains(node.name()) : unread);
    };
    auto rewritten = rewriter.Rewrite(**options.graph);
    if (!rewritten.ok()) {
      if (GetSettings().strict) return rewritten.status();
      if (static std::atomic<bool> logged = false; !logged.exchange(true)) {
        std::cerr
            << "tf_cpuopt could not rewrite a graph, which runs unchanged. Later failures are not logged.\n"
            << rewritten.status().message() << std::endl;
      }
    } else if (*rewritten) {
      *options.graph = std::move(*rewritten);
      ++counters.graphs_rewritten;
    }
    return absl::OkStatus();
  }
};

using RemapFunction = Remap<true>;
using RemapSession = Remap<false>;

// Before Grappler, whose fusions would hide the patterns.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_PLACEMENT, 100, RemapFunction);
// A session's feeds and fetches are not known any earlier.
REGISTER_OPTIMIZATION(tf::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, -100, RemapSession);

}  // namespace
}  // namespace cpuopt
