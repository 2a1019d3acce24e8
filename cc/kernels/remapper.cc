#include "cc/kernels/remapper.h"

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
  return !remapper_paused && TheRemapper().callback && TheRemapper().ops.count(op);
}

absl::StatusOr<tensorflow::GraphDef> AskRemapper(const tensorflow::GraphDef& snapshot, bool is_body,
                                                 RemapperCallback callback) {
  std::string request;
  if (!snapshot.SerializeToString(&request))
    return absl::InternalError("The graph is too large to serialize");
  tensorflow::GraphDef edits;
  std::shared_lock lock(TheRemapper().mutex);
  if (!callback && !(callback = TheRemapper().callback)) return edits;
  std::string reply;
  const int outcome = callback(request.data(), request.size(), is_body, &reply);
  if (outcome != kEdits || !edits.ParseFromString(reply)) return absl::InternalError(reply);
  return edits;
}

}  // namespace cpuopt
