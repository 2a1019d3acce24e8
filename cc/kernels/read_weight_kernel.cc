// ReadVariableOp, for a variable from which packed copies may be cached. See lease.h.

#include "cc/kernels/lease.h"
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
    const tf::tf_shared_lock lock(*variable->mu());
    const tf::Tensor& value = *variable->tensor();
    OP_REQUIRES(context, value.dtype() == output_type(0),
                absl::InvalidArgumentError("Trying to read a variable with the wrong dtype"));
    // Sparse updates write in place whoever else holds the buffer, and so make every read a copy.
    if (!variable->copy_on_read_mode) return context->set_output(0, Leased(value));
    tf::Tensor* copy;
    OP_REQUIRES_OK(context, context->allocate_output(0, value.shape(), &copy));
    std::copy_n(value.tensor_data().data(), value.TotalBytes(), static_cast<char*>(copy->data()));
  }
};

REGISTER_KERNEL_BUILDER(Name("CpuoptReadWeight").Device(tf::DEVICE_CPU), ReadWeightKernel);
REGISTER_KERNEL_BUILDER(Name("_CpuoptReadBytes").Device(tf::DEVICE_CPU), ReadWeightKernel);

}  // namespace
}  // namespace cpuopt
