#include "cc/operators/reduce.h"

#include <limits>

#include "cc/operators/cost.h"
#include "cc/operators/registry.h"

namespace cpuopt {
namespace {

class Reduce : public Plan {
 public:
  explicit Reduce(const Problem& problem) {
    const std::string& kind = problem.attributes.String("reduction");
    mean_ = kind == "Mean";
    reduction_ = kind == "Max"   ? simd::Reduction::kMax
                 : kind == "Min" ? simd::Reduction::kMin
                                 : simd::Reduction::kSum;
    const Dims& shape = problem.inputs[0].shape;
    const int64_t rank = shape.size();
    std::vector<bool> reduced(rank);
    for (int64_t axis : problem.attributes.Ints("axes")) {
      Require(axis >= -rank && axis < rank, "Invalid reduction dimension (", axis, " for input with ", rank,
              " dimension(s)");
      Require(!reduced[(axis + rank) % rank],
              "Invalid reduction arguments: Axes contains duplicate dimension: ", axis);
      reduced[(axis + rank) % rank] = true;
    }
    outputs.resize(1);
    Dims lengths;
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (reduced[axis]) lengths.push_back(shape[axis]);
      if (!reduced[axis] || problem.attributes.Int("keep_dims"))
        outputs[0].shape.push_back(reduced[axis] ? 1 : shape[axis]);
    }
    count_ = Product(lengths);
    only_reshapes = count_ == 1;
    // One pass for each run of reduced axes, the outermost first, which has the longest vectors.
    Dims left = shape;
    for (int64_t begin = 0, end; begin < rank; begin = end) {
      for (end = begin + 1; reduced[begin] && end < rank && (reduced[end] || shape[end] == 1);) ++end;
      const auto dims = absl::MakeSpan(left);
      const Pass pass{Product(dims.first(begin)), Product(dims.subspan(begin, end - begin)),
                      Product(dims.subspan(end))};
      if (!reduced[begin] || pass.length == 1) continue;
      passes_.push_back(pass);
      std::fill(left.begin() + begin, left.begin() + end, 1);
    }
    const bool pools = rank >= 3 && passes_.size() == 1 && !reduced[0] && !reduced[rank - 1] &&
                       int64_t(lengths.size()) == rank - 2;
    if (pools && reduction_ == simd::Reduction::kSum) takes_partials = Partials::kSums;
  }

  void Run(const Call& call) const override {
    const int64_t size = outputs[0].size();
    if (count_ == 0) {
      using Limits = std::numeric_limits<float>;
      const float neutral = reduction_ == simd::Reduction::kMax   ? -Limits::infinity()
                            : reduction_ == simd::Reduction::kMin ? Limits::infinity()
                                                                  : 0;
      return void(std::fill_n(call.Out(), size, mean_ ? Limits::quiet_NaN() : neutral));
    }
    Scratch<float> partial;
    for (const Pass& pass : passes_) {
      const bool last = &pass == &passes_.back();
      Scratch<float> next(last ? 0 : pass.outer * pass.inner);
      const float* in = call.partials ? call.partials->data : partial.get() ? partial.get() : call.In(0);
      ReduceMiddle(call.threads, reduction_, in, pass.outer,
                   call.partials ? call.partials->pixels.size() : pass.length, pass.inner,
                   last ? call.Out() : next.get());
      partial = std::move(next);
    }
    if (!mean_) return;
    call.threads.ForRanges(size, 0.5, [out = call.Out(), count = float(count_)](Range range, int) {
      for (int64_t i = range.begin; i < range.end; ++i) out[i] /= count;
    });
  }

 private:
  struct Pass {
    int64_t outer, length, inner;
  };
  simd::Reduction reduction_;
  bool mean_;
  int64_t count_;
  std::vector<Pass> passes_;
};

}  // namespace

void ReduceMiddle(const Threads& threads, simd::Reduction reduction, const float* in, int64_t outer,
                  int64_t length, int64_t inner, float* out) {
  const int64_t lanes = simd::FloatLanes();
  // A long axis is reduced in pieces, which threads share and which keep a sum's error small.
  const int64_t longest = inner == 1 ? 256 * lanes : inner < lanes ? 64 * lanes : 256;
  const int64_t pieces = CeilDiv(length, longest), strips = CeilDiv(inner, 1024);
  const Scratch<float> partial(pieces > 1 ? outer * pieces * inner : 0);
  float* to = pieces > 1 ? partial.get() : out;
  const double cycles = 3.0 * Vectors(length / pieces * inner / strips) + 20;
  threads.ForRanges(outer * pieces * strips, cycles, [&](Range units, int) {
    if (inner == 1 && pieces == 1) {
      return simd::ReduceRows(reduction, in + units.begin * length, units.size(), length, to + units.begin);
    }
    for (int64_t unit = units.begin; unit < units.end; ++unit) {
      const int64_t piece = unit / strips;
      const Range rows = Piece(length, pieces, piece % pieces, lanes),
                  columns = Piece(inner, strips, unit % strips, lanes);
      const float* from = in + (piece / pieces * length + rows.begin) * inner + columns.begin;
      float* result = to + piece * inner + columns.begin;
      if (inner == 1) {
        simd::ReduceRows(reduction, from, 1, rows.size(), result);
      } else if (inner < lanes && inner <= 16 && lanes <= 64 && rows.size() >= 4 * lanes &&
                 rows.size() % lanes == 0) {
        // Rows narrower than a vector are read several at a time.
        float wide[16 * 64];
        simd::ReduceColumns(reduction, from, rows.size() / lanes, inner * lanes, inner * lanes, wide);
        simd::ReduceColumns(reduction, wide, lanes, inner, inner, result);
      } else {
        simd::ReduceColumns(reduction, from, rows.size(), inner, columns.size(), result);
      }
    }
  });
  if (pieces > 1) ReduceMiddle(threads, reduction, partial.get(), outer, pieces, inner, out);
}

Candidates<Plan> PlanReduce(const Problem& problem) { return Only<Reduce>("passes", problem); }

}  // namespace cpuopt
