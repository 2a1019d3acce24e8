#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/types/span.h"

namespace cpuopt::simd {

// A machine for the cheap operations on floats, which cost less than storing their result would. It takes a
// few vectors through all its instructions while they stay in registers, as its accumulator.
struct Instruction {
  // An operation on (accumulator, slot) is followed by its code for (slot, accumulator).
  // kPrefetch fetches what a later block will need.
  enum Code : int32_t { kLoad, kStore, kPrefetch, kFirstOperation };
  int32_t code, slot;
};

// The code of TensorFlow's op `name`, if the machine has it.
std::optional<int32_t> OperationCode(std::string_view name, size_t operands);

// Element i of a slot is data[i & mask]. With a mask of zero, every element of the first block is the same.
struct Slot {
  void* data;
  int64_t mask = -1;
};

// Counts that are multiples of this run fastest.
int64_t AccumulatorFloats();
void RunInstructions(absl::Span<const Instruction> instructions, const Slot* slots, int64_t count);

}  // namespace cpuopt::simd
