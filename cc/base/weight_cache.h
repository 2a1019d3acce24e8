#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "cc/base/memory.h"

namespace cpuopt {

// A reference to one of the host's buffers. The host does not write to a buffer that someone else refers
// to, so while a pin lives, an address inside that buffer names its contents.
class Pin {
 public:
  virtual ~Pin() = default;
  // Whether the host has let go, so that the address cannot come up again.
  virtual bool orphaned() const = 0;
};

struct WeightSource {
  const void* data;
  size_t bytes;
  void* buffer;  // the host's allocation that holds `data`
  std::unique_ptr<Pin> (*pin)(void* buffer);
};

// One kernel's view of the process-wide cache of packed and folded weights.
//
// A pin makes the host copy a variable at its next update. A kernel whose entries keep dying unused
// therefore stops adding them until it sees the same weights again.
class WeightCache {
 public:
  // What `fill` makes of `sources`, or null if that is not worth keeping. `format` must tell apart
  // everything besides the sources' contents that the result depends on.
  std::shared_ptr<const Buffer> Get(std::string_view format, absl::Span<const WeightSource> sources,
                                    size_t bytes, absl::FunctionRef<void(void*)> fill);

  // Frees the entries whose sources are gone. A background thread does so every second.
  static void Sweep();

  // Frees the entries that were made from `buffer`, which is about to change.
  static void Forget(const void* buffer);

  struct Entry;

 private:
  bool WorthKeeping(absl::Span<const WeightSource> sources);

  // Guarded by the process-wide cache's mutex.
  std::weak_ptr<Entry> unproven_;  // the newest entry, until any is hit
  bool awaiting_hit_ = false;
  int wasted_ = 0;
  std::unordered_map<size_t, int> sightings_;
};

}  // namespace cpuopt
