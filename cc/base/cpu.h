#pragma once

#include <unistd.h>

#include <cstdint>

namespace cpuopt {

// One core's level 2 cache. Some virtual machines and Arm kernels report none.
inline int64_t L2CacheBytes() {
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : 512 << 10;
}

}  // namespace cpuopt
