#include "cc/operators/elementwise.h"

#include <map>

#include "cc/operators/axes.h"
#include "cc/operators/cost.h"
#include "cc/operators/program.h"
#include "cc/operators/registry.h"

namespace cpuopt {
namespace {

// One pass over memory, for the results that have one shape.
class Pass {
 public:
  Pass(const Program::Parsed& parsed, DimSpan results, std::vector<int> outputs, int inputs)
      : program_(parsed, results), outputs_(std::move(outputs)), outer_(inputs) {
    const Dims& shape = parsed.values[results[0]].shape;
    std::vector<Dims> strides;
    for (int input = 0; input < inputs; ++input) {
      strides.push_back(BroadcastStrides(program_.Reads(input) ? parsed.values[input].shape : Dims(), shape));
      input_bytes_.push_back(InfoOf(parsed.values[input].type).bytes);
    }
    for (int64_t result : results) result_bytes_.push_back(InfoOf(parsed.values[result].type).bytes);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dims along;
      for (const Dims& of_input : strides) along.push_back(of_input[axis]);
      outer_.Add(shape[axis], along);
    }
    views_.resize(inputs);
    for (int input = 0; input < inputs; ++input) views_[input].column_step = outer_.inner_stride(input);
    columns_ = outer_.PopInner();
    for (int input = 0; input < inputs; ++input) views_[input].row_step = outer_.inner_stride(input);
    rows_ = outer_.PopInner();
  }

  const Program& program() const { return program_; }

  void Run(const Call& call) const {
    if (rows_ == 0 || columns_ == 0) return;
    // A unit is some whole rows, or a piece of a long one.
    const int64_t unit = 2 * program_.block_size();
    const int64_t width = std::min(columns_, unit), height = 2 * std::max<int64_t>(1, program_.block_size() / columns_);
    const int64_t unit_rows = width < columns_ ? 1 : height;
    const int64_t across = CeilDiv(columns_, width), down = CeilDiv(rows_, unit_rows);
    const double cycles = Vectors(std::min(rows_, unit_rows) * width) * (2.0 * program_.steps() + 4);
    const Scratch<char> workspace(program_.workspace_bytes(), call.threads.count());
    call.threads.ForRanges(outer_.count() * down * across, cycles, [&](Range units, int worker) {
      Program::Runner runner(program_, workspace.get(worker));
      absl::InlinedVector<Program::View, 8> views(views_.begin(), views_.end());
      absl::InlinedVector<void*, 8> results(outputs_.size());
      for (int64_t index = units.begin; index < units.end; ++index) {
        const int64_t column = index % across * width, row = index / across % down * unit_rows, outer = index / across / down;
        for (size_t i = 0; i < views.size(); ++i) {
          const int64_t offset = outer_.Offset(i, outer) + row * views[i].row_step + column * views[i].column_step;
          views[i].data = static_cast<const char*>(call.inputs[i]) + offset * input_bytes_[i];
        }
        const int64_t offset = (outer * rows_ + row) * columns_ + column;
        for (size_t i = 0; i < results.size(); ++i) {
          results[i] = static_cast<char*>(call.outputs[outputs_[i]]) + offset * result_bytes_[i];
        }
        runner.Run(views, results, std::min(unit_rows, rows_ - row), std::min(width, columns_ - column));
      }
    });
  }

 private:
  Program program_;
  std::vector<int> outputs_;
  Axes outer_;
  int64_t rows_, columns_;
  std::vector<Program::View> views_;
  std::vector<size_t> input_bytes_, result_bytes_;
};

class ElementwisePlan : public Plan {
 public:
  ElementwisePlan(const std::vector<std::string>& text, DimSpan results, const std::vector<Operand>& inputs, int threads) {
    const Program::Parsed parsed(text, inputs);
    std::map<Dims, std::pair<Dims, std::vector<int>>> by_shape;
    for (int64_t result : results) {
      Require(result >= 0 && result < int64_t(parsed.values.size()), "Bad result ", result, " in an elementwise program");
      auto& [values, positions] = by_shape[parsed.values[result].shape];
      values.push_back(result);
      positions.push_back(outputs.size());
      outputs.push_back(parsed.values[result]);
    }
    for (const auto& [shape, group] : by_shape) {
      passes_.emplace_back(parsed, group.first, group.second, inputs.size());
      scratch_bytes = std::max(scratch_bytes, passes_.back().program().workspace_bytes() * threads);
    }
    for (size_t input = 0; results.size() == 1 && input < inputs.size(); ++input) {
      if (inputs[input].shape == outputs[0].shape && inputs[input].type == outputs[0].type) reusable_inputs.push_back(input);
    }
  }

  void Run(const Call& call) const override {
    for (const Pass& pass : passes_) pass.Run(call);
  }

 private:
  std::vector<Pass> passes_;
};

}  // namespace

std::unique_ptr<Plan> MakeElementwise(const std::vector<std::string>& text, DimSpan results,
                                      const std::vector<Operand>& inputs, int threads) {
  return std::make_unique<ElementwisePlan>(text, results, inputs, threads);
}

Candidates<Plan> PlanElementwise(const Problem& problem) {
  return Only<ElementwisePlan>("blocks", problem.attributes.Strings("program"), problem.attributes.Ints("results"),
                               problem.inputs, problem.threads);
}

}  // namespace cpuopt
