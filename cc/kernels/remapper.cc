#include "cc/kernels/remapper.h"

#include <csignal>
#include <mutex>
#include <set>
#include <shared_mutex>

namespace cpuopt {
namespace {

struct Remapper {
  std::shared_mutex mutex;
  RemapperCallback callback = nullptr;
  std::set<std::string> ops;
};

Remapper& TheRemapper() {
  static Remapper& remapper = *new Remapper;
  return remapper;
}

}  // namespace

void SetRemapper(RemapperCallback callback, const std::vector<std::string>& ops) {
  std::unique_lock lock(TheRemapper().mutex);
  TheRemapper().callback = callback;
  TheRemapper().ops = {ops.begin(), ops.end()};
}

bool RemapperWants(const std::string& op) {
  std::shared_lock lock(TheRemapper().mutex);
  return TheRemapper().callback && TheRemapper().ops.count(op);
}

absl::StatusOr<tensorflow::GraphDef> AskRemapper(const tensorflow::GraphDef& snapshot, bool is_body,
                                                 RemapperCallback callback) {
  std::string request;
  if (!snapshot.SerializeToString(&request))
    return absl::InternalError("The graph is too large to serialize");
  tensorflow::GraphDef edits;
  std::shared_lock lock(TheRemapper().mutex);
  if (!callback && !(callback = TheRemapper().callback)) return edits;
  std::optional<std::string> reply;
  int outcome = callback(request.data(), request.size(), is_body, &reply);
  if (!reply) {
    // An exception cannot leave a callback. As with any native call, Python gets its Ctrl-C when the work is
    // done.
    outcome = callback(request.data(), request.size(), is_body, &reply);
    std::raise(SIGINT);
  }
  if (!reply) return absl::InternalError("The remapper was interrupted twice");
  if (outcome != kEdits || !edits.ParseFromString(*reply)) return absl::InternalError(*reply);
  return edits;
}

}  // namespace cpuopt
