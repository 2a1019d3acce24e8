#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// The candidate that ran fastest on this model of CPU for the problem `key`: remembered from an earlier
// process, or timed now on `inputs`. Empty if there is nothing to choose.
std::string Fastest(const Candidates<Plan>& candidates, std::string_view key,
                    absl::Span<const void* const> inputs, const Threads& threads);

}  // namespace cpuopt
