#pragma once

#include <algorithm>

#include "cc/base/cpu.h"
#include "cc/base/dims.h"
#include "cc/base/threads.h"
#include "cc/simd/target.h"

namespace cpuopt {

// The cost model counts core cycles from shapes, the vector width and the cache size alone, so that it makes
// the same choice on every run. It has only to rank algorithms.

inline int64_t Vectors(int64_t floats) { return CeilDiv(floats, simd::FloatLanes()); }

// Two multiply-adds of vectors per cycle, and a little to finish and store each result.
inline double MultiplyCycles(double rows, double depth, int64_t columns) {
  return rows * Vectors(columns) * (depth / 2 + 2);
}

// One core's share of the memory bandwidth.
inline double StreamCycles(double floats) { return floats * sizeof(float) / 12; }

// A model's weights outgrow every cache, so they come from memory, where activations often do not.
inline double WeightCycles(double floats) { return 2 * StreamCycles(floats); }

// Of reading or writing `floats`, when one core goes through `footprint` floats before it comes back to them.
inline double TouchCycles(double floats, double footprint) {
  const double share = footprint * sizeof(float) / L2CacheBytes();
  return StreamCycles(floats) * (share < 0.4 ? 0.15 : share < 4 ? 0.5 : 1.25);
}

inline double BarrierCycles(int threads) { return 4000.0 * threads; }

// Arithmetic hides most of the time that the weights take to arrive, or the reverse.
inline double Overlapped(double a, double b) { return std::max(a, b) + std::min(a, b) / 4; }

// Shares out one cheap pass over `count` elements, as calls of body(start, size).
template <class Body>
void ForBlocks(const Threads& threads, int64_t count, Body body) {
  constexpr int64_t kBlock = 1024;
  threads.ForRanges(CeilDiv(count, kBlock), StreamCycles(kBlock), [&](Range blocks, int) {
    body(blocks.begin * kBlock, std::min(count, blocks.end * kBlock) - blocks.begin * kBlock);
  });
}

}  // namespace cpuopt
