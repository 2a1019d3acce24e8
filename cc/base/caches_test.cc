// Most useful under ThreadSanitizer: tools/prove sanitizers.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "cc/base/counters.h"
#include "cc/base/expect_test.h"
#include "cc/base/lru_cache.h"
#include "cc/base/memory.h"
#include "cc/base/weight_cache.h"

namespace cpuopt {
namespace {

void OnEightThreads(absl::FunctionRef<void(int number)> body) {
  std::vector<std::thread> threads;
  for (int seed = 1; seed <= 8; ++seed) {
    threads.emplace_back([=] {
      std::minstd_rand random(seed);
      for (int round = 0; round < 3000; ++round) body(random());
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void AnLruCacheKeepsItsValuesAndItsBound() {
  std::atomic<int64_t> bytes{0}, hits{0};
  LruCache<int> cache(100, bytes);
  OnEightThreads([&](int number) {
    const int key = number % 40;
    const auto found = cache.Find(std::to_string(key));
    EXPECT((!found || *found == key) && bytes <= 100);
    hits += found != nullptr;
    if (!found) cache.Insert(std::to_string(key), std::make_shared<int>(key), 10);
  });
  EXPECT(hits > 0 && bytes == 100);
}

void NoTwoLoansOverlap() {
  OnEightThreads([](int number) {
    const int count = 1 + number % 3000;
    const Scratch<int> scratch(count);
    std::fill_n(scratch.get(), count, number);
    std::this_thread::yield();
    EXPECT(std::count(scratch.get(), scratch.get() + count, number) == count);
  });
  EXPECT(counters.scratch_bytes > 0);
}

struct Weight : std::enable_shared_from_this<Weight> {
  explicit Weight(int value) : value(value) {}
  const int value;
};

class WeightPin : public Pin {
 public:
  explicit WeightPin(void* weight) : weight_(static_cast<Weight*>(weight)->shared_from_this()) {}
  bool orphaned() const override { return weight_.use_count() == 1; }
  static std::unique_ptr<Pin> Of(void* weight) { return std::make_unique<WeightPin>(weight); }

 private:
  std::shared_ptr<Weight> weight_;
};

std::shared_ptr<const Buffer> Negated(WeightCache& cache, Weight& weight) {
  return cache.Get("negated", {{&weight.value, sizeof(int), &weight, WeightPin::Of}}, sizeof(int),
                   [&](void* data) { *static_cast<int*>(data) = -weight.value; });
}

void PackedWeightsFollowTheirSourcesAndDieWithThem() {
  WeightCache caches[3];
  std::vector<std::shared_ptr<Weight>> variables;
  for (int i = 0; i < 5; ++i) variables.push_back(std::make_shared<Weight>(i));
  std::atomic<int64_t> answers{0};
  OnEightThreads([&](int number) {
    std::shared_ptr<Weight>& variable = variables[number % 5];
    if (number % 41 == 0) std::atomic_store(&variable, std::make_shared<Weight>(number));
    if (number % 101 == 0) WeightCache::Sweep();
    const std::shared_ptr<Weight> weight = std::atomic_load(&variable);
    const auto packed = Negated(caches[number % 3], *weight);
    EXPECT(!packed || *static_cast<const int*>(packed->data()) == -weight->value);
    answers += packed != nullptr;
  });
  EXPECT(answers > 2 * counters.weight_packs && counters.weight_bytes > 0);
  variables.clear();
  while (counters.weight_bytes) usleep(1000);  // the janitor's job
}

void AForkedChildCanUseTheWeightCache() {
  WeightCache cache;
  const auto weight = std::make_shared<Weight>(1);
  Negated(cache, *weight);
  std::atomic<bool> done{false};
  std::thread sweeper([&] {
    while (!done) WeightCache::Sweep(), usleep(0);
  });
  for (int round = 0, status; round < 200; ++round) {
    if (fork() == 0) WeightCache::Sweep(), _exit(0);
    EXPECT(wait(&status) > 0 && status == 0);
  }
  done = true;
  sweeper.join();
}

}  // namespace
}  // namespace cpuopt

int main() {
  cpuopt::AnLruCacheKeepsItsValuesAndItsBound();
  cpuopt::NoTwoLoansOverlap();
  cpuopt::PackedWeightsFollowTheirSourcesAndDieWithThem();
  cpuopt::AForkedChildCanUseTheWeightCache();
}
