#include "cc/operators/registry.h"

#include <cmath>

#include "cc/operators/cost.h"
#include "cc/simd/normalize.h"

namespace cpuopt {
namespace {

// The loss of each row of logits, and its gradient. A row's label is a class, or a probability for each;
// those broadcast against the logits.
class CrossEntropy : public Plan {
 public:
  explicit CrossEntropy(const Problem& problem) : labels_(problem.inputs[1].type) {
    const Dims &logits = problem.inputs[0].shape, &labels = problem.inputs[1].shape;
    const bool dense = labels_ == DataType::kFloat32;
    const Dims shape = dense ? Broadcast(logits, labels) : logits;
    Require(shape.size() == 2, "logits must be 2-dimensional, not ", ToString(shape));
    Require(dense || shape[1] > 0, "Must have at least one class, but got logits of shape ", ToString(shape));
    Require(dense || labels == Dims{logits[0]}, "labels of shape ", ToString(labels),
            " do not fit logits of shape ", ToString(logits));
    outputs = {{{shape[0]}}, {shape}};
    steps_[0] = BroadcastStrides(logits, shape);
    if (dense) steps_[1] = BroadcastStrides(labels, shape);
  }

  void Run(const Call& call) const override {
    const int64_t classes = outputs[1].shape[1];
    if (!classes) return void(std::fill_n(call.Out(), outputs[0].size(), 0.0f));
    call.threads.ForRanges(outputs[0].size(), 12 * Vectors(classes) + 80, [&](Range rows, int) {
      std::vector<float> repeated[2];
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        auto row_of = [&](int input) -> const float* {
          const float* values = call.In(input) + row * steps_[input][0];
          if (steps_[input][1]) return values;
          return repeated[input].assign(classes, *values), repeated[input].data();
        };
        const float* logits = row_of(0);
        float* gradient = call.Out(1) + row * classes;
        if (labels_ == DataType::kFloat32) {
          call.Out()[row] = simd::CrossEntropy(logits, row_of(1), gradient, classes);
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
  Dims steps_[2];
};

}  // namespace

Candidates<Plan> PlanCrossEntropy(const Problem& problem) { return Only<CrossEntropy>("rows", problem); }

}  // namespace cpuopt
