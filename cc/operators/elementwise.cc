#include "cc/operators/elementwise.h"

#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cc/operators/axes.h"
#include "cc/operators/cost.h"
#include "cc/operators/program.h"
#include "cc/operators/reduce.h"
#include "cc/operators/registry.h"

namespace cpuopt {
namespace {

// An output: a value of the program, or its sum along some axes, written "Sum 0 1" or "Mean:keep 2".
struct Result {
  Result(int output, int64_t value, const Operand& computed, const std::string& reduction)
      : output(output),
        value(value),
        operand{computed.shape, computed.type},
        kept(computed.shape),
        summed(!reduction.empty()) {
    if (!summed) return;
    const std::vector<std::string> words = absl::StrSplit(reduction, ' ');
    const std::pair<std::string, std::string> head = absl::StrSplit(words[0], ':');
    Require((head.first == "Sum" || head.first == "Mean") && computed.type == DataType::kFloat32,
            "Bad reduction '", reduction, "'");
    for (size_t i = words.size() - 1, axis, limit = kept.size(); i > 0; limit = axis, --i) {
      Require(absl::SimpleAtoi(words[i], &axis) && axis < limit, "Bad axes in '", reduction, "' for shape ",
              ToString(kept));
      if (head.first == "Mean") divisor *= kept[axis];
      kept[axis] = operand.shape[axis] = 1;
      if (head.second != "keep") operand.shape.erase(operand.shape.begin() + axis);
    }
  }

  int output;
  int64_t value;
  Operand operand;
  Dims kept;  // its shape with ones for the summed axes
  bool summed;
  double divisor = 1;
};

Dims ValuesOf(const std::vector<Result>& results) {
  Dims values;
  for (const Result& result : results) {
    if (!std::count(values.begin(), values.end(), result.value)) values.push_back(result.value);
  }
  return values;
}

// One pass over memory, for the results whose values have one shape. A unit of it is some whole rows, or a
// piece of a long one. Each task adds to sums of its own, so their order is the same on every run.
class Pass {
 public:
  Pass(const Program::Parsed& parsed, std::vector<Result> results, int inputs, int threads)
      : results_(std::move(results)),
        values_(ValuesOf(results_)),
        program_(parsed, values_),
        inputs_(inputs),
        outer_(inputs + results_.size()) {
    const Dims& shape = parsed.values[values_[0]].shape;
    std::vector<Dims> strides;
    for (int input = 0; input < inputs; ++input) {
      strides.push_back(BroadcastStrides(program_.Reads(input) ? parsed.values[input].shape : Dims(), shape));
      bytes_.push_back(InfoOf(parsed.values[input].type).bytes);
    }
    for (const Result& result : results_) {
      strides.push_back(BroadcastStrides(result.kept, shape));
      bytes_.push_back(InfoOf(result.operand.type).bytes);
      slots_.push_back(std::find(values_.begin(), values_.end(), result.value) - values_.begin());
      sum_starts_.push_back(sum_floats_);
      if (result.summed) sum_floats_ += RoundUp(result.operand.size(), 16);
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dims along;
      for (const Dims& of_array : strides) along.push_back(of_array[axis]);
      outer_.Add(shape[axis], along);
    }
    views_.resize(strides.size());
    for (size_t i = 0; i < views_.size(); ++i) views_[i].column_step = outer_.inner_stride(i);
    columns_ = outer_.PopInner();
    for (size_t i = 0; i < views_.size(); ++i) views_[i].row_step = outer_.inner_stride(i);
    rows_ = outer_.PopInner();
    if (Product(shape) == 0) return;

    const int64_t block = program_.block_size(), blocks = sum_floats_ ? 1 : 2;
    across_ = CeilDiv(columns_, blocks * block),
    width_ = std::min(columns_, RoundUp(CeilDiv(columns_, across_), 256));
    across_ = CeilDiv(columns_, width_),
    height_ = across_ > 1 ? 1 : blocks * std::max<int64_t>(1, program_.BlockRows(columns_));
    down_ = CeilDiv(rows_, height_);
    tasks_ =
        std::min(units(), TaskCount(Vectors(Product(shape)) * (1.0 * program_.operations() + 5), threads));
    if (sum_floats_)
      tasks_ = std::min(
          tasks_,
          std::max<int64_t>(threads, std::min<int64_t>(8 * threads, Product(shape) / sum_floats_ / 16)));
  }

  int64_t scratch_bytes(int threads) const {
    return worker_bytes() * threads + tasks_ * sum_floats_ * sizeof(float);
  }

