#include "cc/simd/trial.h"

#include <iostream>
#include <random>
#include <vector>

#include "cc/simd/target.h"

namespace cpuopt::simd {
namespace {

// How A is laid out. Only bfloat16 can be transposed, or added to C.
enum class Form { kRows, kSegments, kTransposed };

struct Trial {
  int64_t rows, columns, depth;
  Form form;
};

constexpr int kZeroPoint = 100;

// Every byte that starts at `lowest`. Both types hold them, and sum them exactly.
std::vector<float> WholeNumbers(int64_t count, int lowest) {
  std::minstd_rand random(count);
  std::vector<float> values(count);
  for (float& value : values) value = lowest + int(random() % 256);
  return values;
}

std::vector<float> ProductOf(const Arithmetic& arithmetic, const Trial& trial) {
  const auto [rows, columns, depth, form] = trial;
  const Quantization quantization{.step = 1, .zero_point = kZeroPoint, .whole_weights = true};
  const int64_t lanes = FloatLanes(), words = arithmetic.steps(depth), length = arithmetic.length(depth);
  const int64_t row_step = length + lanes, column_step = RoundUp(rows, lanes);
  const int64_t b_step = RoundUp(columns, lanes), segments = form == Form::kSegments ? 2 : 1;
  const bool transposed = form == Form::kTransposed;

  const std::vector<float> a = WholeNumbers(rows * depth, -kZeroPoint), bias = WholeNumbers(columns, 0);
  std::vector<float> left(column_step * row_step), right(length * b_step), spare(depth + lanes), row_terms;
  const std::vector<int64_t> given_rows = Multiples(rows, depth), starts = {0, words / 2};
  if (transposed) {
    arithmetic.recode_columns(a.data(), rows, depth, rows, quantization, left.data(), column_step);
  } else {
    const Gemm layout{.a_rows = given_rows.data(),
                      .a_segments = starts.data(),
                      .segments = 1,
                      .depth = depth,
                      .rows = rows};
    arithmetic.recode_rows(a.data(), layout, quantization, spare.data(), left.data(), row_step);
    for (int64_t row = 0; row < rows; ++row)
      row_terms.insert(row_terms.end(), &left[row * row_step + words], &left[row * row_step + length]);
  }
  arithmetic.recode_columns(WholeNumbers(depth * columns, -128).data(), columns, depth, columns, quantization,
                            right.data(), b_step);

  std::vector<float> c = WholeNumbers(rows * (columns + 1), 0);
  const std::vector<int64_t> a_rows = Multiples(rows, transposed ? 1 : row_step);
  const std::vector<int64_t> c_rows = Multiples(rows, columns + 1);
  arithmetic.multiply({.a = left.data(),
                       .a_rows = a_rows.data(),
                       .a_segments = starts.data(),
                       .segments = segments,
                       .depth = words / segments,
                       .a_step = transposed ? column_step : 1,
                       .b = right.data(),
                       .b_step = b_step,
                       .c = c.data(),
                       .c_rows = c_rows.data(),
                       .rows = rows,
                       .columns = columns,
                       .accumulate = transposed,
                       .epilogue = {.bias = bias.data()},
                       .row_terms = segments > 1 ? row_terms.data() : nullptr});
  return c;
}

}  // namespace

const Arithmetic* IfItAgrees(const Arithmetic* untried, const Arithmetic* plain) {
  for (const Form form : {Form::kRows, Form::kSegments, Form::kTransposed}) {
    if (form == Form::kTransposed && plain->terms) continue;
    // Whole and partial tiles along each axis, and a depth of several blocks.
    for (const Trial trial : {Trial{11, 3, 40, form}, {43, WidestPanel() - 1, 584, form}}) {
      if (ProductOf(*untried, trial) == ProductOf(*plain, trial)) continue;
      std::cerr << "tf_cpuopt: the " << untried->name << " kernel for " << untried->extension
                << " gives wrong products on this CPU, and is left off.\n";
      return plain;
    }
  }
  return untried;
}

}  // namespace cpuopt::simd
