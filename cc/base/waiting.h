#pragma once

#include <atomic>

namespace cpuopt {

// How a thread that has nothing to do lets another one on its core run.
enum class Yield {
  kAlways,
  // A busy process keeps the core for a whole time slice, which is longer than most layers take. So while
  // there are such neighbours, it does not yield.
  kIfBrief,
};

void OfferCore(Yield yield);

// For the body of a loop that waits for another thread.
class Backoff {
 public:
  explicit Backoff(Yield yield) : yield_(yield) {}
  void Wait();

 private:
  Yield yield_;
  unsigned spins_ = 0;
};

class SpinLock {
 public:
  void lock() {
    for (Backoff backoff(Yield::kAlways); held_.load(std::memory_order_relaxed) || held_.exchange(true);)
      backoff.Wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

// How many this thread may run on.
int AllowedCpus();

// Linux often wakes a thread on its waker's core, expecting the waker to sleep, and takes milliseconds to
// move it to an idle one.
void MoveOff(int cpu);

}  // namespace cpuopt
