#include "cc/operators/registry.h"

#include "absl/algorithm/container.h"
#include "absl/container/fixed_array.h"
#include "cc/operators/axes.h"
#include "cc/operators/contraction.h"
#include "cc/operators/cost.h"
#include "cc/operators/equation.h"
#include "cc/operators/program.h"
#include "cc/simd/gemm.h"
#include "cc/simd/narrow.h"
#include "cc/simd/normalize.h"

namespace cpuopt {
namespace {

// softmax(program(Q K)) V, for a block of queries at a time, whose scores stay in the cache.
class Attention : public Plan {
 public:
  // `in_bfloat16`, it reads and multiplies that, and stores the problem's type. It must then `pair_up`.
  Attention(const Problem& problem, bool in_bfloat16)
      : heads_(problem.inputs.size() + 1), per_word_(in_bfloat16 ? 2 : 1) {
    const std::vector<Operand>& inputs = problem.inputs;
    const Equation scores(problem.attributes.String("scores_equation"), inputs[kQuery].shape,
                          inputs[kKey].shape);
    std::vector<Operand> program_inputs = {{scores.output_shape()}};
    program_inputs.insert(program_inputs.end(), inputs.begin() + kFirstArg, inputs.end());
    const Program::Parsed parsed(problem.attributes.Strings("program"), program_inputs);
    const int last = parsed.values.size() - 1;
    if (!parsed.lines.empty()) {
      Require(parsed.values[last].type == DataType::kFloat32, "The attention program must end in floats");
      program_.emplace(parsed, Dims{last});
    }
    // A mask may broadcast the scores further.
    Dims shape = scores.output_shape();
    for (const Operand& operand : program_inputs) shape = Broadcast(shape, operand.shape);
    const Equation output(problem.attributes.String("output_equation"), shape, inputs[kValue].shape);
    outputs = {{output.output_shape(), in_bfloat16 ? problem.output_type : DataType::kFloat32}};
    FindAxes(scores, output, shape, program_inputs);

    const int64_t fit = L2CacheBytes() / 8 / (std::max<int64_t>(keys_, 1) * sizeof(float));
    const int64_t tallest = std::clamp<int64_t>(fit / kGrain, 1, 4) * kGrain;
    const int64_t for_threads = std::min(CeilDiv(queries_, kGrain),
                                         CeilDiv(2 * problem.threads, std::max<int64_t>(heads_.count(), 1)));
    blocks_ = std::max(CeilDiv(queries_, tallest), for_threads);
    key_width_ = PanelWidth(keys_), value_width_ = PanelWidth(values_);
    query_rows_ = Multiples(tallest, query_step_[kQuery] / per_word_),
    output_rows_ = Multiples(tallest, query_step_.back());
    score_rows_ = Multiples(tallest, keys_);
    packed_keys_ = Product({RoundUp(keys_, key_width_), depth_}),
    packed_values_ = Product({RoundUp(values_, value_width_), keys_});
    floats_per_worker_ = packed_keys_ + packed_values_ + RoundUp(tallest * keys_, 16);
    if (in_bfloat16) {
      rounded_rows_ = Multiples(tallest + 1, (Vectors(CeilDiv(keys_, 2)) | 1) * simd::FloatLanes());
      sum_rows_ = Multiples(tallest + 1, values_);
      floats_per_worker_ += rounded_rows_.back() + sum_rows_.back();
    }
    scratch_bytes = floats_per_worker_ * sizeof(float) * problem.threads;
  }

  // Whether each query and key is whole words of two elements, and each value lies in one piece.
  bool pairs_up() const {
    Dims steps = {depth_, query_step_[kQuery], key_step_[kKey]};
    for (int array : {kQuery, kKey})
      steps.insert(steps.end(), heads_.strides(array).begin(), heads_.strides(array).end());
    return depth_step_ == Dims{1, 1} && value_step_ == 1 && keys_ &&
           absl::c_all_of(steps, [](int64_t step) { return step % 2 == 0; });
  }

