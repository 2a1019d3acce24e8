#include "cc/base/dims.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "cc/base/error.h"

namespace cpuopt {

int64_t Product(DimSpan dims) {
  if (std::find(dims.begin(), dims.end(), 0) != dims.end()) return 0;
  int64_t product = 1;
  for (int64_t dim : dims) {
    if (__builtin_mul_overflow(product, dim, &product) || product > int64_t{1} << 60) {
      throw InvalidArgument("Shape ", ToString(dims), " has too many elements");
    }
  }
  return product;
}

std::string ToString(DimSpan dims) { return absl::StrCat("[", absl::StrJoin(dims, ","), "]"); }

Dims DenseStrides(DimSpan shape) {
  Dims strides(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = Product(shape.subspan(axis + 1));
  return strides;
}

Dims Broadcast(DimSpan a, DimSpan b) {
  Dims result(std::max(a.size(), b.size()), 1);
  std::copy_backward(a.begin(), a.end(), result.end());
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = result[result.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) {
      throw InvalidArgument("Incompatible shapes: ", ToString(a), " vs. ", ToString(b));
    }
  }
  return result;
}

Dims BroadcastStrides(DimSpan shape, DimSpan target) {
  Dims strides = DenseStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), target.size() - shape.size(), 0);
  return strides;
}

int64_t OffsetOf(int64_t index, DimSpan shape, DimSpan strides) {
  if (shape.empty()) return 0;
  int64_t offset = 0;
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset + index * strides[0];
}

void OffsetsOf(int64_t first, int64_t count, DimSpan shape, DimSpan strides, int64_t* offsets) {
  const int64_t step = shape.empty() ? 0 : strides.back();
  for (int64_t done = 0; done < count;) {
    const int64_t run =
        shape.size() < 2 ? count : std::min(count - done, shape.back() - (first + done) % shape.back());
    int64_t offset = OffsetOf(first + done, shape, strides);
    for (int64_t i = 0; i < run; ++i, offset += step) offsets[done + i] = offset;
    done += run;
  }
}

Range Piece(int64_t size, int64_t parts, int64_t part, int64_t grain) {
  const int64_t grains = CeilDiv(size, grain), each = grains / parts, longer = grains % parts;
  auto start = [&](int64_t index) {
    return std::min(size, (index * each + std::min(index, longer)) * grain);
  };
  return {start(part), start(part + 1)};
}

}  // namespace cpuopt
