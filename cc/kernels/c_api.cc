// What tf_cpuopt/native.py calls through ctypes. Results come back as a serialized NameAttrList, whose
// name is an error message or empty.

#include <thread>

#include "absl/strings/str_split.h"
#include "cc/base/counters.h"
#include "cc/base/cpu.h"
#include "cc/base/settings.h"
#include "cc/base/weight_cache.h"
#include "cc/kernels/adapters.h"
#include "cc/kernels/graph_rewriter.h"
#include "cc/kernels/remapper.h"
#include "cc/onednn/primitive.h"
#include "cc/simd/arithmetic.h"
#include "cc/simd/target.h"
#include "tensorflow/core/framework/attr_value_util.h"

#define CPUOPT_EXPORT extern "C" __attribute__((visibility("default")))

namespace cpuopt {
namespace {

namespace tf = tensorflow;

using Receiver = void (*)(const char* data, size_t size);

class Answer {
 public:
  template <class T>
  void Set(const char* name, const T& value) {
    tf::SetAttrValue(value, &(*fields_.mutable_attr())[name]);
  }

  static void Send(Receiver receive, absl::FunctionRef<void(Answer&)> fill) {
    Answer answer;
    answer.fields_.set_name(Guarded([&] { Initialize(), fill(answer); }).message());
    const std::string bytes = answer.fields_.SerializeAsString();
    receive(bytes.data(), bytes.size());
  }

 private:
  tf::NameAttrList fields_;
};

}  // namespace

CPUOPT_EXPORT void tf_cpuopt_set_remapper(RemapperCallback callback, const char* ops) {
  SetRemapper(callback, absl::StrSplit(ops, ' '));
}

CPUOPT_EXPORT bool tf_cpuopt_exchange_paused(bool paused) { return std::exchange(remapper_paused, paused); }

CPUOPT_EXPORT int tf_cpuopt_call_on_new_thread(RemapperCallback callback, const char* snapshot, size_t size,
                                               bool is_body, std::string* reply) {
  int outcome = kFailure;
  const absl::Status status =
      Guarded([&] { std::thread([&] { outcome = callback(snapshot, size, is_body, reply); }).join(); });
  if (!status.ok()) *reply = status.message();
  return outcome;
}

CPUOPT_EXPORT void tf_cpuopt_reply(std::string* reply, const char* data, size_t size) {
  reply->assign(data, size);
}

CPUOPT_EXPORT void tf_cpuopt_configuration(Receiver receive) {
  Answer::Send(receive, [](Answer& answer) {
    const Settings& settings = GetSettings();
    answer.Set("enabled", settings.enabled);
    answer.Set("precision", settings.precision);
    answer.Set("skip_rules", settings.skip_rules);
    answer.Set("verbose", settings.verbose);
    answer.Set("format_version", kFormatVersion);
    answer.Set("isa", simd::TargetName());
    answer.Set("multiplies_bfloat16", simd::Bfloat16().speed > 1);
    answer.Set("l2_cache_bytes", L2CacheBytes());
    answer.Set("onednn_version", onednn::Version());
    std::vector<std::string> steps;
    std::vector<int> shape_inputs;
    for (const Operator& known : kOperators) {
      if (known.traits & Operator::kStep)
        steps.push_back(known.op), shape_inputs.push_back(known.shape_input);
    }
    answer.Set("region_steps", absl::Span<const std::string>(steps));
    answer.Set("region_shape_inputs", absl::Span<const int>(shape_inputs));
  });
}

CPUOPT_EXPORT void tf_cpuopt_stats(Receiver receive) {
  Answer::Send(receive, [](Answer& answer) {
    WeightCache::Sweep();
    answer.Set("graphs_rewritten", counters.graphs_rewritten.load());
    answer.Set("kernel_calls", counters.kernel_calls.load());
    answer.Set("plan_hits", counters.plan_hits.load());
    answer.Set("plan_misses", counters.plan_misses.load());
    answer.Set("weight_packs", counters.weight_packs.load());
    answer.Set("weight_bytes", counters.weight_bytes.load());
    answer.Set("cache_bytes", counters.plan_bytes + counters.scratch_bytes);
  });
}

// Rewrites the function `name` of a serialized FunctionDefLibrary ahead of time, with its calls inlined.
// Answers with the library of what that needs, as `library`.
CPUOPT_EXPORT void tf_cpuopt_rewrite_function(Receiver receive, RemapperCallback callback, const char* data,
                                              size_t size, const char* name) {
  Answer::Send(receive, [&](Answer& answer) {
    tf::FunctionDefLibrary functions;
    Require(functions.ParseFromArray(data, size), "Not a FunctionDefLibrary");
    tf::FunctionLibraryDefinition library(tf::OpRegistry::Global(), functions);
    const auto rewritten = GraphRewriter(library, nullptr, callback).RewriteAheadOfTime(name);
    Require(rewritten.ok(), rewritten.status().message());
    functions = library.ReachableDefinitions(*rewritten).ToProto();
    *functions.add_function() = *rewritten;
    answer.Set("library", tf::Tensor(tf::tstring(functions.SerializeAsString())));
  });
}

// `node` is a serialized NodeDef with every attribute, and with `_shapes` and `_types` for its inputs.
CPUOPT_EXPORT void tf_cpuopt_candidates(Receiver receive, const char* data, size_t size, int threads) {
  Answer::Send(receive, [&](Answer& answer) {
    tf::NodeDef node;
    Require(node.ParseFromArray(data, size), "Not a NodeDef");
    const Attributes attributes = AttributesOf(node);
    Problem problem{attributes, {}, threads};
    for (const auto& shape : node.attr().at("_shapes").list().shape()) {
      const int index = problem.inputs.size();
      Operand& input = problem.inputs.emplace_back();
      for (const auto& dim : shape.dim()) input.shape.push_back(dim.size());
      input.type = TypeOf(node.attr().at("_types").list().type(index));
      input.constant = absl::c_linear_search(attributes.Ints("constant_inputs"), index);
    }
    std::vector<std::string> names, descriptions;
    std::vector<int64_t> scratch_bytes;
    for (const auto& candidate : CheapestFirst(CandidatesFor(problem))) {
      const std::unique_ptr<Plan> plan = candidate.Make();
      if (!plan) continue;
      names.push_back(candidate.algorithm), descriptions.push_back(plan->algorithm),
          scratch_bytes.push_back(plan->scratch_bytes);
    }
    answer.Set("names", absl::Span<const std::string>(names));
    answer.Set("descriptions", absl::Span<const std::string>(descriptions));
    answer.Set("scratch_bytes", absl::Span<const int64_t>(scratch_bytes));
  });
}

}  // namespace cpuopt
