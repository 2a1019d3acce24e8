// Runs an elementwise program over resource variables, and assigns its results to them.

#include <deque>

#include "cc/kernels/kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace cpuopt {
namespace {

namespace tf = tensorflow;

class UpdateKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  void Run(tf::OpKernelContext* context) override {
    std::vector<tf::core::RefCountPtr<tf::Var>> variables(attributes().Int("count"));
    std::vector<decltype(variables[0]->mu())> mutexes;
    for (size_t i = 0; i < variables.size(); ++i) {
      Require(context->input(i).NumElements() == 1, "Expected one resource handle");
      OP_REQUIRES_OK(context, tf::LookupResource(context, context->input(i).flat<tf::ResourceHandle>()(0),
                                                 &variables[i]));
      mutexes.push_back(variables[i]->mu());
    }
    // In the order of their addresses, as TensorFlow's own training ops take them.
    absl::c_sort(mutexes);
    mutexes.erase(std::unique(mutexes.begin(), mutexes.end()), mutexes.end());
    std::deque<tf::mutex_lock> locks;
    for (auto* mutex : mutexes) locks.emplace_back(*mutex);

    Tensors inputs = InputsOf(context);
    for (size_t i = 0; i < variables.size(); ++i) {
      OP_REQUIRES(context, variables[i]->is_initialized,
                  absl::FailedPreconditionError("Attempting to use an uninitialized variable"));
      inputs[i] = variables[i]->tensor();
      Require(inputs[i]->dtype() == tf::DT_FLOAT, "Expected a float32 variable");
    }
    const Dims& assigned = attributes().Ints("assigned");
    std::vector<tf::Tensor> values(assigned.size());
    Execute(context, inputs, [&](const Plan& plan, Outputs& outputs) {
      Require(plan.outputs.size() == assigned.size(), "Each result needs a variable");
      for (size_t i = 0; i < assigned.size(); ++i) {
        Require(size_t(assigned[i]) < variables.size(), "No variable ", assigned[i]);
        const tf::Tensor& old = *inputs[assigned[i]];
        Require(plan.outputs[i].type == DataType::kFloat32 &&
                    tf::TensorShape(plan.outputs[i].shape) == old.shape(),
                "Cannot update a variable of shape ", old.shape().DebugString(), " with a value of shape ",
                ToString(plan.outputs[i].shape));
        // Whoever still reads the old value keeps it.
        if (old.RefCountIsOne()) {
          values[i] = old;
        } else {
          OP_REQUIRES_OK(context, Allocating([&] {
                           return context->allocate_temp(tf::DT_FLOAT, old.shape(), &values[i]);
                         }));
        }
        outputs.push_back(values[i].data());
      }
    });
    for (size_t i = 0; i < assigned.size() && context->status().ok(); ++i)
      *variables[assigned[i]]->tensor() = values[i];
  }
};

REGISTER_KERNEL_BUILDER(Name("CpuoptUpdate").Device(tf::DEVICE_CPU), UpdateKernel);

}  // namespace
}  // namespace cpuopt
