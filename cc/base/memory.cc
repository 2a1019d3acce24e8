#include "cc/base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#include "cc/base/counters.h"
#include "cc/base/dims.h"
#include "cc/base/settings.h"

namespace cpuopt {
namespace {

constexpr size_t kHugePage = 2 << 20, kPage = 4096, kCacheLine = 64;

// Mapped directly, because malloc would keep the padding that aligns a huge page.
void* MapHugePages(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  const size_t skipped = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  if (skipped) munmap(start, skipped);
  munmap(start + skipped + bytes, kHugePage - skipped);
  madvise(start + skipped, bytes, MADV_HUGEPAGE);
  return start + skipped;
}

class Pool {
 public:
  // Prefers the buffer returned last, which is the likeliest to be in a cache still.
  Buffer Take(size_t bytes) {
    {
      std::lock_guard lock(mutex_);
      auto fits = [&](const Buffer& idle) {
        return idle.bytes() >= bytes && idle.bytes() / 4 <= std::max(bytes, kPage);
      };
      if (auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits); found != idle_.rend()) {
        Buffer buffer = std::move(*found);
        idle_.erase(std::next(found).base());
        counters.scratch_bytes -= buffer.bytes();
        return buffer;
      }
    }
    return Buffer(bytes);
  }

  void Return(Buffer buffer) {
    std::lock_guard lock(mutex_);
    int64_t held = counters.scratch_bytes + buffer.bytes();
    idle_.push_back(std::move(buffer));
    // The plan cache has the other eighth of the budget.
    while (held > GetSettings().cache_bytes / 8 * 7 || idle_.size() > kMostIdle) {
      held -= idle_.front().bytes();
      idle_.erase(idle_.begin());
    }
    counters.scratch_bytes = held;
  }

 private:
  static constexpr size_t kMostIdle = 64;
  std::mutex mutex_;
  std::vector<Buffer> idle_;
};

// Never destroyed: kernels can outlive static destructors.
Pool& ThePool() {
  static Pool& pool = *new Pool;
  return pool;
}

}  // namespace

void AdviseHugePages(void* data, size_t bytes) {
  if (bytes < 2 * kHugePage) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

Buffer::Buffer(size_t bytes) {
  if (bytes == 0) return;
  if (bytes > size_t{1} << 60) throw std::bad_alloc();
  const size_t rounded = RoundUp(bytes, bytes >= kHugePage ? kPage : kCacheLine);
  data_ = rounded >= kHugePage ? MapHugePages(rounded) : std::aligned_alloc(kCacheLine, rounded);
  if (!data_) throw std::bad_alloc();
  bytes_ = rounded;
}

Buffer::~Buffer() {
  if (bytes_ >= kHugePage) {
    munmap(data_, bytes_);
  } else {
    std::free(data_);
  }
}

Loan::Loan(size_t bytes) {
  if (bytes) buffer_ = ThePool().Take(bytes);
}

Loan::~Loan() {
  if (buffer_.data()) ThePool().Return(std::move(buffer_));
}

}  // namespace cpuopt
