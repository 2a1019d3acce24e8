// Gives the Arm Compute Library oneDNN's threads and its cap on instructions.

#include <atomic>
#include <mutex>

#include "arm_compute/core/CPP/ICPPKernel.h"
#include "cpu/aarch64/acl_thread.hpp"
#include "cpu/aarch64/cpu_isa_traits.hpp"

namespace arm_compute {
namespace {

// oneDNN's own scheduler keeps one thread count for the process, and makes callers take turns.
// This one keeps nothing: each call gets the pool and the count of its stream.
class StreamScheduler : public IScheduler {
 public:
  void set_num_threads(unsigned) override {}
  unsigned num_threads() const override { return dnnl_get_max_threads(); }

  void schedule(ICPPKernel* kernel, const Hints& hints) override {
    ITensorPack none;
    schedule_common(kernel, hints, kernel->window(), none);
  }
  void schedule_op(ICPPKernel* kernel, const Hints& hints, const Window& window,
                   ITensorPack& tensors) override {
    schedule_common(kernel, hints, window, tensors);
  }

 private:
  void run_workloads(std::vector<Workload>& workloads) override {
    const int count = workloads.size(), threads = std::min<int>(count, num_threads());
    std::atomic<int> next = threads;
    // Some kernels take their share of the work from the thread's number, so each starts on its own.
    dnnl::impl::parallel_nd(threads, [&](int thread) {
      for (int i = thread; i < count; i = next++) workloads[i]({thread, threads, &cpu_info()});
    });
  }
};

}  // namespace

bool sve_is_allowed() { return dnnl::impl::cpu::aarch64::mayiuse(dnnl::impl::cpu::aarch64::sve_128); }

}  // namespace arm_compute

void dnnl::impl::cpu::aarch64::acl_thread_utils::set_acl_threading() {
  static std::once_flag once;
  std::call_once(once, [] { arm_compute::Scheduler::set(std::make_shared<arm_compute::StreamScheduler>()); });
}
