#pragma once

#include "tensorflow/core/framework/tensor.h"

namespace cpuopt {

// Whether no one can reach the memory but through `root`.
bool IsOnlyOwnerOfMemory(const tensorflow::TensorBuffer& root);

}  // namespace cpuopt
