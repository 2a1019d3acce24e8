#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace cpuopt {

// A thread-safe cache that drops the values used longest ago once it is over its capacity.
template <class Value>
class LruCache {
 public:
  LruCache(int64_t capacity, std::atomic<int64_t>& bytes) : capacity_(capacity), bytes_(bytes) {}

  std::shared_ptr<const Value> Find(std::string_view key) {
    std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void Insert(std::string key, std::shared_ptr<const Value> value, int64_t bytes) {
    std::lock_guard lock(mutex_);
    if (index_.count(key)) return;
    entries_.push_front({std::move(key), std::move(value), bytes});
    index_[entries_.front().key] = entries_.begin();
    for (bytes += bytes_; bytes > capacity_; entries_.pop_back()) {
      bytes -= entries_.back().bytes;
      index_.erase(entries_.back().key);
    }
    bytes_ = bytes;  // only now, since others read it without the lock
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    int64_t bytes;
  };
  const int64_t capacity_;
  std::atomic<int64_t>& bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace cpuopt
