#pragma once

#include <map>
#include <mutex>

#include "absl/algorithm/container.h"
#include "cc/operators/plan.h"

namespace cpuopt {

// Keeps packed weights for its own lifetime, during which their sources must not change.
class TemporaryWeights : public Weights {
 public:
  TemporaryWeights() = default;
  // What is made from the `constants` alone is first asked of `lasting`.
  TemporaryWeights(Weights& lasting, absl::Span<const void* const> constants)
      : lasting_(&lasting), constants_(constants) {}

  std::shared_ptr<const Buffer> Cached(std::string_view format, absl::Span<const void* const> sources,
                                       size_t bytes, absl::FunctionRef<void(void*)> fill) override {
    std::lock_guard lock(mutex_);
    auto& kept = buffers_[{std::string(format), std::vector(sources.begin(), sources.end())}];
    auto is_constant = [&](const void* source) { return absl::c_linear_search(constants_, source); };
    if (!kept && absl::c_all_of(sources, is_constant)) kept = lasting_->Cached(format, sources, bytes, fill);
    if (kept) return kept;
    const auto made = std::make_shared<Buffer>(bytes);
    fill(made->data());
    return kept = made;
  }

 private:
  Weights* lasting_ = nullptr;
  absl::Span<const void* const> constants_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::vector<const void*>>, std::shared_ptr<const Buffer>> buffers_;
};

}  // namespace cpuopt
