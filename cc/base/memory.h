#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace cpuopt {

// Uninitialized memory aligned to a cache line, on huge pages when it is large. Throws std::bad_alloc.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer();

  void* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

// Asks for huge pages for as much of a large range as they fit.
void AdviseHugePages(void* data, size_t bytes);

// A Buffer on loan from a bounded pool, which spares repeated calls their page faults.
class Loan {
 public:
  Loan() = default;
  explicit Loan(size_t bytes);
  Loan(Loan&&) = default;
  Loan& operator=(Loan&&) = default;
  ~Loan();

  void* data() const { return buffer_.data(); }

 private:
  Buffer buffer_;
};

// `count` elements for each of `workers` threads, no two of them in one cache line.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count, int workers = 1)
      : stride_((count * sizeof(T) + 127) / 128 * 128), loan_(stride_ * workers) {}

  T* get(int worker = 0) const {
    return reinterpret_cast<T*>(static_cast<char*>(loan_.data()) + worker * stride_);
  }

 private:
  size_t stride_ = 0;
  Loan loan_;
};

}  // namespace cpuopt
