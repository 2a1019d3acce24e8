#include "cc/operators/autotune.h"

#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "cc/operators/temporary_weights.h"
#include "cc/simd/target.h"

namespace cpuopt {
namespace {

double Seconds(const Plan& plan, absl::Span<const void* const> inputs, const Threads& threads) {
  std::vector<Loan> buffers;
  std::vector<void*> outputs;
  for (const Operand& output : plan.outputs) {
    if (output.size() == 0 || plan.only_reshapes) return 0;
    outputs.push_back(buffers.emplace_back(output.bytes()).data());
  }
  TemporaryWeights weights;
  double best = INFINITY;
  for (int run = 0; run < 4; ++run) {
    const auto start = std::chrono::steady_clock::now();
    plan.Run({inputs, outputs, threads, weights});
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

std::filesystem::path FileOfThisCpu() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  std::string model;
  for (std::string line; std::getline(cpuinfo, line) && !line.empty();) {
    for (const char* field : {"vendor_id", "cpu family", "model", "CPU implementer", "CPU part"}) {
      if (absl::StartsWith(line, field)) model += line;
    }
  }
  const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  const auto root =
      cache && *cache ? std::filesystem::path(cache) : std::filesystem::path(home ? home : "") / ".cache";
  return root / "tf_cpuopt" /
         absl::StrCat("autotune-", absl::Hex(std::hash<std::string>()(model)), "-", simd::TargetName());
}

// Lines of "<hash of the problem> <algorithm>". A line that names no candidate of its problem has no effect.
struct Winners {
  Winners() {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      const std::pair<std::string, std::string> entry = absl::StrSplit(line, ' ');
      known[entry.first] = entry.second;
    }
  }

  const std::filesystem::path file = FileOfThisCpu();
  std::map<std::string, std::string> known;
  std::mutex mutex;  // also keeps two trials from disturbing each other
};

}  // namespace

std::string Fastest(const Candidates<Plan>& candidates, std::string_view key,
                    absl::Span<const void* const> inputs, const Threads& threads) {
  if (candidates.size() < 2) return "";
  static Winners& winners = *new Winners;
  std::lock_guard lock(winners.mutex);
  const std::string hash = absl::StrCat(absl::Hex(std::hash<std::string_view>()(key)));
  std::string& winner = winners.known[hash];
  for (const auto& candidate : candidates) {
    if (candidate.algorithm == winner && candidate.Make()) return winner;
  }
  const Candidates<Plan> ranked = CheapestFirst(candidates);
  double best = INFINITY;
  for (const auto& candidate : ranked) {
    if (best < INFINITY && candidate.cycles > 8 * ranked[0].cycles) break;
    const std::unique_ptr<Plan> plan = candidate.Make();
    const double seconds = plan ? Seconds(*plan, inputs, threads) : INFINITY;
    if (seconds < best) best = seconds, winner = candidate.algorithm;
  }
  std::error_code ignored;  // without a place to write, the winner is remembered by this process alone
  std::filesystem::create_directories(winners.file.parent_path(), ignored);
  std::ofstream(winners.file, std::ios::app) << absl::StrCat("\n", hash, " ", winner);
  return winner;
}

}  // namespace cpuopt
