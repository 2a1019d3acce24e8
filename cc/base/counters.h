#pragma once

#include <atomic>
#include <cstdint>

namespace cpuopt {

// What `tf_cpuopt.stats()` reports.
struct Counters {
  std::atomic<int64_t> graphs_rewritten, kernel_calls, plan_hits, plan_misses, weight_packs;
  std::atomic<int64_t> plan_bytes, scratch_bytes, weight_bytes;
};

inline Counters counters;

}  // namespace cpuopt
