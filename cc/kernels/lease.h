#pragma once

#include "cc/base/weight_cache.h"
#include "tensorflow/core/framework/tensor.h"

namespace cpuopt {

// Which buffers packed weights may be cached from.
//
// TensorFlow's own updates never write to a buffer that someone else refers to. But whoever holds a tensor
// can: through DLPack, NumPy or an Inplace op. So a variable is read through a lease on its buffer, which is
// valid only while the variable alone holds that, and is revoked when the buffer is handed out.

// The tensor of a variable, for its readers. Needs the variable's lock.
tensorflow::Tensor Leased(const tensorflow::Tensor& value);

// Says that the tensor's buffer may be written from now on.
void Revoke(const tensorflow::Tensor& tensor);

// Of a constant or of what `Leased` gave. Nothing if its contents could change.
std::optional<WeightSource> AsWeightSource(const tensorflow::Tensor& tensor);

}  // namespace cpuopt
