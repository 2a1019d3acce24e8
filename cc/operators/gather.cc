#include "cc/operators/registry.h"

#include <cstring>

#include "cc/operators/cost.h"

namespace cpuopt {
namespace {

// Rows of a table, as an embedding reads them.
class Gather : public Plan {
 public:
  explicit Gather(const Problem& problem) : indices_(problem.inputs[1]) {
    const Dims& table = problem.inputs[0].shape;
    Require(!table.empty(), "params must be at least 1 dimensional");
    rows_ = table[0], width_ = Product(absl::MakeSpan(table).subspan(1));
    outputs = {{indices_.shape}};
    outputs[0].shape.insert(outputs[0].shape.end(), table.begin() + 1, table.end());
  }

  void Run(const Call& call) const override {
    indices_.type == DataType::kInt32 ? RunAs<int32_t>(call) : RunAs<int64_t>(call);
  }

 private:
  template <class Index>
  void RunAs(const Call& call) const {
    constexpr int64_t kAhead = 16;  // each row is a cache miss, and these overlap
    const Index* indices = static_cast<const Index*>(call.inputs[1]);
    call.threads.ForRanges(indices_.size(), StreamCycles(width_) + 40, [&](Range range, int) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        for (int64_t ahead = i == range.begin ? i : i + kAhead; ahead <= i + kAhead && ahead < range.end;
             ++ahead) {
          __builtin_prefetch(call.In(0) + uint64_t(indices[ahead]) * width_);
        }
        const int64_t row = indices[i];
        if (row < 0 || row >= rows_)
          throw InvalidArgument("indices[", i, "] = ", row, " is not in [0, ", rows_, ")");
        std::memcpy(call.Out() + i * width_, call.In(0) + row * width_, width_ * sizeof(float));
      }
    });
  }

  Operand indices_;
  int64_t rows_, width_;
};

}  // namespace

Candidates<Plan> PlanGather(const Problem& problem) { return Only<Gather>("rows", problem); }

}  // namespace cpuopt
