#pragma once

#include <cstdint>
#include <string>

namespace cpuopt {

// Ordered by capability within an architecture.
enum class Isa { kAvx, kAvx2, kAvx2Vnni, kAvx512, kAvx512Vnni, kAvx512Bf16, kAmx, kNeon, kSve, kBest };

// The TF_CPUOPT* environment variables. Python reads them from here, as a server without it must.
struct Settings {
  bool enabled;
  std::string precision;
  Isa max_isa;
  bool use_caller_thread;
  int64_t cache_bytes;
  bool autotune;
  std::string skip_rules;
  bool strict;
  bool verbose;
};

// Parsed on first use. Throws InvalidArgument, naming the variable and its valid values.
const Settings& GetSettings();

}  // namespace cpuopt
