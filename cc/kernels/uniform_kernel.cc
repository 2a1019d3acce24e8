// RandomUniform and StatelessRandomUniformV2, with the same streams of numbers.

#include "cc/kernels/kernel.h"
#include "tensorflow/core/kernels/random_ops_util.h"
#include "tensorflow/core/util/guarded_philox_random.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

class UniformKernel : public Kernel {
 public:
  using Kernel::Kernel;

 protected:
  void Draw(tf::OpKernelContext* context, const tf::random::PhiloxRandom& generator) {
    tf::Tensor state(tf::DT_INT32, {6});
    std::copy_n(&generator.key()[0], 2,
                std::copy_n(&generator.counter()[0], 4, state.flat<int32_t>().data()));
    Produce(context, {&context->input(0), &state});
  }
};

class StatelessKernel : public UniformKernel {
 public:
  using UniformKernel::UniformKernel;

 private:
  void Run(tf::OpKernelContext* context) override {
    const tf::Tensor &key = context->input(1), &counter = context->input(2);
    if (key.dims() != 1 || key.NumElements() != 1)
      throw InvalidArgument("key must have shape [1], not ", key.shape().DebugString());
    Require(counter.dims() == 1 && counter.NumElements() >= 2,
            "counter must be a vector with length at least 2");
    Draw(context,
         tf::GetPhiloxRandomFromCounterKeyMem(counter.flat<uint64_t>().data(), key.flat<uint64_t>().data()));
  }
};

class StatefulKernel : public UniformKernel {
 public:
  explicit StatefulKernel(tf::OpKernelConstruction* context) : UniformKernel(context) {
    OP_REQUIRES_OK(context, generator_.Init(context));
  }

 private:
  void Run(tf::OpKernelContext* context) override {
    constexpr int kSkippedForEachNumber = 256;  // by TensorFlow's kernel
    const int64_t count = Product(ShapeOf(InputsOf(context), 0));
    Require(count <= int64_t{1} << 50, "Cannot draw ", count, " numbers");
    Draw(context, generator_.ReserveRandomOutputs(count, kSkippedForEachNumber));
  }

  tf::GuardedPhiloxRandom generator_;
};

REGISTER_KERNEL_BUILDER(Name("CpuoptStatelessUniform").Device(tf::DEVICE_CPU), StatelessKernel);
REGISTER_KERNEL_BUILDER(Name("CpuoptRandomUniform").Device(tf::DEVICE_CPU), StatefulKernel);

}  // namespace
}  // namespace cpuopt
