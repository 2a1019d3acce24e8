#include "cc/base/threads.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cc/base/expect_test.h"

namespace cpuopt {
namespace {

class ThreadPerTask : public ThreadPool {
 public:
  ThreadPerTask(int size, bool stuck) : size_(size), stuck_(stuck) {}
  int size() const override { return size_; }
  const void* identity() const override { return this; }
  bool OwnsThisThread() const override { return false; }
  void Schedule(std::function<void()> work) const override {
    if (!stuck_) std::thread(std::move(work)).detach();
  }

 private:
  int size_;
  bool stuck_;
};

void ExpectEachTaskOnceAndEachWorkerAlone(const Threads& threads, int64_t tasks) {
  std::vector<std::atomic<int>> runs(tasks), busy(threads.count());
  threads.For(tasks, [&](int64_t task, int worker) {
    EXPECT(worker < threads.count() && ++busy[worker] == 1);
    if (task % 16 == 0) std::this_thread::yield();
    ++runs[task], --busy[worker];
  });
  for (const auto& count : runs) EXPECT(count == 1);
}

void ConcurrentCallersShareOnePool(int size) {
  const Threads threads(new ThreadPerTask(size, false), size);
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int tasks = 0; tasks < 200; ++tasks) ExpectEachTaskOnceAndEachWorkerAlone(threads, tasks);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

void AStuckPoolDelaysNothing() {
  ExpectEachTaskOnceAndEachWorkerAlone(Threads(new ThreadPerTask(8, true), 8), 100);
}

void AnExceptionReachesTheCaller() {
  bool caught = false;
  try {
    Threads(new ThreadPerTask(4, false), 4).For(64, [](int64_t task, int) {
      if (task == 50) throw std::runtime_error("failed");
    });
  } catch (const std::runtime_error&) {
    caught = true;
  }
  EXPECT(caught);
}

void PiecesCoverARangePastTwoToThe32() {
  constexpr int64_t kSize = (int64_t{1} << 40) + 5;
  int64_t next = 0;
  for (int part = 0; part < 1000; ++part) {
    const Range range = Piece(kSize, 1000, part, 6);
    EXPECT(range.begin == next && range.begin % 6 == 0 && std::abs(range.size() - kSize / 1000) <= 12);
    next = range.end;
  }
  EXPECT(next == kSize);
}

}  // namespace
}  // namespace cpuopt

int main() {
  for (int size : {1, 2, 5, 64}) cpuopt::ConcurrentCallersShareOnePool(size);
  cpuopt::AStuckPoolDelaysNothing();
  cpuopt::AnExceptionReachesTheCaller();
  cpuopt::PiecesCoverARangePastTwoToThe32();
}
