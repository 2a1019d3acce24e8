#include "cc/base/waiting.h"

#include <sched.h>

#include <bitset>
#include <chrono>
#include <thread>

namespace cpuopt {

void OfferCore(Yield yield) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kSlice{1}, kPause{200};
  constexpr size_t kTooManySlow = 3;
  static std::atomic<Clock::time_point> paused_until{};
  thread_local std::bitset<16> slow;  // of the latest yields

  if (yield == Yield::kAlways) return std::this_thread::yield();
  const Clock::time_point start = Clock::now();
  if (start < paused_until.load(std::memory_order_relaxed)) return;
  std::this_thread::yield();
  const Clock::time_point end = Clock::now();
  (slow <<= 1)[0] = end > start + kSlice;
  if (slow[0] && slow.count() >= kTooManySlow) paused_until = end + kPause;
}

void Backoff::Wait() {
  // After so long, the thread that is waited for may well be queued behind this one.
  if (++spins_ % 16384 == 0) return OfferCore(Yield::kAlways);
  if (spins_ % 128 == 0) return OfferCore(yield_);
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

int AllowedCpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}

void MoveOff(int cpu) {
  cpu_set_t allowed;
  if (sched_getcpu() != cpu || cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace cpuopt
