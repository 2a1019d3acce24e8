#include "cc/operators/program.h"

#include <algorithm>
#include <numeric>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "cc/base/cpu.h"

namespace cpuopt {

namespace {

constexpr int kUnused = -1;

}  // namespace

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
    auto loop = simd::FindLoop(head.first, types, number);
    // One operation alone is faster as a loop.
    const bool accumulates =
        types == std::vector(types.size(), DataType::kFloat32) && !(loop && text.size() == 1);
    const auto code = accumulates ? simd::OperationCode(head.first, operands.size()) : std::nullopt;
    if (constant || code) loop = {nullptr, DataType::kFloat32, {.alpha = number}};
    Require(loop.has_value(), "No elementwise operation '", line, "' for these types");
    values.push_back({shape, loop->result});
    lines.push_back({*loop, code, operands});
  }
}

Program::Program(const Parsed& parsed, DimSpan results) {
  const int values = parsed.values.size(), inputs = values - parsed.lines.size();
  auto line_of = [&](int value) -> const Line& { return parsed.lines[value - inputs]; };
  auto bytes_of = [&](int value) { return InfoOf(parsed.values[value].type).bytes; };

  std::vector<int> last_use(values, kUnused), slots(values, kUnused);
  for (int64_t result : results) {
    Require(result >= inputs && result < values && !line_of(result).operands.empty() &&
                last_use[result] == kUnused,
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
  auto is_temporary = [&](int value) { return value >= inputs && !line_of(value).operands.empty(); };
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
    }
  }
  AddSteps(parsed, last_use, slots);
  std::vector<int> streamed;
  const int64_t size = parsed.values[results[0]].size();
  for (int value = 0; value < values; ++value) {
    const bool outside = value < inputs ? last_use[value] != kUnused : last_use[value] == values;
    const bool cold = parsed.values[value].cold || size * int64_t{sizeof(float)} > L2CacheBytes() / 2;
    if (outside && cold && parsed.values[value].size() == size && bytes_of(value) == sizeof(float))
      streamed.push_back(slots[value]);
  }
  if (operations_ > 1) Prefetch(streamed);
  constexpr int64_t kL1Bytes = 32 << 10;
  block_size_ =
      std::clamp<int64_t>(kL1Bytes / (widest * (register_count_ + results.size())) / 256 * 256, 1024, 2048);
  register_bytes_ = block_size_ * widest + 64;  // the gap keeps registers out of each other's cache sets
}

void Program::AddSteps(const Parsed& parsed, const std::vector<int>& last_use,
                       const std::vector<int>& slots) {
  using simd::Instruction;
  int held = kUnused;  // in the accumulator
  auto store_unless_last_used_by = [&](int value) {
    if (held != kUnused && last_use[held] != value)
      steps_.back().instructions.push_back({Instruction::kStore, slots[held]});
  };
  for (int inputs = input_slots_.size(), value = inputs; value < int(slots.size()); ++value) {
    const Line& line = parsed.lines[value - inputs];
    if (last_use[value] == kUnused || line.operands.empty()) continue;
    ++operations_;
    const int first = line.operands.front(), second = line.operands.back();
    const bool only_from_accumulator = line.code && (line.operands.size() == 1 || first != second);
    store_unless_last_used_by(only_from_accumulator ? value : kUnused);
    if (!line.code) {
      Step& step = steps_.emplace_back(Step{line.loop, {}, slots[value]});
      absl::c_transform(line.operands, step.operands.begin(), [&](int operand) { return slots[operand]; });
      held = kUnused;
      continue;
    }
    if (held == kUnused) steps_.emplace_back();
    std::vector<Instruction>& instructions = steps_.back().instructions;
    if (held != first && held != second) instructions.push_back({Instruction::kLoad, slots[held = first]});
    instructions.push_back({*line.code + (held != first), slots[held == first ? second : first]});
    held = value;
  }
  store_unless_last_used_by(kUnused);
}

// The hardware fetches too little ahead of a long program. Spread out, these overlap with its arithmetic.
void Program::Prefetch(const std::vector<int>& slots) {
  auto& instructions = absl::c_max_element(steps_, [](const Step& a, const Step& b) {
                         return a.instructions.size() < b.instructions.size();
                       })->instructions;
  for (size_t length = instructions.size(), i = slots.size(); length && i--;)
    instructions.insert(instructions.begin() + i * length / slots.size(),
                        {simd::Instruction::kPrefetch, slots[i]});
}

int64_t Program::BlockRows(int64_t columns) const {
  const int64_t most = block_size_ / columns;
  int64_t grain = simd::AccumulatorFloats() / std::gcd(columns, simd::AccumulatorFloats());
  while (grain > std::max<int64_t>(most, 1)) grain /= 2;
  return most / grain * grain;
}

Program::Runner::Runner(const Program& program, char* workspace)
    : program_(program),
      workspace_(workspace),
      slots_(program.register_count_ + program.result_slots_.size()),
      gathered_(program.input_slots_.size()) {
  for (int slot = 0; slot < program.register_count_; ++slot)
    slots_[slot].data = workspace + slot * program.register_bytes_;
  for (const auto& [slot, value] : program.constants_) {
    std::fill_n(static_cast<float*>(slots_[slot].data), program.block_size_, value);
    slots_[slot].mask = 0;
  }
}

void Program::Runner::Run(absl::Span<const View> inputs, absl::Span<void* const> results, int64_t rows,
                          int64_t columns) {
  const int64_t width = std::min(columns, program_.block_size_), height = program_.BlockRows(width);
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
      slots_[slot] = {const_cast<char*>(from)};
      continue;
    }
    const bool uniform = !view.column_step && (rows.size() == 1 || !view.row_step);
    slots_[slot] = {workspace_ + slot * program_.register_bytes_, uniform ? 0 : -1};
    Gathered& held = gathered_[input];
    const bool holds_it =
        held.from == from && held.rows >= rows.size() &&
        (rows.size() == 1 ? held.columns >= columns.size() : held.columns == columns.size());
    if (holds_it) continue;
    simd::Gather(from, bytes, rows.size(), view.row_step, columns.size(), view.column_step,
                 slots_[slot].data);
    held = {from, rows.size(), columns.size()};
  }
  for (size_t result = 0; result < results.size(); ++result) {
    const int64_t offset = (rows.begin * width + columns.begin) * program_.result_bytes_[result];
    slots_[program_.result_slots_[result]].data = static_cast<char*>(results[result]) + offset;
  }
  for (const Step& step : program_.steps_) {
    if (!step.loop.run) {
      simd::RunInstructions(step.instructions, slots_.data(), rows.size() * columns.size());
      continue;
    }
    const void* const operands[] = {slots_[step.operands[0]].data, slots_[step.operands[1]].data,
                                    slots_[step.operands[2]].data};
    step.loop.run(operands, slots_[step.result].data, rows.size() * columns.size(), step.loop.parameter);
  }
}

}  // namespace cpuopt
