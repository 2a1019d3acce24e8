// ReadVariableOp, for a variable from which packed copies are cached.
//
// A variable that was set from NumPy often borrows its memory, and nothing may be cached from memory that its
// lender could write to. This gives the variable a copy of its own, as TensorFlow's updates would.

#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

class ReadWeightKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;
  bool IsExpensive() override { return false; }

  void Compute(tf::OpKernelContext* context) override {
    OP_REQUIRES(context, context->input(0).NumElements() == 1,
                absl::InvalidArgumentError("Expected one resource handle"));
    const auto& handle = context->input(0).flat<tf::ResourceHandle>()(0);
    tf::core::RefCountPtr<tf::Var> variable;
    OP_REQUIRES(context, tf::LookupResource(context, handle, &variable).ok(),
                absl::FailedPreconditionError("Could not find variable " + handle.name() +
                                              ". It has been deleted or is uninitialized."));
    const tf::mutex_lock lock(*variable->mu());
    tf::Tensor& value = *variable->tensor();
    OP_REQUIRES(context, value.dtype() == tf::DT_FLOAT,
                absl::InvalidArgumentError("Trying to read a variable with the wrong dtype"));
    tf::TensorBuffer* buffer = tf::DMAHelper::buffer(&value);
    // Sparse updates write in place whoever else holds the buffer, and so make every read a copy.
    const bool sparse = variable->copy_on_read_mode;
    if (!buffer || (!sparse && buffer->root_buffer()->OwnsMemory())) return context->set_output(0, value);
    tf::Tensor* copy;
    OP_REQUIRES_OK(context, context->allocate_output(0, value.shape(), &copy));
    std::memcpy(copy->data(), value.data(), value.TotalBytes());
    if (!sparse) value = *copy;
  }
};

REGISTER_KERNEL_BUILDER(Name("CpuoptReadWeight").Device(tf::DEVICE_CPU), ReadWeightKernel);

}  // namespace
}  // namespace cpuopt
