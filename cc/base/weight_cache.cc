#include "cc/base/weight_cache.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "cc/base/counters.h"

namespace cpuopt {

struct WeightCache::Entry {
  explicit Entry(size_t bytes) : derived(bytes) { counters.weight_bytes += derived.bytes(); }
  ~Entry() { counters.weight_bytes -= derived.bytes(); }
  bool stale() const {
    return std::any_of(pins.begin(), pins.end(), [](const auto& pin) { return pin->orphaned(); });
  }

  Buffer derived;
  std::vector<std::shared_ptr<Pin>> pins;
};

namespace {

struct Store {
  std::mutex mutex;
  std::unordered_map<std::string, std::shared_ptr<WeightCache::Entry>> entries;
  // One pin per buffer, or two entries would keep each other's source from looking orphaned.
  std::unordered_map<const void*, std::weak_ptr<Pin>> pins;
  int64_t bytes_after_sweep = 0;
  bool has_janitor = false;
};

Store& TheStore() {
  static Store& store = *new Store;
  // A forked child has no janitor, and must not inherit the mutex from one.
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { store.mutex.lock(); }, [] { store.mutex.unlock(); },
                     [] { store.has_janitor = false, store.mutex.unlock(); });
  return store;
}

template <class Map, class Predicate>
void EraseIf(Map& map, Predicate predicate) {
  for (auto item = map.begin(); item != map.end();) item = predicate(item->second) ? map.erase(item) : ++item;
}

void SweepLocked(Store& store) {
  EraseIf(store.entries, [](const auto& entry) { return entry->stale(); });
  EraseIf(store.pins, [](const auto& pin) { return pin.expired(); });
  store.bytes_after_sweep = counters.weight_bytes;
}

// A dropped model makes no further call that could free its weights.
void Janitor() {
  for (Store& store = TheStore();;) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    std::lock_guard lock(store.mutex);
    SweepLocked(store);
    if (store.entries.empty()) return void(store.has_janitor = false);
  }
}

// A hint that the weights are those seen before. It decides only whether to cache, never a result.
size_t Glimpse(absl::Span<const WeightSource> sources) {
  std::string sample;
  for (const WeightSource& source : sources) {
    sample.append(reinterpret_cast<const char*>(&source.data), sizeof source.data);
    sample.append(static_cast<const char*>(source.data), std::min<size_t>(source.bytes, 256));
  }
  return std::hash<std::string>()(sample);
}

}  // namespace

bool WeightCache::WorthKeeping(absl::Span<const WeightSource> sources) {
  constexpr int kForgiven = 2, kLongestWait = 64;
  if (awaiting_hit_) {
    const auto newest = unproven_.lock();
    if (!newest || newest->stale()) wasted_ = std::min(wasted_ + 1, kLongestWait), awaiting_hit_ = false;
  }
  if (wasted_ <= kForgiven) return true;
  if (sightings_.size() > 1024) sightings_.clear();
  int& seen = sightings_[Glimpse(sources)];
  if (seen++ < wasted_ - kForgiven) return false;
  seen = 0;
  return true;
}

std::shared_ptr<const Buffer> WeightCache::Get(std::string_view format,
                                               absl::Span<const WeightSource> sources, size_t bytes,
                                               absl::FunctionRef<void(void*)> fill) {
  thread_local std::string key;
  key = format;
  for (const auto& source : sources) {
    for (const void* address : {source.data, static_cast<const void*>(source.buffer)})
      key.append(reinterpret_cast<const char*>(&address), sizeof address);
  }

  Store& store = TheStore();
  std::unique_lock lock(store.mutex);
  if (auto found = store.entries.find(key); found != store.entries.end()) {
    if (found->second == unproven_.lock()) wasted_ = 0, awaiting_hit_ = false;
    return {found->second, &found->second->derived};
  }
  if (!WorthKeeping(sources)) return nullptr;
  if (counters.weight_bytes + int64_t(bytes) > store.bytes_after_sweep * 9 / 8) SweepLocked(store);
  lock.unlock();

  std::string own_key = key;  // `fill` may come back here
  auto entry = std::make_shared<Entry>(bytes);
  fill(entry->derived.data());
  ++counters.weight_packs;

  lock.lock();
  for (const WeightSource& source : sources) {
    std::shared_ptr<Pin> pin = store.pins[source.buffer].lock();
    if (!pin) store.pins[source.buffer] = pin = source.pin(source.buffer);
    entry->pins.push_back(std::move(pin));
  }
  entry = store.entries.emplace(std::move(own_key), entry).first->second;
  unproven_ = entry, awaiting_hit_ = true;
  if (!store.has_janitor) std::thread(Janitor).detach();
  store.has_janitor = true;
  return {entry, &entry->derived};
}

void WeightCache::Forget(const void* buffer) {
  Store& store = TheStore();
  std::lock_guard lock(store.mutex);
  const auto found = store.pins.find(buffer);
  if (found == store.pins.end()) return;
  const std::shared_ptr<Pin> pin = found->second.lock();
  EraseIf(store.entries,
          [&](const auto& entry) { return std::count(entry->pins.begin(), entry->pins.end(), pin); });
}

void WeightCache::Sweep() {
  std::lock_guard lock(TheStore().mutex);
  SweepLocked(TheStore());
}

}  // namespace cpuopt
