#pragma once

#include <array>
#include <vector>

#include "cc/base/dims.h"

namespace cpuopt {

// A nest of loops, outermost first, that walks several arrays at once, each with its own strides.
class Axes {
 public:
  explicit Axes(int arrays) : strides_(arrays) {}

  // Adds an inner loop. It merges with the last one if that walks every array the same way.
  void Add(int64_t size, DimSpan strides) {
    if (size == 1) return;
    bool merges = !sizes_.empty();
    for (size_t array = 0; merges && array < strides.size(); ++array) {
      merges = strides_[array].back() == strides[array] * size;
    }
    if (merges) size *= PopInner();
    sizes_.push_back(size);
    for (size_t array = 0; array < strides_.size(); ++array) strides_[array].push_back(strides[array]);
  }

  // Removes the innermost loop and returns its size.
  int64_t PopInner() {
    const int64_t size = inner_size();
    if (sizes_.empty()) return size;
    sizes_.pop_back();
    for (Dims& strides : strides_) strides.pop_back();
    return size;
  }

  // For an array whose elements are taken `factor` at a time.
  void DivideStrides(int array, int64_t factor) {
    for (int64_t& stride : strides_[array]) stride /= factor;
  }

  int rank() const { return sizes_.size(); }
  int64_t count() const { return Product(sizes_); }
  const Dims& sizes() const { return sizes_; }
  const Dims& strides(int array) const { return strides_[array]; }
  int64_t inner_size() const { return sizes_.empty() ? 1 : sizes_.back(); }
  int64_t inner_stride(int array) const { return sizes_.empty() ? 1 : strides_[array].back(); }

  int64_t Offset(int array, int64_t index) const { return OffsetOf(index, sizes_, strides_[array]); }
  void Offsets(int array, Range range, int64_t* offsets) const {
    OffsetsOf(range.begin, range.size(), sizes_, strides_[array], offsets);
  }
  std::vector<int64_t> AllOffsets(int array) const {
    std::vector<int64_t> offsets(count());
    Offsets(array, {0, count()}, offsets.data());
    return offsets;
  }

 private:
  Dims sizes_;
  std::vector<Dims> strides_;
};

}  // namespace cpuopt
