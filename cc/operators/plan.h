#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "cc/base/memory.h"
#include "cc/base/threads.h"
#include "cc/operators/problem.h"

namespace cpuopt {

class Weights {
 public:
  virtual ~Weights() = default;
  // What `fill` makes of the constant inputs at `sources`, from the cache; null if it is not kept there.
  virtual std::shared_ptr<const Buffer> Cached(std::string_view format, absl::Span<const void* const> sources,
                                               size_t bytes, absl::FunctionRef<void(void*)> fill) = 0;
};

// Per-channel statistics of a channels-last input, which its producer took of each piece of each image
// while that was in the cache.
struct Partials {
  enum Kind { kNone, kSums, kMoments };  // one run of channels, or simd::ColumnMoments' three
  const float* data;
  DimSpan pixels;  // in each piece of an image
};

struct Call {
  absl::Span<const void* const> inputs;
  absl::Span<void* const> outputs;
  const Threads& threads;
  Weights& weights;
  const Partials* partials = nullptr;
  absl::Span<const bool> disposable;        // for a plan that asks: the inputs that it may write over
  std::atomic<bool>* not_finite = nullptr;  // set if such a value is stored as a byte

  // For a plan that runs inside this call's.
  Call Nested(absl::Span<const void* const> its_inputs, absl::Span<void* const> its_outputs,
              const Partials* its_partials = nullptr) const {
    return {its_inputs, its_outputs, threads, weights, its_partials, {}, not_finite};
  }
  // The same, within one of this call's tasks.
  Call OnOneThread(absl::Span<const void* const> its_inputs) const {
    static const Threads alone;
    return {its_inputs, {}, alone, weights, nullptr, {}, not_finite};
  }

  const float* In(int index) const { return static_cast<const float*>(inputs[index]); }
  float* Out(int index = 0) const { return static_cast<float*>(outputs[index]); }
};

// Floats made from inputs: cached if they are constant, and otherwise made for this call alone.
class Derived {
 public:
  enum Use { kAlways, kOnlyIfCached };

  Derived() = default;
  Derived(const Call& call, bool constant, std::string_view format, absl::Span<const void* const> sources,
          int64_t count, absl::FunctionRef<void(float*)> fill, Use use = kAlways) {
    auto fill_bytes = [&](void* data) { fill(static_cast<float*>(data)); };
    if (constant && count) cached_ = call.weights.Cached(format, sources, count * sizeof(float), fill_bytes);
    if (cached_ || use == kOnlyIfCached) return;
    temporary_ = Scratch<float>(count);
    fill(temporary_.get());
  }

  const float* get() const { return cached_ ? static_cast<const float*>(cached_->data()) : temporary_.get(); }

 private:
  std::shared_ptr<const Buffer> cached_;
  Scratch<float> temporary_;
};

// What every kind of plan reports about itself.
struct Planned {
  virtual ~Planned() = default;
  std::string algorithm;
  int64_t scratch_bytes = 0;
  Partials::Kind takes_partials = Partials::kNone;
  int64_t table_bytes = 0;  // held for as long as the plan is cached
};

// Immutable once made, so calls may share it. It is not run when all its outputs are empty.
struct Plan : Planned {
  virtual void Run(const Call& call) const = 0;
  // For a plan inside another, whose outputs may be empty or only reshaped.
  void RunNested(const Call& call) const {
    if (only_reshapes) return void(std::copy_n(call.In(0), outputs[0].size(), call.Out()));
    if (!empty()) Run(call);
  }
  bool empty() const {
    return std::all_of(outputs.begin(), outputs.end(),
                       [](const Operand& output) { return output.size() == 0; });
  }

  std::vector<Operand> outputs;
  std::vector<int> reusable_inputs;  // whose buffer may also be the first output's
  bool overwrites_inputs = false;
  bool only_reshapes = false;  // the first output is the first input, and Run is not needed
};

// An algorithm that might solve a problem. `make` returns null if, on a closer look, it cannot.
template <class Made>
struct Candidate {
  std::string algorithm;
  double cycles;  // estimated, summed over the threads
  std::function<std::unique_ptr<Made>()> make;
  // The inputs that it takes in bfloat16 if they are, and whether it stores the problem's `output_type`. For
  // all others it gets float32; see CandidatesFor.
  Dims narrow_inputs;
  bool narrow_output = false;

  std::unique_ptr<Made> Make() const {
    std::unique_ptr<Made> made = make();
    if (made) made->algorithm = algorithm + (made->algorithm.empty() ? "" : " (" + made->algorithm + ")");
    return made;
  }
};

template <class Made>
using Candidates = std::vector<Candidate<Made>>;

template <class Made>
Candidates<Made> CheapestFirst(Candidates<Made> candidates) {
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](auto& a, auto& b) { return a.cycles < b.cycles; });
  return candidates;
}

// The cheapest that applies, or the one named by `forced` unless that is empty.
template <class Made>
std::unique_ptr<Made> Choose(const Candidates<Made>& candidates, const std::string& forced = "") {
  std::string others;
  for (const auto& candidate : CheapestFirst(candidates)) {
    if (!forced.empty() && candidate.algorithm != forced) {
      absl::StrAppend(&others, " ", candidate.algorithm);
    } else if (auto made = candidate.Make()) {
      return made;
    }
  }
  throw InvalidArgument("Algorithm '", forced,
                        "' does not apply to these shapes; the candidates are:", others);
}

// For an operator with one algorithm.
template <class Concrete, class Made = Plan, class... Arguments>
Candidates<Made> Only(std::string algorithm, Arguments... arguments) {
  return {{std::move(algorithm), 0, [=] { return std::make_unique<Concrete>(arguments...); }}};
}

}  // namespace cpuopt
