#pragma once

#include "absl/status/statusor.h"
#include "cc/kernels/remapper.h"
#include "tensorflow/core/common_runtime/device_set.h"
#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/graph/graph.h"

namespace cpuopt {

bool HasBodies(const tensorflow::Node& node);
std::string FingerprintOf(const tensorflow::protobuf::MessageLite& message);

// Passes a graph, and the bodies of its control flow, through the remapper.
class GraphRewriter {
 public:
  // Only nodes on a local CPU among `devices` change; without `devices`, those not placed on anything else.
  // Rewritten bodies are added to `library` under new names.
  GraphRewriter(tensorflow::FunctionLibraryDefinition& library, const tensorflow::DeviceSet* devices,
                RemapperCallback callback = nullptr)
      : library_(library), devices_(devices), callback_(callback) {}

  // Accepts the stateless nodes that must run although nothing reads them. They are left as they are.
  std::function<bool(const tensorflow::Node&)> is_target = [](const tensorflow::Node&) { return false; };

  // A rewritten copy, or null if nothing changed.
  absl::StatusOr<std::unique_ptr<tensorflow::Graph>> Rewrite(const tensorflow::Graph& graph,
                                                             bool is_body = false) const;

  // The function with its calls inlined, rewritten, and its constants folded.
  absl::StatusOr<tensorflow::FunctionDef> RewriteAheadOfTime(const std::string& name) const;

 private:
  // Null if the node may change.
  const char* WhyForeign(const tensorflow::Node& node) const;
  bool MayRewrite(const tensorflow::Node& node) const { return !WhyForeign(node); }
  absl::StatusOr<std::unique_ptr<tensorflow::Graph>> Rewrite(const tensorflow::Graph& graph, bool is_body,
                                                             bool open_convolutions) const;
  absl::StatusOr<bool> RewriteBodies(tensorflow::Node& node) const;
  absl::StatusOr<bool> RewriteBody(tensorflow::NameAttrList& function) const;
  absl::Status Inline(tensorflow::Node& call, tensorflow::Graph& graph) const;

  tensorflow::FunctionLibraryDefinition& library_;
  const tensorflow::DeviceSet* devices_;
  RemapperCallback callback_;
};

}  // namespace cpuopt
