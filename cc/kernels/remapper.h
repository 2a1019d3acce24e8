#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorflow/core/framework/graph.pb.h"

namespace cpuopt {

// The way to the remapper in Python. Without one, as in a server that only loads the ops, no graph changes.

enum RemapperOutcome { kEdits, kFailure };

// Takes a serialized Snapshot, and passes the serialized edits, or the failure's text, to tf_cpuopt_reply.
using RemapperCallback = int (*)(const char* snapshot, size_t size, bool is_body, std::string* reply);

// Returns once no call to the last callback is in progress. `ops` are those that make a graph worth a call.
void SetRemapper(RemapperCallback callback, const std::vector<std::string>& ops);

// While this is set, the remapper wants nothing of this thread.
inline thread_local bool remapper_paused = false;

bool RemapperWants(const std::string& op);
// Asks `callback`, or the one that was set if that is null.
absl::StatusOr<tensorflow::GraphDef> AskRemapper(const tensorflow::GraphDef& snapshot, bool is_body,
                                                 RemapperCallback callback);

}  // namespace cpuopt
