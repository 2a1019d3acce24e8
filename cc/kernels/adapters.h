#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cc/operators/registry.h"
#include "tensorflow/core/framework/node_def.pb.h"

namespace cpuopt {

// Reads the settings and caps the instruction sets, once. Throws InvalidArgument.
void Initialize();

// The operators throw; TensorFlow expects a status.
absl::Status Guarded(absl::FunctionRef<void()> body);

Attributes AttributesOf(const tensorflow::NodeDef& node);
DataType TypeOf(tensorflow::DataType type);

}  // namespace cpuopt
