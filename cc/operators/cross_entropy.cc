#include "cc/operators/registry.h"

#include <cmath>

#include "cc/operators/cost.h"
#include "cc/simd/normalize.h"

namespace cpuopt {
namespace {

// The loss of each row of logits, and its gradient. A row's label is a class, or a probability for each.
class CrossEntropy : public Plan {
 public:
  explicit CrossEntropy(const Problem& problem) : labels_(problem.inputs[1].type) {
    const Dims &logits = problem.inputs[0].shape, &labels = problem.inputs[1].shape;
    Require(logits.size() == 2 && logits[1] > 0, "logits must be 2-D with at least one class, not ",
            ToString(logits));
    Require(labels == (labels_ == DataType::kFloat32 ? logits : Dims{logits[0]}), "labels of shape ",
            ToString(labels), " do not fit logits of shape ", ToString(logits));
    outputs = {{{logits[0]}}, {logits}};
  }

  void Run(const Call& call) const override {
    const int64_t classes = outputs[1].shape[1];
    call.threads.ForRanges(outputs[0].size(), 12 * Vectors(classes) + 80, [&](Range rows, int) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* logits = call.In(0) + row * classes;
        float* gradient = call.Out(1) + row * classes;
        if (labels_ == DataType::kFloat32) {
          call.Out()[row] = simd::CrossEntropy(logits, call.In(1) + row * classes, gradient, classes);
          continue;
        }
        const int64_t label = labels_ == DataType::kInt32 ? static_cast<const int32_t*>(call.inputs[1])[row]
                                                          : static_cast<const int64_t*>(call.inputs[1])[row];
        if (label < 0 || label >= classes)
          throw InvalidArgument("Received a label value of ", label,
                                " which is outside the valid range of [0, ", classes, ")");
        const simd::SoftmaxTerms terms = simd::Softmax(logits, gradient, 1, classes);
        call.Out()[row] = std::log(terms.total) - (logits[label] - terms.largest);
        gradient[label] -= 1;
      }
    });
  }

 private:
  DataType labels_;
};

}  // namespace

Candidates<Plan> PlanCrossEntropy(const Problem& problem) { return Only<CrossEntropy>("rows", problem); }

}  // namespace cpuopt
