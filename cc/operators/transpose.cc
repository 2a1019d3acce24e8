#include "cc/operators/registry.h"

#include "cc/onednn/primitive.h"
#include "cc/operators/axes.h"
#include "cc/operators/cost.h"
#include "cc/simd/elementwise.h"

namespace cpuopt {
namespace {

// The output's axes, over the input (array 0) and the output (array 1).
struct Permutation {
  explicit Permutation(const Problem& problem) {
    const Dims &input = problem.inputs[0].shape, &perm = problem.attributes.Ints("perm");
    const std::vector<int64_t> all = Multiples(input.size(), 1);
    Require(std::is_permutation(perm.begin(), perm.end(), all.begin(), all.end()), ToString(perm),
            " is not a permutation of the axes of ", ToString(input));
    for (int64_t axis : perm) shape.push_back(input[axis]);
    const Dims from = DenseStrides(input), to = DenseStrides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) axes.Add(shape[axis], {from[perm[axis]], to[axis]});
  }

  Dims shape;
  Axes axes{2};
};

class GatherRows : public Plan {
 public:
  explicit GatherRows(const Permutation& permutation) : outer_(permutation.axes) {
    outputs = {{permutation.shape}};
    only_reshapes = outer_.rank() <= 1;
    column_step_ = outer_.inner_stride(0), columns_ = outer_.PopInner();
    row_step_ = outer_.inner_stride(0), rows_ = outer_.PopInner();
  }

  void Run(const Call& call) const override {
    const double cycles = column_step_ == 1 ? 4 * Vectors(columns_) : 2 * columns_;
    call.threads.ForRanges(outer_.count() * rows_, cycles, [&](Range range, int) {
      for (int64_t row = range.begin, count; row < range.end; row += count) {
        count = std::min(range.end - row, rows_ - row % rows_);
        simd::Gather(call.In(0) + outer_.Offset(0, row / rows_) + row % rows_ * row_step_, sizeof(float),
                     count, row_step_, columns_, column_step_, call.Out() + row * columns_);
      }
    });
  }

 private:
  Axes outer_;
  int64_t rows_, row_step_, columns_, column_step_;
};

class Reorder : public Plan {
 public:
  Reorder(const Dims& shape, std::unique_ptr<onednn::Primitive> primitive)
      : primitive_(std::move(primitive)) {
    outputs = {{shape}};
    algorithm = primitive_->implementation();
    scratch_bytes = primitive_->scratch_bytes(), table_bytes = onednn::kCodeBytes;
  }

  void Run(const Call& call) const override {
    primitive_->Run(call.threads, call.In(0), nullptr, call.Out());
  }

 private:
  std::unique_ptr<onednn::Primitive> primitive_;
};

}  // namespace

Candidates<Plan> PlanTranspose(const Problem& problem) {
  const Permutation permutation(problem);
  const Axes& axes = permutation.axes;
  const double size = axes.count();
  const bool copies_runs = axes.inner_stride(0) == 1 && axes.inner_size() >= simd::FloatLanes();
  Candidates<Plan> plans = {{"gather", copies_runs ? size / 4 : 2 * size,
                             [=] { return std::make_unique<GatherRows>(permutation); }}};
  if (size == 0 || axes.rank() <= 1) return plans;
  plans.push_back({"onednn", size / 2 + 10000, [=, threads = problem.threads]() -> std::unique_ptr<Plan> {
                     auto primitive = onednn::Reorder({axes.sizes(), axes.strides(0)},
                                                      {axes.sizes(), axes.strides(1)}, threads);
                     return primitive ? std::make_unique<Reorder>(permutation.shape, std::move(primitive))
                                      : nullptr;
                   }});
  return plans;
}

}  // namespace cpuopt
