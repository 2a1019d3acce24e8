#pragma once

#include <algorithm>

#include "cc/base/data_type.h"
#include "cc/base/dims.h"

namespace cpuopt::simd {

// Memory that will be needed next, to be fetched into the cache a little at a time during a multiplication.
class Upcoming {
 public:
  Upcoming() = default;
  Upcoming(Source data, int64_t rows, int64_t row_step, int64_t columns)
      : row_(data.as<char>()),
        row_step_(row_step * data.element_bytes()),
        row_lines_(CeilDiv(columns * data.element_bytes(), kLine)),
        lines_(rows * row_lines_) {}

  int64_t lines() const { return lines_; }

  int64_t rows() const { return lines_ ? CeilDiv(lines_, row_lines_) : 0; }
  int64_t row_lines() const { return row_lines_; }
  int64_t row_bytes() const { return row_step_; }
  const char* InFirstRow(int64_t line) const { return row_ + line * kLine; }

  // One of `parts` equal shares.
  Upcoming Part(int64_t parts, int64_t part) const {
    Upcoming share = *this;
    if (!lines_) return share;
    const int64_t each = CeilDiv(lines_, parts), first = line_ + part * each;
    share.row_ += first / row_lines_ * row_step_, share.line_ = first % row_lines_;
    share.lines_ = std::clamp<int64_t>(lines_ - part * each, 0, each);
    return share;
  }

  void Fetch(int64_t lines) {
    for (lines = std::min(lines, lines_), lines_ -= lines; lines > 0; --lines) {
      __builtin_prefetch(row_ + line_ * kLine, 0, 2);
      if (++line_ == row_lines_) line_ = 0, row_ += row_step_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;
  const char* row_ = nullptr;
  int64_t row_step_ = 0, row_lines_ = 0, lines_ = 0, line_ = 0;
};

}  // namespace cpuopt::simd