  void Run(const Call& call) const {
    const Scratch<char> workspace(worker_bytes(), call.threads.count());
    const Scratch<float> sums(tasks_ * sum_floats_);
    const int64_t share =
        sum_floats_ && tasks_ % call.threads.count() == 0 ? tasks_ / call.threads.count() : 1;
    call.threads.For(tasks_, [&](int64_t task, int worker) {
      // A sum follows one pass over its tensor and precedes another. Going backward, it starts with what the
      // first left in the cache, and leaves there what the second starts with.
      RunTask(call, task + share - 1 - 2 * (task % share), workspace.get(worker), sums.get());
    });
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].summed) continue;
      const int64_t size = results_[i].operand.size();
      float* out = call.Out(results_[i].output);
      if (tasks_ && size)
        ReduceMiddle(call.threads, simd::Reduction::kSum, sums.get() + tasks_ * sum_starts_[i], 1, tasks_,
                     size, out);
      if (!tasks_) std::fill_n(out, size, 0.0f);
      if (const float divisor = results_[i].divisor; divisor != 1)
        std::for_each(out, out + size, [=](float& sum) { sum /= divisor; });
    }
  }

 private:
  int64_t units() const { return outer_.count() * down_ * across_; }
  int64_t unit_bytes() const { return sum_floats_ ? program_.block_size() * sizeof(float) + 64 : 0; }
  int64_t worker_bytes() const { return program_.workspace_bytes() + values_.size() * unit_bytes(); }

  void RunTask(const Call& call, int64_t task, char* workspace, float* all_sums) const {
    Program::Runner runner(program_, workspace);
    workspace += program_.workspace_bytes();
    absl::InlinedVector<Program::View, 16> views(views_.begin(), views_.begin() + inputs_);
    absl::InlinedVector<void*, 8> targets(values_.size());
    for (size_t slot = 0; slot < targets.size(); ++slot) targets[slot] = workspace + slot * unit_bytes();
    absl::InlinedVector<float*, 8> own_sums(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      const int64_t size = results_[i].summed ? results_[i].operand.size() : 0;
      std::fill_n(own_sums[i] = all_sums + tasks_ * sum_starts_[i] + task * size, size, 0.0f);
    }
    const Range range = Piece(units(), tasks_, task);
    for (int64_t index = range.begin; index < range.end; ++index) {
      const int64_t column = index % across_ * width_, row = index / across_ % down_ * height_,
                    outer = index / across_ / down_;
      const int64_t rows = std::min(height_, rows_ - row), columns = std::min(width_, columns_ - column);
      auto offset = [&](size_t i) {
        return (outer ? outer_.Offset(i, outer) : 0) + row * views_[i].row_step +
               column * views_[i].column_step;
      };
      for (int i = 0; i < inputs_; ++i)
        views[i].data = static_cast<const char*>(call.inputs[i]) + offset(i) * bytes_[i];
      for (size_t i = 0; i < results_.size(); ++i) {
        if (!results_[i].summed)
          targets[slots_[i]] = static_cast<char*>(call.outputs[results_[i].output]) +
                               offset(inputs_ + i) * bytes_[inputs_ + i];
      }
      runner.Run(views, targets, rows, columns);
      for (size_t i = 0; i < results_.size(); ++i) {
        if (!results_[i].summed) continue;
        const Program::View& to = views_[inputs_ + i];
        simd::AddToSums(static_cast<const float*>(targets[slots_[i]]), rows, columns,
                        own_sums[i] + offset(inputs_ + i), to.row_step, to.column_step);
      }
    }
  }

  std::vector<Result> results_;
  Dims values_;
  Program program_;
  int inputs_;
  // Over the inputs and then the results.
  Axes outer_;
  std::vector<Program::View> views_;
  std::vector<size_t> bytes_;
  Dims slots_, sum_starts_;
  int64_t rows_, columns_, width_ = 0, height_ = 0, across_ = 0, down_ = 0, tasks_ = 0, sum_floats_ = 0;
};

class ElementwisePlan : public Plan {
 public:
  ElementwisePlan(const std::vector<std::string>& text, DimSpan values,
                  const std::vector<std::string>& reductions, const std::vector<Operand>& inputs, int threads,
                  bool cold_output = false) {
    Program::Parsed parsed(text, inputs);
    Require(reductions.empty() || reductions.size() == values.size(),
            "Each result needs a reduction, which may be empty");
    std::map<Dims, std::vector<Result>> by_shape;
    std::set<int64_t> stored;
    for (int64_t value : values) {
      Require(value >= 0 && value < int64_t(parsed.values.size()), "Bad result ", value,
              " in an elementwise program");
      const Result result(outputs.size(), value, parsed.values[value],
                          reductions.empty() ? "" : reductions[outputs.size()]);
      Require(result.summed || stored.insert(value).second, "Result ", value, " is listed twice");
      parsed.values[value].cold = cold_output && !result.summed;
      by_shape[parsed.values[value].shape].push_back(result);
      outputs.push_back(result.operand);
    }
    for (const auto& [shape, results] : by_shape) {
      scratch_bytes =
          std::max(scratch_bytes,
                   passes_.emplace_back(parsed, results, inputs.size(), threads).scratch_bytes(threads));
    }
    for (size_t input = 0; values.size() == 1 && !stored.empty() && input < inputs.size(); ++input) {
      if (inputs[input].shape == outputs[0].shape && inputs[input].type == outputs[0].type)
        reusable_inputs.push_back(input);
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
  return std::make_unique<ElementwisePlan>(text, results, std::vector<std::string>(), inputs, threads);
}

Candidates<Plan> PlanElementwise(const Problem& problem) {
  const Attributes& attributes = problem.attributes;
  return TakingAnyTypes(
      problem, Only<ElementwisePlan>("blocks", attributes.Strings("program"), attributes.Ints("results"),
                                     attributes.Has("reductions") ? attributes.Strings("reductions")
                                                                  : std::vector<std::string>(),
                                     problem.inputs, problem.threads, problem.cold_output));
}

}  // namespace cpuopt
