#pragma once

#include "cc/operators/plan.h"
#include "cc/simd/epilogue.h"

namespace cpuopt {

// The part of an operator before its epilogue. It has one output.
struct Core : Planned {
  virtual void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const = 0;

  // Whether each residual is read before its output is first written, so that they may share a buffer.
  bool allows_residual_in_place = false;
  // Otherwise its output and its residual are always float32.
  bool finishes_narrow = false;
  std::vector<int> reusable_inputs;
};

// The steps of a `fused_ops` attribute, fitted to the shapes of one problem.
//
// The leading steps that fit simd::Epilogue run inside the core. Whatever follows, such as an addend that
// turns out to broadcast the result, runs as an elementwise program.
class Fusion {
 public:
  struct Steps {
    std::vector<std::string> names;
    float epsilon, alpha;
    int first_arg;  // the index, among the inputs, of the first step's operand

    static Steps Of(const Problem& problem, int first_arg);
    int arg_count() const;
  };

  // The last `column_axes` axes of the core's output, `shape`, are the epilogue's columns.
  Fusion(const Steps& steps, const Problem& problem, Dims shape, int column_axes);

  Operand output() const { return rest_ ? rest_->outputs[0] : Operand{shape_, output_type_}; }
  // The input that the core adds as a residual, or -1.
  int residual_input() const { return residual_; }
  bool has_rest() const { return rest_ != nullptr; }

  // The fusion with one call's data.
  class Bound {
   public:
    Bound(const Fusion& fusion, const Call& call, void* out);
    Bound(const Bound&) = delete;
    const simd::Epilogue& epilogue() const { return epilogue_; }
    Target core_out() const { return fusion_.rest_ ? unfinished_.get() : Target(out_, fusion_.output_type_); }
    // Runs the remaining steps, after the core.
    void Finish(const Call& call) const;

   private:
    const Fusion& fusion_;
    void* out_;
    simd::ByteRounding rounding_;
    Derived folded_;
    Scratch<float> unfinished_;
    simd::Epilogue epilogue_;
  };

 private:
  // A per-column operand and what becomes of it.
  struct Term {
    enum Role { kBias, kMean, kScale, kVariance, kShift } role;
    int input;
    Dims strides;
  };

  bool Absorb(const std::string& step, int input, const Problem& problem);
  void PlanRest(const Steps& steps, size_t first_step, int first_input, const Problem& problem);
  void Fold(const Call& call, float* folded) const;

  Dims shape_, columns_;
  float epsilon_;
  std::vector<Term> terms_;
  bool scaled_ = false, shifted_ = false, constant_ = true, plain_bias_ = false, masks_ = false;
  std::string format_;
  int residual_ = -1;
  DataType residual_type_ = DataType::kFloat32, output_type_ = DataType::kFloat32;
  simd::ByteRounding rounding_;
  simd::Activation activation_;
  std::shared_ptr<const Plan> rest_;
  Range rest_inputs_{};
};

Candidates<Plan> Fuse(const Candidates<Core>& cores, const Fusion& fusion);

// A pass of its own, for cores that cannot apply the epilogue as they go.
void ApplyEpilogue(const Threads& threads, const simd::Epilogue& epilogue, const float* in, float* out,
                   int64_t rows, int64_t columns);
// For code that writes only float32: `write` applies as much of the epilogue as it can to `count` values, and
// a second pass does what is left.
void ThroughFloats(const Threads& threads, const simd::Epilogue& epilogue, Target out, int64_t count,
                   absl::FunctionRef<void(const simd::Epilogue&, float*)> write);

}  // namespace cpuopt
