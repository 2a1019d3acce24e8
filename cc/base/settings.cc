#include "cc/base/settings.h"

#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cc/base/error.h"

namespace cpuopt {
namespace {

std::string Read(const char* variable) {
  const char* value = std::getenv(variable);
  // Every valid value is printable ASCII, and any other must still make a message that can be shown.
  return absl::CHexEscape(absl::AsciiStrToLower(
      absl::StrJoin(absl::StrSplit(value ? value : "", absl::ByAsciiWhitespace(), absl::SkipEmpty()), " ")));
}

template <class T>
T Choice(const char* variable, T unset, const std::vector<std::pair<std::string, T>>& choices) {
  const std::string value = Read(variable);
  if (value.empty()) return unset;
  std::string valid;
  for (const auto& [name, choice] : choices) {
    if (name == value) return choice;
    absl::StrAppend(&valid, valid.empty() ? "" : ", ", name);
  }
  throw InvalidArgument(variable, "=", value, " is not valid; use one of ", valid);
}

bool Flag(const char* variable, bool unset) {
  return Choice(variable, unset, {{"0", false}, {"1", true}, {"false", false}, {"true", true}});
}

int64_t Megabytes(const char* variable, uint32_t megabytes) {
  const std::string value = Read(variable);
  Require(value.empty() || absl::SimpleAtoi(value, &megabytes), variable, "=", value,
          " is not valid; use a whole number of megabytes, 0 or more");
  return int64_t{megabytes} << 20;
}

Isa MaxIsa() {
  return Choice("TF_CPUOPT_MAX_ISA", Isa::kBest,
                {{"best", Isa::kBest},
#if defined(__x86_64__)
                 {"avx", Isa::kAvx},
                 {"avx2", Isa::kAvx2},
                 {"avx2_vnni", Isa::kAvx2Vnni},
                 {"avx512", Isa::kAvx512},
                 {"avx512_vnni", Isa::kAvx512Vnni},
                 {"avx512_bf16", Isa::kAvx512Bf16},
                 {"amx", Isa::kAmx}
#else
                 {"neon", Isa::kNeon},
                 {"sve", Isa::kSve}
#endif
                });
}

Settings Parse() {
  const char* caller_thread = Read("TF_CPUOPT_USE_CALLER_THREAD").empty()
                                  ? "TF_ONEDNN_THREADPOOL_USE_CALLER_THREAD"
                                  : "TF_CPUOPT_USE_CALLER_THREAD";
  return {.enabled = Flag("TF_CPUOPT", true),
          .precision = Choice("TF_CPUOPT_PRECISION", "fp32", {{"fp32", "fp32"}, {"bf16", "bf16"}}),
          .max_isa = MaxIsa(),
          .use_caller_thread = Flag(caller_thread, true),
          .cache_bytes = Megabytes("TF_CPUOPT_CACHE_MB", 512),
          .autotune = Flag("TF_CPUOPT_AUTOTUNE", false),
          .skip_rules = Read("TF_CPUOPT_SKIP_RULES"),
          .strict = Flag("TF_CPUOPT_STRICT", false),
          .verbose = Flag("TF_CPUOPT_VERBOSE", false)};
}

}  // namespace

const Settings& GetSettings() {
  static const Settings& settings = *new Settings(Parse());
  return settings;
}

}  // namespace cpuopt
