#pragma once

#include <map>

#include "cc/operators/region/flow.h"

namespace cpuopt {

// Consecutive steps that one thread takes a part of the batch through, so that what lies between them stays
// in its cache. Each task adds to sums of its own, so their order is the same on every run.
class Stretch {
 public:
  // Whether the steps divide alike, and none needs another's sum over the batch.
  static bool Applies(const Flow& flow, Range steps);

  Stretch(const Flow& flow, Range steps, int64_t parts, int threads);

  // But for the steps' own arithmetic on each part.
  double Cycles() const;
  int64_t largest_part() const { return CeilDiv(batch_, parts_); }
  int64_t scratch_bytes() const { return (worker_bytes_ * threads_ + tasks_ * sum_floats_ * sizeof(float)); }

  void PlanParts();
  std::string algorithm() const;
  // `data` has the inputs, and room for the values that outlive the stretch.
  void Run(const Call& call, absl::Span<void* const> data) const;

 private:
  // Where a part of a value is: in the whole tensor, or in the worker's memory.
  struct Place {
    bool in_worker;
    int64_t offset;  // in bytes; in the whole tensor, for each element of the batch
  };

  // An output that is summed over the parts, into a run of each task's sums.
  struct Sum {
    int64_t value, start;
    bool is_mean;
  };

  struct Places {
    std::vector<Place> inputs, outputs;
    std::vector<std::pair<size_t, Sum>> sums;  // by output
    Dims cold;  // the values of which this step is the first to touch the whole tensor
  };

  void PlaceValues();
  void RunPart(const Call& call, absl::Span<void* const> data, Range part, char* memory, float* sums) const;

  const Flow& flow_;
  Range steps_;
  int64_t batch_, parts_, threads_, tasks_;
  std::vector<Places> places_;  // by step
  int64_t worker_bytes_ = 0, sum_floats_ = 0;
  std::map<int64_t, std::vector<std::shared_ptr<const Plan>>> plans_;  // by the size of a part, by step
};

}  // namespace cpuopt