  void Run(const Call& call) const override {
    const Scratch<float> scratch(floats_per_worker_, call.threads.count());
    const Scratch<char> registers(program_ ? program_->workspace_bytes() : 0, call.threads.count());
    absl::FixedArray<std::pair<const void*, const void*>> packed(call.threads.count(), {nullptr, nullptr});
    const DataType type = per_word_ == 2 ? DataType::kBfloat16 : DataType::kFloat32;
    const double cycles = MultiplyCycles(queries_ / blocks_, depth_ + values_ + 32, keys_);
    call.threads.ForRanges(heads_.count() * blocks_, cycles, [&](Range units, int worker) {
      float *keys = scratch.get(worker), *values = keys + packed_keys_, *scores = values + packed_values_;
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        const int64_t head = unit / blocks_;
        const Range rows = Piece(queries_, blocks_, unit % blocks_, kGrain);
        auto offset = [&](int array) { return heads_.Offset(array, head) + rows.begin * query_step_[array]; };
        auto input = [&](int index) { return Source(call.inputs[index], type) + offset(index); };
        const std::pair from{input(kKey).data, input(kValue).data};
        if (std::exchange(packed[worker], from) != from) Pack(input(kKey), input(kValue), keys, values);
        Multiply(input(kQuery).floats(), query_rows_, depth_step_[kQuery], rows.size(), depth_ / per_word_,
                 keys, keys_, key_width_, scores, score_rows_);
        if (program_ && keys_) {
          absl::InlinedVector<Program::View, 8> views = {{scores, keys_, 1}};
          for (size_t arg = kFirstArg; arg < call.inputs.size(); ++arg) {
            const char* data =
                static_cast<const char*>(call.inputs[arg]) + offset(arg) * arg_bytes_[arg - kFirstArg];
            views.push_back({data, query_step_[arg], key_step_[arg]});
          }
          Program::Runner(*program_, registers.get(worker)).Run(views, {scores}, rows.size(), keys_);
        }
        simd::Softmax(scores, scores, rows.size(), keys_);
        WeighValues(scores, rows.size(), values,
                    Target(call.outputs[0], outputs[0].type) + offset(call.inputs.size()));
      }
    });
  }

 private:
  enum { kQuery, kKey, kValue, kFirstArg };
  static constexpr int64_t kGrain = 24;

  // Strides are listed for each input and then for the output.
  void FindAxes(const Equation& scores, const Equation& output, const Dims& shape,
                const std::vector<Operand>& program_inputs) {
    constexpr auto kLeft = Equation::kLeft, kRight = Equation::kRight, kOutput = Equation::kOutput;
    // The two equations may name the scores' axes differently.
    const std::string &made = scores.labels(kOutput), &used = output.labels(kLeft),
                      &result = output.labels(kOutput);
    std::string summed;
    for (char label : scores.labels(kLeft)) {
      if (!scores.Has(kOutput, label)) summed += label;
    }
    Require(summed.size() == 1 && !made.empty() && made.size() == used.size() &&
                result.size() == used.size() && !scores.Has(kLeft, made.back()) &&
                !output.Has(kOutput, used.back()) && !output.Has(kLeft, result.back()),
            "The equations do not describe attention");
    depth_ = scores.Size(summed[0]), keys_ = shape.back(), values_ = output.Size(result.back());
    depth_step_ = {scores.Stride(kLeft, summed[0]), scores.Stride(kRight, summed[0])};
    value_step_ = output.Stride(kRight, result.back());
    for (size_t arg = 1; arg < program_inputs.size(); ++arg)
      arg_bytes_.push_back(InfoOf(program_inputs[arg].type).bytes);

    auto strides = [&](size_t axis) {
      Dims along = {scores.Stride(kLeft, made[axis]), scores.Stride(kRight, made[axis]),
                    output.Stride(kRight, used[axis])};
      for (size_t arg = 1; arg < program_inputs.size(); ++arg)
        along.push_back(BroadcastStrides(program_inputs[arg].shape, shape)[axis]);
      along.push_back(output.Stride(kOutput, used[axis]));
      return along;
    };
    key_step_ = strides(made.size() - 1);
    query_step_.assign(key_step_.size(), 0);
    size_t query_axis = made.size();
    for (size_t axis = 0; axis + 1 < made.size(); ++axis) {
      Require(output.Has(kOutput, used[axis]), "The equations do not describe attention");
      if (!scores.Has(kRight, made[axis]) && !output.Has(kRight, used[axis])) query_axis = axis;
    }
    for (size_t axis = 0; axis + 1 < made.size(); ++axis) {
      if (axis == query_axis) {
        queries_ = output.Size(used[axis]), query_step_ = strides(axis);
      } else {
        heads_.Add(output.Size(used[axis]), strides(axis));
      }
    }
  }

