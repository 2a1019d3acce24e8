#pragma once

#include <deque>

#include "cc/operators/region/step.h"

namespace cpuopt {

// A region's steps and the values between them: first the inputs, then each step's outputs.
struct Flow {
  explicit Flow(const Problem& problem)
      : values(problem.inputs), results(problem.attributes.Ints("results")) {
    for (const Attributes& attributes : problem.attributes.Nested("steps"))
      steps.emplace_back(attributes, values, problem.threads);
    last_use.resize(values.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      for (int64_t value : steps[i].outputs()) last_use[value] = i;
      for (int64_t value : steps[i].inputs()) last_use[value] = i;
    }
    for (int64_t value : results) {
      Require(size_t(value) >= problem.inputs.size() && size_t(value) < values.size() &&
                  std::exchange(last_use[value], steps.size()) != int64_t(steps.size()),
              "Bad result ", value, " of a region");
    }
  }

  std::vector<Operand> values;
  std::deque<Step> steps;
  Dims results;
  Dims last_use;  // the step that reads each value last; for a result, one past them all
};

}  // namespace cpuopt
