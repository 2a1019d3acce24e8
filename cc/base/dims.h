#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace cpuopt {

using Dims = absl::InlinedVector<int64_t, 6>;
using DimSpan = absl::Span<const int64_t>;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// Throws InvalidArgument past 2^60, which leaves room to count bytes.
int64_t Product(DimSpan dims);
std::string ToString(DimSpan dims);
Dims DenseStrides(DimSpan shape);

// NumPy's broadcasting. Throws InvalidArgument for incompatible shapes.
Dims Broadcast(DimSpan a, DimSpan b);
// The strides that read a dense `shape` as if it were `target`, to which it must broadcast.
Dims BroadcastStrides(DimSpan shape, DimSpan target);
// Where the `index`th element of `shape`, in row-major order, lies under `strides`.
int64_t OffsetOf(int64_t index, DimSpan shape, DimSpan strides);
// The same for `count` consecutive elements.
void OffsetsOf(int64_t first, int64_t count, DimSpan shape, DimSpan strides, int64_t* offsets);

// The `part`th of `parts` nearly equal pieces of [0, size), cut at multiples of `grain`.
struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};
Range Piece(int64_t size, int64_t parts, int64_t part, int64_t grain = 1);

// 0, step, 2 * step and so on.
inline std::vector<int64_t> Multiples(int64_t count, int64_t step) {
  std::vector<int64_t> multiples(count);
  for (int64_t i = 0; i < count; ++i) multiples[i] = i * step;
  return multiples;
}

}  // namespace cpuopt
