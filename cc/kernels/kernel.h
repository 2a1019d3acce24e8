#pragma once

#include "cc/base/weight_cache.h"
#include "cc/operators/registry.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace cpuopt {

// The OpKernel behind every op: it finds the plan for its inputs' shapes, allocates the outputs and runs.
class Kernel : public tensorflow::OpKernel {
 public:
  explicit Kernel(tensorflow::OpKernelConstruction* context);
  void Compute(tensorflow::OpKernelContext* context) override;

  // The executor then runs a chain of these on one thread. Each spreads over all the others, and two at
  // once would only compete for them and for the caches.
  bool IsExpensive() override { return false; }

 protected:
  using Tensors = absl::InlinedVector<const tensorflow::Tensor*, 32>;
  using Outputs = absl::InlinedVector<void*, 4>;

  const Attributes& attributes() const { return attributes_; }
  static Tensors InputsOf(tensorflow::OpKernelContext* context);
  // TensorFlow reports a failed allocation as a status. If it throws, it has left its allocator locked, and
  // the process must end.
  static absl::Status Allocating(absl::FunctionRef<absl::Status()> allocate) noexcept { return allocate(); }
  // Of an input that holds a shape: its values.
  Dims ShapeOf(const Tensors& inputs, int index) const;
  // Runs the plan for `inputs` into the op's outputs.
  void Produce(tensorflow::OpKernelContext* context, const Tensors& inputs);
  // Runs the plan for `inputs`, if `provide` gives it all its outputs.
  void Execute(tensorflow::OpKernelContext* context, const Tensors& inputs,
               absl::FunctionRef<void(const Plan&, Outputs&)> provide);

 private:
  virtual void Run(tensorflow::OpKernelContext* context);
  std::shared_ptr<const Plan> FindPlan(const Tensors& inputs, absl::Span<const void* const> data,
                                       const Threads& threads) const;
  std::string FusedSteps() const;
  std::string Describe(const Tensors& inputs, const Plan& plan) const;

  const Operator& operator_;
  Attributes attributes_;
  Dims shape_inputs_;
  std::string signature_;
  WeightCache weight_cache_;
};

}  // namespace cpuopt
