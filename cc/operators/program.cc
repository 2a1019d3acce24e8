#include "cc/operators/program.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace cpuopt {

Program::Parsed::Parsed(const std::vector<std::string>& text, std::vector<Operand> inputs)
    : values(std::move(inputs)) {
  for (const std::string& line : text) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    const std::pair<std::string, std::string> head = absl::StrSplit(words[0], ':');
    float number = 0;
    Require(head.second.empty() || absl::SimpleAtof(head.second, &number), "Bad number in '", line, "'");
    std::vector<int> operands(words.size() - 1);
    std::vector<DataType> types;
    Dims shape;
    for (size_t i = 0; i < operands.size(); ++i) {
      int& operand = operands[i];
      Require(absl::SimpleAtoi(words[i + 1], &operand) && operand >= 0 && operand < int(values.size()),
              "Bad operand in '", line, "'");
      types.push_back(values[operand].type);
      shape = Broadcast(shape, values[operand].shape);
    }
    const bool constant = head.first == "Const" && operands.empty();
    const auto loop = constant ? simd::Loop{nullptr, DataType::kFloat32, {.alpha = number}}
                               : simd::FindLoop(head.first, types, number);
    Require(loop.has_value(), "No elementwise operation '", line, "' for these types");
    values.push_back({shape, loop->result});
    lines.push_back({*loop, operands});
  }
}

Program::Program(const Parsed& parsed, DimSpan results) {
  const int values = parsed.values.size(), inputs = values - parsed.lines.size();
  auto line_of = [&](int value) -> const Line& { return parsed.lines[value - inputs]; };
  auto bytes_of = [&](int value) { return InfoOf(parsed.values[value].type).bytes; };

  constexpr int kUnused = -1;
  std::vector<int> last_use(values, kUnused), slots(values, kUnused);
  for (int64_t result : results) {
    Require(result >= inputs && result < values && line_of(result).loop.run && last_use[result] == kUnused,
            "Bad result ", result, " in an elementwise program");
    last_use[result] = values;
  }
  size_t widest = 1;
  for (int value = values - 1; value >= 0; --value) {
    if (last_use[value] == kUnused) continue;
    widest = std::max(widest, bytes_of(value));
    if (value < inputs) continue;
    for (int operand : line_of(value).operands) last_use[operand] = std::max(last_use[operand], value);
  }

  // Inputs and constants keep their registers, so that an unchanged one is filled once.
  auto is_temporary = [&](int value) { return value >= inputs && line_of(value).loop.run; };
  std::vector<int> free;
  for (int value = 0; value < values; ++value) {
    if (last_use[value] == kUnused) continue;
    if (last_use[value] < values) {
      const bool reuses = is_temporary(value) && !free.empty();
      slots[value] = reuses ? free.back() : register_count_++;
      if (reuses) free.pop_back();
    }
    if (value < inputs) continue;
    for (int operand : line_of(value).operands) {
      const bool ends = is_temporary(operand) && last_use[operand] == value;
      if (ends && !std::count(free.begin(), free.end(), slots[operand])) free.push_back(slots[operand]);
    }
  }
  for (int64_t result : results) {
    result_slots_.push_back(slots[result] = register_count_ + result_slots_.size());
    result_bytes_.push_back(bytes_of(result));
  }

  for (int value = 0; value < values; ++value) {
    if (value < inputs) {
      input_slots_.push_back(slots[value]);
      input_bytes_.push_back(bytes_of(value));
    } else if (last_use[value] != kUnused && !is_temporary(value)) {
      constants_.push_back({slots[value], line_of(value).loop.parameter.alpha});
    } else if (last_use[value] != kUnused) {
      Step& step = steps_.emplace_back(Step{line_of(value).loop, {}, slots[value]});
      const std::vector<int>& operands = line_of(value).operands;
      std::transform(operands.begin(), operands.end(), step.operands.begin(),
                     [&](int v) { return slots[v]; });
    }
  }
  constexpr int64_t kL1Bytes = 32 << 10;
  block_size_ =
      std::clamp<int64_t>(kL1Bytes / (widest * (register_count_ + results.size())) / 256 * 256, 256, 2048);
  register_bytes_ = block_size_ * widest + 64;  // the gap keeps registers out of each other's cache sets
}

Program::Runner::Runner(const Program& program, char* workspace)
    : program_(program),
      workspace_(workspace),
      slots_(program.register_count_ + program.result_slots_.size()),
      gathered_(program.input_slots_.size()) {
  for (int slot = 0; slot < program.register_count_; ++slot)
    slots_[slot] = workspace + slot * program.register_bytes_;
  for (const auto& [slot, value] : program.constants_) {
    std::fill_n(static_cast<float*>(slots_[slot]), program.block_size_, value);
  }
}

void Program::Runner::Run(absl::Span<const View> inputs, absl::Span<void* const> results, int64_t rows,
                          int64_t columns) {
  const int64_t width = std::min(columns, program_.block_size_), height = program_.block_size_ / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      RunBlock(inputs, results, columns, {row, std::min(rows, row + height)},
               {column, std::min(columns, column + width)});
    }
  }
}

void Program::Runner::RunBlock(absl::Span<const View> inputs, absl::Span<void* const> results, int64_t width,
                               Range rows, Range columns) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    const int slot = program_.input_slots_[input];
    if (slot < 0) continue;
    const View& view = inputs[input];
    const size_t bytes = program_.input_bytes_[input];
    const char* from = static_cast<const char*>(view.data) +
                       (rows.begin * view.row_step + columns.begin * view.column_step) * bytes;
    if (view.column_step == 1 && (rows.size() == 1 || view.row_step == columns.size())) {
      slots_[slot] = const_cast<char*>(from);
      continue;
    }
    slots_[slot] = workspace_ + slot * program_.register_bytes_;
    Gathered& held = gathered_[input];
    const bool holds_it =
        held.from == from && held.rows >= rows.size() &&
        (rows.size() == 1 ? held.columns >= columns.size() : held.columns == columns.size());
    if (holds_it) continue;
    simd::Gather(from, bytes, rows.size(), view.row_step, columns.size(), view.column_step, slots_[slot]);
    held = {from, rows.size(), columns.size()};
  }
  for (size_t result = 0; result < results.size(); ++result) {
    const int64_t offset = (rows.begin * width + columns.begin) * program_.result_bytes_[result];
    slots_[program_.result_slots_[result]] = static_cast<char*>(results[result]) + offset;
  }
  for (const Step& step : program_.steps_) {
    const void* const operands[] = {slots_[step.operands[0]], slots_[step.operands[1]],
                                    slots_[step.operands[2]]};
    step.loop.run(operands, slots_[step.result], rows.size() * columns.size(), step.loop.parameter);
  }
}

}  // namespace cpuopt
