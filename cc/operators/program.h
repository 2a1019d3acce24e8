#pragma once

#include <string>
#include <vector>

#include "cc/base/memory.h"
#include "cc/operators/problem.h"
#include "cc/simd/accumulator.h"
#include "cc/simd/elementwise.h"

namespace cpuopt {

// A chain of elementwise operations, run on blocks small enough that its values stay in the L1 cache.
//
// Values are numbered: first the inputs, then one for each line. A line is "Op[:number] value...", such as
// "Mul 0 2", "LeakyRelu:0.2 3", "int32 4" (a cast) or "Const:0.001".
class Program {
 public:
  struct Line {
    simd::Loop loop;  // without `run` for a constant, which is in `parameter`, and if there is a `code`
    std::optional<int32_t> code;  // for the accumulator machine
    std::vector<int> operands;
  };

  // Checks the text and works out the type and the broadcast shape of each value.
  struct Parsed {
    Parsed(const std::vector<std::string>& text, std::vector<Operand> inputs);
    std::vector<Operand> values;
    std::vector<Line> lines;
  };

  // Computes `results`, which are distinct lines, and only what they need.
  Program(const Parsed& parsed, DimSpan results);

  bool Reads(int input) const { return input_slots_[input] >= 0; }
  int64_t operations() const { return operations_; }
  int64_t block_size() const { return block_size_; }
  // How many rows of `columns`, which is at most block_size(), make a block.
  int64_t BlockRows(int64_t columns) const;
  int64_t workspace_bytes() const { return register_count_ * register_bytes_; }

  // Element (row, column) of an input is data[row * row_step + column * column_step].
  struct View {
    const void* data;
    int64_t row_step, column_step;
  };

  // One thread's registers. Between blocks, only each view's `data` may change.
  class Runner {
   public:
    Runner(const Program& program, char* workspace);
    // The results are dense [rows, columns].
    void Run(absl::Span<const View> inputs, absl::Span<void* const> results, int64_t rows, int64_t columns);

   private:
    void RunBlock(absl::Span<const View> inputs, absl::Span<void* const> results, int64_t width, Range rows,
                  Range columns);

    struct Gathered {
      const void* from = nullptr;
      int64_t rows = 0, columns = 0;
    };
    const Program& program_;
    char* workspace_;
    absl::InlinedVector<simd::Slot, 32> slots_;
    absl::InlinedVector<Gathered, 8> gathered_;
  };

 private:
  // A loop, or else instructions.
  struct Step {
    simd::Loop loop;
    std::array<int, 3> operands;
    int result;
    std::vector<simd::Instruction> instructions;
  };
  void Prefetch(const std::vector<int>& slots);
  void AddSteps(const Parsed& parsed, const std::vector<int>& last_use, const std::vector<int>& slots);

  // Slots below `register_count_` are registers, and the results' follow.
  std::vector<int> input_slots_, result_slots_;
  std::vector<size_t> input_bytes_, result_bytes_;
  std::vector<std::pair<int, float>> constants_;
  std::vector<Step> steps_;
  int register_count_ = 0, operations_ = 0;
  int64_t block_size_, register_bytes_;
};

}  // namespace cpuopt
