#include "cc/operators/region/stretch.h"

#include <set>

#include "absl/strings/str_join.h"
#include "cc/operators/cost.h"
#include "cc/operators/reduce.h"
#include "cc/operators/temporary_weights.h"

namespace cpuopt {

bool Stretch::Applies(const Flow& flow, Range steps) {
  std::map<int64_t, Step::Join> made;
  for (int64_t index = steps.begin; index < steps.end; ++index) {
    const Step& step = flow.steps[index];
    if (!step.batch() || step.batch() != flow.steps[steps.begin].batch()) return false;
    for (size_t i = 0; i < step.inputs().size(); ++i) {
      const auto found = made.find(step.inputs()[i]);
      if (found != made.end() && (found->second != Step::kStack || !step.divides(i))) return false;
    }
    for (size_t i = 0; i < step.outputs().size(); ++i) made[step.outputs()[i]] = step.join(i);
  }
  return true;
}

Stretch::Stretch(const Flow& flow, Range steps, int64_t parts, int threads)
    : flow_(flow), steps_(steps), batch_(flow.steps[steps.begin].batch()), parts_(parts), threads_(threads) {
  PlaceValues();
  const int64_t per_thread = std::clamp<int64_t>(L2CacheBytes() / 16 / (sum_floats_ + 1), 2, 16);
  tasks_ = std::min(parts, per_thread * threads);
}

// A value in the worker's memory takes the room of the last one that is no longer needed.
void Stretch::PlaceValues() {
  std::map<int64_t, Range> held;
  std::vector<Range> free;
  std::set<int64_t> touched;
  std::map<int64_t, int64_t> last_read;
  for (int64_t index = steps_.begin; index < steps_.end; ++index) {
    for (int64_t value : flow_.steps[index].inputs()) last_read[value] = index;
  }
  auto take = [&](int64_t bytes) {
    const auto found =
        std::find_if(free.rbegin(), free.rend(), [&](Range room) { return room.size() >= bytes; });
    if (found == free.rend()) {
      const int64_t start = std::exchange(worker_bytes_, worker_bytes_ + RoundUp(bytes, 4096) + 576);
      return Range{start, start + bytes};
    }
    const Range room = *found;
    free.erase(std::next(found).base());
    return room;
  };
  for (int64_t index = steps_.begin; index < steps_.end; ++index) {
    const Step& step = flow_.steps[index];
    Places& places = places_.emplace_back();
    for (size_t i = 0; i < step.inputs().size(); ++i) {
      const int64_t value = step.inputs()[i];
      if (step.divides(i) && touched.insert(value).second) places.cold.push_back(value);
      places.inputs.push_back(held.count(value)
                                  ? Place{true, held[value].begin}
                                  : Place{false, step.divides(i) * flow_.values[value].bytes() / batch_});
    }
    for (size_t i = 0; i < step.outputs().size(); ++i) {
      const int64_t value = step.outputs()[i], bytes = flow_.values[value].bytes();
      const bool stacked = step.join(i) == Step::kStack, outlives = flow_.last_use[value] >= steps_.end;
      touched.insert(value);
      if (stacked && outlives) {
        places.cold.push_back(value);
        places.outputs.push_back({false, bytes / batch_});
        continue;
      }
      held[value] = take(stacked ? bytes / batch_ * largest_part() : bytes);
      places.outputs.push_back({true, held[value].begin});
      if (stacked || !outlives) continue;
      places.sums.push_back({i, {value, sum_floats_, step.join(i) == Step::kMean}});
      sum_floats_ += RoundUp(flow_.values[value].size(), 16);
    }
    for (auto item = held.begin(); item != held.end();) {
      if (last_read[item->first] <= index)
        free.push_back(item->second), item = held.erase(item);
      else
        ++item;
    }
  }
}

double Stretch::Cycles() const {
  constexpr double kStepCycles = 2500;
  double from_memory = 0, again = 0, shared = 0, largest = 0, widest_step = 0;
  for (int64_t index = steps_.begin; index < steps_.end; ++index) {
    const Step& step = flow_.steps[index];
    double of_step = 0;
    auto touch = [&](int64_t value) {
      const double floats = flow_.values[value].bytes() / sizeof(float);
      (absl::c_linear_search(places_[index - steps_.begin].cold, value) ? from_memory : again) += floats;
      largest = std::max(largest, floats), of_step += floats;
    };
    for (size_t i = 0; i < step.inputs().size(); ++i) {
      if (step.divides(i))
        touch(step.inputs()[i]);
      else
        shared += flow_.values[step.inputs()[i]].bytes() / sizeof(float);
    }
    for (size_t i = 0; i < step.outputs().size(); ++i) {
      if (step.join(i) == Step::kStack) touch(step.outputs()[i]);
    }
    widest_step = std::max(widest_step, of_step);
  }
  const double footprint = (widest_step / parts_ + shared + sum_floats_) / 2;
  return TouchCycles(from_memory, largest / threads_) + TouchCycles(again, footprint) +
         parts_ * (steps_.size() * kStepCycles + TouchCycles(3 * sum_floats_, footprint)) +
         StreamCycles(shared * (threads_ - 1) + tasks_ * sum_floats_) + BarrierCycles(threads_);
}

void Stretch::PlanParts() {
  for (int64_t size : {batch_ / parts_, largest_part()}) {
    auto& plans = plans_[size];
    for (int64_t index = steps_.begin + plans.size(); index < steps_.end; ++index) {
      const Step& step = flow_.steps[index];
      const Plan& plan = *plans.emplace_back(Choose(step.PlanPart(size, places_[index - steps_.begin].cold)));
      for (size_t i = 0; i < plan.outputs.size(); ++i) {
        Dims expected = step.whole().outputs[i].shape;
        if (step.join(i) == Step::kStack) expected[0] = size;
        Require(plan.outputs[i].shape == expected, "A step does not divide as expected");
      }
    }
  }
}

std::string Stretch::algorithm() const {
  auto name = [](std::string* text, const auto& plan) { *text += plan->algorithm; };
  return absl::StrCat("[", absl::StrJoin(plans_.at(largest_part()), " + ", name), " in ", parts_, " parts]");
}

void Stretch::Run(const Call& call, absl::Span<void* const> data) const {
  std::vector<const void*> constants;
  for (size_t value = 0; value < call.inputs.size(); ++value) {
    if (flow_.values[value].constant) constants.push_back(data[value]);
  }
  // Each thread packs the weights into its own cache, sooner than it could wait for another to.
  std::deque<TemporaryWeights> weights;
  for (int worker = 0; worker < call.threads.count(); ++worker) weights.emplace_back(call.weights, constants);
  const Scratch<char> memory(worker_bytes_, call.threads.count());
  const Scratch<float> sums(tasks_ * sum_floats_), total(sum_floats_);
  const Threads alone;
  call.threads.For(tasks_, [&](int64_t task, int worker) {
    float* own = sums.get() + task * sum_floats_;
    std::fill_n(own, sum_floats_, 0.0f);
    const Range parts = Piece(parts_, tasks_, task);
    for (int64_t part = parts.begin; part < parts.end; ++part)
      RunPart({{}, {}, alone, weights[worker]}, data, Piece(batch_, parts_, part), memory.get(worker), own);
  });
  if (sum_floats_)
    ReduceMiddle(call.threads, simd::Reduction::kSum, sums.get(), 1, tasks_, sum_floats_, total.get());
  for (const Places& places : places_) {
    for (const auto& [output, sum] : places.sums)
      std::copy_n(total.get() + sum.start, flow_.values[sum.value].size(),
                  static_cast<float*>(data[sum.value]));
  }
}

void Stretch::RunPart(const Call& call, absl::Span<void* const> data, Range part, char* memory,
                      float* sums) const {
  const auto& plans = plans_.at(part.size());
  for (int64_t index = 0; index < steps_.size(); ++index) {
    const Step& step = flow_.steps[steps_.begin + index];
    const Places& places = places_[index];
    auto located = [&](const Dims& values, const std::vector<Place>& where) {
      absl::InlinedVector<void*, 16> addresses;
      for (size_t i = 0; i < values.size(); ++i) {
        addresses.push_back(where[i].in_worker
                                ? memory + where[i].offset
                                : static_cast<char*>(data[values[i]]) + part.begin * where[i].offset);
      }
      return addresses;
    };
    const auto inputs = located(step.inputs(), places.inputs),
               outputs = located(step.outputs(), places.outputs);
    plans[index]->RunNested(call.Nested({inputs.data(), inputs.size()}, outputs));
    for (const auto& [output, sum] : places.sums) {
      float* own = static_cast<float*>(outputs[output]);
      const int64_t size = flow_.values[sum.value].size();
      const float share = float(part.size()) / batch_;
      if (sum.is_mean) std::for_each(own, own + size, [=](float& mean) { mean *= share; });
      simd::AddToSums(own, 1, size, sums + sum.start, 0, 1);
    }
  }
}

}  // namespace cpuopt
