#pragma once

#include "cc/operators/chain/stage.h"

namespace cpuopt {

// Consecutive stages that one thread takes a tile through, so that what lies between them stays in its cache.
// Rows that two tiles both need are made twice.
class Segment {
 public:
  struct Cut {
    int64_t image_parts = 0, row_parts = 0;  // both zero: one stage, on the whole tensor with all threads
    double cycles;
  };

  // The cheapest way to tile `stages`, or infinite cycles if there is none.
  static Cut Tiled(absl::Span<const Stage> stages, int threads);
  static Cut Whole(const Stage& stage, int threads);

  // Also takes the statistics of its output that `partials` names, if it is tiled.
  Segment(absl::Span<const Stage> stages, Cut cut, Partials::Kind partials);

  const Operand& output() const { return stages_.back().output(); }
  std::string algorithm() const;
  bool can_run_in_place() const {
    const std::vector<int>& reusable = stages_[0].whole().reusable_inputs;
    return steps_.empty() && output().type == stages_[0].input().type &&
           std::count(reusable.begin(), reusable.end(), 0);
  }
  // Whether it may write over the input of the chain that its last stage adds.
  bool can_overwrite(int64_t input) const;
  bool in_whole_images() const { return cut_.row_parts == 1; }
  int64_t floats_per_worker() const { return 2 * between_; }
  int64_t plans() const { return plans_.size(); }
  int64_t partial_floats() const;
  DimSpan partial_pixels() const { return partial_pixels_; }

  void Run(const Call& call, const void* in, void* out, float* partials) const;

 private:
  struct Step {
    Tile made;
    const Plan* plan;
  };
  void TakePartials(int64_t task, const Tile& tile, const float* out, float* partials) const;

  absl::Span<const Stage> stages_;
  Cut cut_;
  Partials::Kind partials_;
  std::vector<std::unique_ptr<Plan>> plans_;
  std::vector<Step> steps_;  // for each tile, for each stage
  int64_t between_ = 0;      // the most floats between two stages
  std::vector<int64_t> partial_pixels_, first_piece_;
};

}  // namespace cpuopt
