#pragma once

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "cc/base/dims.h"

namespace cpuopt {

// The host's thread pool. No operator runs on any other thread but its caller's.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int size() const = 0;
  // Equal for all adapters of one pool.
  virtual const void* identity() const = 0;
  virtual bool OwnsThisThread() const = 0;
  virtual void Schedule(std::function<void()> work) const = 0;
};

class Threads {
 public:
  // Runs everything on the calling thread.
  Threads() = default;
  Threads(const ThreadPool* pool, int count) : pool_(pool), count_(count) {}

  int count() const { return count_; }

  // Runs every task once and rethrows the first exception. `worker` is below count() and names no two
  // threads at once. Each worker starts on its own contiguous share, so that consecutive operators find
  // their input in the same core's cache, and then helps the others.
  void For(int64_t tasks, absl::FunctionRef<void(int64_t task, int worker)> body) const;

  // Cuts [0, size) into as many ranges as are worth a task, at `cycles` per item.
  void ForRanges(int64_t size, double cycles, absl::FunctionRef<void(Range, int worker)> body) const;

 private:
  const ThreadPool* pool_ = nullptr;
  int count_ = 1;
};

// How many tasks `cycles` of work should become: enough to even out the load, none too small to hand over.
int64_t TaskCount(double cycles, int threads);

}  // namespace cpuopt