  void Pack(Source key, Source value, float* keys, float* values) const {
    for (int64_t column = 0, words = depth_ / per_word_, step = key_step_[kKey] / per_word_; column < keys_;
         column += key_width_) {
      simd::PackPanel(key.floats() + column * step, words, depth_step_[kKey],
                      std::min(key_width_, keys_ - column), step, keys + column * words, key_width_);
    }
    for (int64_t column = 0; column < values_; column += value_width_) {
      const int64_t columns = std::min(value_width_, values_ - column);
      const Source from = value + column * value_step_;
      float* to = values + column * CeilDiv(keys_, per_word_);
      if (per_word_ == 1) {
        simd::PackPanel(from, keys_, key_step_[kValue], columns, value_step_, to, value_width_);
      } else {
        simd::Bfloat16().recode_columns(from, key_step_[kValue], keys_, columns, {}, to, value_width_);
      }
    }
  }

  // The room for the rounded scores and for the sums follows that for the scores.
  void WeighValues(float* scores, int64_t rows, const float* values, Target out) const {
    if (per_word_ == 1)
      return Multiply(scores, score_rows_, 1, rows, keys_, values, values_, value_width_, out.floats(),
                      output_rows_);
    float *rounded = scores + RoundUp(score_rows_.size() * keys_, 16), *sums = rounded + rounded_rows_.back();
    const int64_t* offsets = score_rows_.data();
    simd::Bfloat16().recode_rows(
        scores, {.a_rows = offsets, .a_segments = offsets, .segments = 1, .depth = keys_, .rows = rows}, {},
        nullptr, rounded, rounded_rows_[1]);
    Multiply(rounded, rounded_rows_, 1, rows, CeilDiv(keys_, 2), values, values_, value_width_, sums,
             sum_rows_);
    simd::FinishNarrow({}, sums, sum_rows_.data(), out, output_rows_.data(), rows, values_);
  }

  void Multiply(const float* a, const std::vector<int64_t>& a_rows, int64_t a_step, int64_t rows,
                int64_t depth, const float* packed, int64_t columns, int64_t width, float* c,
                const std::vector<int64_t>& c_rows) const {
    const int64_t start = 0;
    auto* multiply = per_word_ == 1 ? simd::Multiply : simd::Bfloat16().multiply;
    for (int64_t column = 0; column < columns; column += width) {
      multiply({a, a_rows.data(), &start, 1, depth, a_step, packed + column * depth, width, c + column,
                c_rows.data(), rows, std::min(width, columns - column)});
    }
  }

  std::optional<Program> program_;
  Axes heads_;
  int per_word_;
  int64_t queries_ = 1, keys_, depth_, values_;
  Dims query_step_, key_step_, depth_step_, arg_bytes_;
  int64_t value_step_;
  int64_t blocks_, key_width_, value_width_, packed_keys_, packed_values_, floats_per_worker_;
  std::vector<int64_t> query_rows_, score_rows_, output_rows_, rounded_rows_, sum_rows_;
};

}  // namespace

Candidates<Plan> PlanAttention(const Problem& problem) {
  Candidates<Plan> candidates = Only<Attention>("blocks", problem, false);
  if (problem.inputs[0].type != DataType::kBfloat16 || simd::Bfloat16().speed < 1 ||
      !Attention(problem, true).pairs_up())
    return candidates;
  candidates.push_back(TakingAnyTypes(problem, Only<Attention>("blocks_bf16", problem, true))[0]);
  return candidates;
}

}  // namespace cpuopt
