#include "cc/operators/cost.h"
#include "cc/operators/registry.h"
#include "cc/simd/philox.h"

namespace cpuopt {
namespace {

// The inputs are a shape and a generator's state.
class Uniform : public Plan {
 public:
  explicit Uniform(const Dims& shape) { outputs = {{shape}}; }

  void Run(const Call& call) const override {
    constexpr int64_t kBlock = 1024;
    const int64_t size = outputs[0].size();
    call.threads.ForRanges(CeilDiv(size, kBlock), 20 * Vectors(kBlock), [&](Range blocks, int) {
      const int64_t first = blocks.begin * kBlock;
      simd::PhiloxUniform(static_cast<const uint32_t*>(call.inputs[1]), first / 4, call.Out() + first,
                          std::min(size, blocks.end * kBlock) - first);
    });
  }
};

}  // namespace

Candidates<Plan> PlanUniform(const Problem& problem) {
  return Only<Uniform>("philox", problem.inputs[0].shape);
}

}  // namespace cpuopt
