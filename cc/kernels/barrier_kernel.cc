// Passes a tensor on, and tells Grappler nothing about its unknown sizes. See tf_cpuopt/rules/grappler.py.

#include "cc/ops/shapes.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

constexpr char kBarrier[] = "_CpuoptBarrier";
REGISTER_OP(kBarrier)
    .Input("input: T")
    .Output("output: T")
    .Attr("T: type")
    .SetShapeFn([](tf::shape_inference::InferenceContext* c) {
      c->set_output(0, WithNewUnknownSizes(c, c->input(0), {}));
      return absl::OkStatus();
    });

class BarrierKernel : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  bool IsExpensive() override { return false; }
  void Compute(tf::OpKernelContext* context) override { context->set_output(0, context->input(0)); }
};
REGISTER_KERNEL_BUILDER(Name(kBarrier).Device(tf::DEVICE_CPU), BarrierKernel);

}  // namespace
}  // namespace cpuopt
