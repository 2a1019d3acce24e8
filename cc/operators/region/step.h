#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// One op of a region, and how its work divides along the first axis: the batch.
class Step {
 public:
  // How the outputs for parts of the batch make the whole output.
  enum Join { kStack, kSum, kMean };

  // Appends its outputs to `values`, which its attribute `inputs` numbers.
  Step(const Attributes& attributes, std::vector<Operand>& values, int threads);

  const Dims& inputs() const { return inputs_; }
  const Dims& outputs() const { return outputs_; }
  const Plan& whole() const { return *whole_; }
  double cycles() const { return cycles_; }

  // Zero if the work does not divide.
  int64_t batch() const { return batch_; }
  // The other inputs are the same for every part.
  bool divides(size_t input) const { return divided_[input]; }
  Join join(size_t output) const { return joins_[output]; }
  // For one thread, and `size` elements of the batch. The undivided inputs count as constant. `cold` lists
  // the values that are not in the cache.
  Candidates<Plan> PlanPart(int64_t size, DimSpan cold = {}) const;

 private:
  void Divide();
  void DivideEinsum();
  void DivideProgram();
  // Divides the inputs from `first` on that span the first axis of `shape`, against which they broadcast.
  void DivideAligned(const Dims& shape, size_t first = 0);

  Attributes attributes_;
  std::vector<Operand> operands_;
  Dims inputs_, outputs_;
  std::shared_ptr<const Plan> whole_;
  double cycles_;
  int64_t batch_ = 0;
  std::vector<bool> divided_;
  std::vector<Join> joins_;
};

}  // namespace cpuopt
