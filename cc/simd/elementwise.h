#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "cc/base/data_type.h"
#include "cc/simd/activation.h"

namespace cpuopt::simd {

// One operation over arrays of `count` elements. `out` may be an operand of the same type.
struct Loop {
  void (*run)(const void* const* operands, void* out, int64_t count, Activation parameter);
  DataType result;
  Activation parameter;
};

// The loop for TensorFlow's op `name` on these operand types, if there is one. A cast is named by its
// target type, and `alpha` is the slope of LeakyRelu and LeakyReluGrad.
std::optional<Loop> FindLoop(std::string_view name, absl::Span<const DataType> operands, float alpha);

// Fills a dense [rows, columns] block with from[row * row_step + column * column_step].
void Gather(const void* from, size_t element_bytes, int64_t rows, int64_t row_step, int64_t columns,
            int64_t column_step, void* to);

}  // namespace cpuopt::simd
