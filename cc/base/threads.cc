#include "cc/base/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <vector>

#include "absl/container/fixed_array.h"
#include "absl/synchronization/notification.h"
#include "cc/base/settings.h"
#include "cc/base/waiting.h"

namespace cpuopt {
namespace {

// Waking a parked thread takes longer than a small layer. So a helper waits for the next job: while others
// are still finishing this one, and then a little more.
constexpr std::chrono::microseconds kLongestFinish{1000}, kLinger{100};

class Job {
 public:
  Job(int64_t tasks, int workers, absl::FunctionRef<void(int64_t, int)> body)
      : body_(body), shares_(workers) {
    for (int worker = 0; worker < workers; ++worker) {
      const Range range = Piece(tasks, workers, worker);
      shares_[worker].next = range.begin;
      shares_[worker].end = range.end;
      free_seats.push_back(workers - 1 - worker);
    }
  }

  // Returns false if `should_leave` ended it before the tasks ran out.
  bool Work(int worker, absl::FunctionRef<bool()> should_leave) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(worker + turn) % shares_.size()];
      for (int64_t task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
        try {
          body_(task, worker);
        } catch (...) {
          if (!failed_.exchange(true)) failure = std::current_exception();
        }
        if (should_leave()) return false;
      }
    }
    return true;
  }

  absl::InlinedVector<int, 16> free_seats;   // guarded by the crew's lock
  absl::Notification* handed_out = nullptr;  // for a caller that sleeps
  std::atomic<int> helpers{0};
  std::exception_ptr failure;

 private:
  struct Share {
    std::atomic<int64_t> next;
    int64_t end;
    char keeps_shares_in_separate_cache_lines[112];
  };
  absl::FunctionRef<void(int64_t, int)> body_;
  absl::FixedArray<Share, 16> shares_;
  std::atomic<bool> failed_{false};
};

// The jobs in flight on one pool and the pool's threads that serve them. A working caller never waits for
// a helper to arrive, so a busy pool delays nothing, and callers and helpers together keep to its size.
class Crew {
 public:
  static Crew& Of(const ThreadPool& pool) {
    struct All {
      SpinLock lock;
      std::map<const void*, Crew> crews;
    };
    // A forked child has none of the helpers, and one of them may have held a lock.
    static All* all = (pthread_atfork(nullptr, nullptr, [] { all = new All; }), new All);
    std::lock_guard guard(all->lock);
    return all->crews[pool.identity()];
  }

  void Run(const ThreadPool& pool, Job& job, bool caller_works) {
    absl::Notification handed_out;
    if (caller_works) {
      job.free_seats.pop_back();
    } else {
      job.handed_out = &handed_out;
    }
    Update(pool, [&] {
      callers_ += caller_works;
      open_.push_back(&job);
    });
    if (caller_works) {
      job.Work(0, [] { return false; });
    } else {
      handed_out.WaitForNotification();
    }
    Update(pool, [&] {
      callers_ -= caller_works;
      Close(job);
    });
    Backoff backoff(caller_works ? yield() : Yield::kAlways);
    while (job.helpers.load(std::memory_order_acquire)) backoff.Wait();
  }

 private:
  // Applies a change, then calls in the helpers that the free seats ask for and the pool has room for.
  void Update(const ThreadPool& pool, absl::FunctionRef<void()> change) {
    int wanted;
    {
      std::lock_guard guard(lock_);
      change();
      CountSeats();
      size_ = pool.size();
      wanted = std::max(0, std::min(seats_ - (helpers_ - working_), size_ - callers_ - helpers_));
      helpers_ += wanted;
    }
    for (int i = 0; i < wanted; ++i) pool.Schedule([this, cpu = sched_getcpu()] { MoveOff(cpu), Help(); });
    if (wanted) OfferCore(yield());  // to one that was queued behind this thread
  }

  void CountSeats() {
    int seats = 0;
    for (const Job* job : open_) seats += job->free_seats.size();
    seats_ = seats;
  }

  bool Close(Job& job) {
    const auto found = std::find(open_.begin(), open_.end(), &job);
    if (found == open_.end()) return false;
    open_.erase(found);
    return true;
  }

  bool Crowded() const { return callers_ + helpers_ > size_; }

  // A pool with more threads than cores is its own neighbour.
  Yield yield() const { return size_ > cpus_ ? Yield::kAlways : Yield::kIfBrief; }

  void Help() {
    for (;;) {
      const auto idle_since = std::chrono::steady_clock::now();
      auto quiet_since = idle_since;
      auto expired = [&] {
        const auto now = std::chrono::steady_clock::now();
        if (callers_ && now < idle_since + kLongestFinish) quiet_since = now;
        return now > quiet_since + kLinger;
      };
      std::unique_lock guard(lock_, std::defer_lock);
      for (Backoff backoff(yield());; guard.unlock()) {
        while (!seats_ && !Crowded() && !expired()) backoff.Wait();
        guard.lock();
        if (Crowded() || (!seats_ && expired())) return void(--helpers_);
        if (seats_) break;
      }
      Job& job = **std::find_if(open_.begin(), open_.end(), [](Job* j) { return !j->free_seats.empty(); });
      const int seat = job.free_seats.back();
      job.free_seats.pop_back();
      --seats_, ++working_, ++job.helpers;
      guard.unlock();

      const bool finished = job.Work(seat, [this] { return Crowded(); });

      guard.lock();
      --working_;
      if (!finished) job.free_seats.push_back(seat);
      absl::Notification* sleeper = finished && Close(job) ? job.handed_out : nullptr;
      CountSeats();
      guard.unlock();
      if (sleeper) sleeper->Notify();
      job.helpers.fetch_sub(1, std::memory_order_release);
    }
  }

  const int cpus_ = AllowedCpus();
  SpinLock lock_;
  std::vector<Job*> open_;
  int working_ = 0;
  // Written under the lock, and read without it while waiting.
  std::atomic<int> seats_{0}, callers_{0}, helpers_{0}, size_{0};
};

}  // namespace

void Threads::For(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) const {
  const int workers = std::min<int64_t>(tasks, count_);
  const bool caller_works = !pool_ || GetSettings().use_caller_thread || pool_->OwnsThisThread();
  if (tasks <= 1 || (workers == 1 && caller_works)) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  Job job(tasks, workers, body);
  Crew::Of(*pool_).Run(*pool_, job, caller_works);
  if (job.failure) std::rethrow_exception(job.failure);
}

void Threads::ForRanges(int64_t size, double cycles, absl::FunctionRef<void(Range, int)> body) const {
  const int64_t tasks = std::min(size, TaskCount(size * cycles, count_));
  For(tasks, [&](int64_t task, int worker) { body(Piece(size, tasks, task), worker); });
}

int64_t TaskCount(double cycles, int threads) {
  constexpr double kSmallestTask = 6000, kTasksPerThread = 16;
  if (threads == 1) return 1;
  const int64_t tasks = std::clamp(cycles / kSmallestTask, 1.0, kTasksPerThread * threads);
  return tasks > threads ? tasks / threads * threads : tasks;
}

}  // namespace cpuopt
