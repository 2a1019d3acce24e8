#include "cc/simd/accumulator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/accumulator.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/tile-inl.h"

// X(name, number of operands, result for a and b)
#define CPUOPT_OPERATIONS(X)                                     \
  X(float32, 1, a)                                               \
  X(Neg, 1, hn::Neg(a))                                          \
  X(Square, 1, hn::Mul(a, a))                                    \
  X(Sqrt, 1, hn::Sqrt(a))                                        \
  X(Round, 1, hn::Round(a))                                      \
  X(Relu, 1, AtLeast(a, Splat(0)))                               \
  X(Relu6, 1, AtMost(AtLeast(a, Splat(0)), Splat(6)))            \
  X(Add, 2, hn::Add(a, b))                                       \
  X(Sub, 2, hn::Sub(a, b))                                       \
  X(Mul, 2, hn::Mul(a, b))                                       \
  X(Div, 2, hn::Div(a, b))                                       \
  X(SquaredDifference, 2, hn::Mul(hn::Sub(a, b), hn::Sub(a, b))) \
  X(ReluGrad, 2, ReluGradient(a, b))                             \
  X(Relu6Grad, 2, ReluGradient(a, hn::Mul(b, hn::Sub(Splat(6), b))))

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {
namespace {

#define CPUOPT_CODES(name, operands, result) k##name, kSwapped##name,
enum { kLastAccess = Instruction::kFirstOperation - 1, CPUOPT_OPERATIONS(CPUOPT_CODES) };
#undef CPUOPT_CODES

#define CPUOPT_FUNCTION(name, operands, result) \
  HWY_INLINE Vec Apply##name(Vec a, [[maybe_unused]] Vec b) { return result; }
CPUOPT_OPERATIONS(CPUOPT_FUNCTION)
#undef CPUOPT_FUNCTION

constexpr size_t kVectors = kRegisters / 2;
constexpr int64_t kAhead = 2048;  // floats

template <size_t... I, class... V>
HWY_INLINE void RunOn(absl::Span<const Instruction> instructions, const Slot* slots, int64_t start,
                      int64_t lanes, std::index_sequence<I...>, V... x) {
  for (const Instruction instruction : instructions) {
    float* at = static_cast<float*>(slots[instruction.slot].data) + (start & slots[instruction.slot].mask);
#define CPUOPT_CASES(name, operands, result)                                        \
  case k##name:                                                                     \
    ((x = Apply##name(x, operands == 1 ? x : Load(at + I * Lanes(), lanes))), ...); \
    break;                                                                          \
  case kSwapped##name:                                                              \
    ((x = Apply##name(Load(at + I * Lanes(), lanes), x)), ...);                     \
    break;
    switch (instruction.code) {
      case Instruction::kLoad:
        ((x = Load(at + I * Lanes(), lanes)), ...);
        break;
      case Instruction::kStore:
        (Store(x, at + I * Lanes(), lanes), ...);
        break;
      case Instruction::kPrefetch:
        ((I * Lanes() % 16 ? void() : __builtin_prefetch(at + kAhead + I * Lanes(), 0, 2)), ...);
        break;
        CPUOPT_OPERATIONS(CPUOPT_CASES)
      default:
        __builtin_unreachable();
    }
#undef CPUOPT_CASES
  }
}

template <size_t... I>
HWY_INLINE void RunVectors(absl::Span<const Instruction> instructions, const Slot* slots, int64_t start,
                           int64_t lanes, std::index_sequence<I...> indices) {
  RunOn(instructions, slots, start, lanes, indices, ZeroFor<I>()...);
}

}  // namespace

int64_t AccumulatorFloats() { return kVectors * Lanes(); }

void RunInstructions(absl::Span<const Instruction> instructions, const Slot* slots, int64_t count) {
  int64_t done = 0;
  for (; done + AccumulatorFloats() <= count; done += AccumulatorFloats())
    RunVectors(instructions, slots, done, Lanes(), std::make_index_sequence<kVectors>());
  for (; done + 4 * Lanes() <= count; done += 4 * Lanes())
    RunVectors(instructions, slots, done, Lanes(), std::make_index_sequence<4>());
  for (; done < count; done += Lanes())
    RunVectors(instructions, slots, done, count - done, std::index_sequence<0>());
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(AccumulatorFloats);
HWY_EXPORT(RunInstructions);

int64_t AccumulatorFloats() { return HWY_DYNAMIC_DISPATCH(AccumulatorFloats)(); }

void RunInstructions(absl::Span<const Instruction> instructions, const Slot* slots, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RunInstructions)(instructions, slots, count);
}

std::optional<int32_t> OperationCode(std::string_view name, size_t operands) {
  int32_t code = Instruction::kFirstOperation;
#define CPUOPT_LOOK_UP(known, count, result)            \
  if (name == #known && operands == count) return code; \
  code += 2;
  CPUOPT_OPERATIONS(CPUOPT_LOOK_UP)
#undef CPUOPT_LOOK_UP
  return std::nullopt;
}

}  // namespace cpuopt::simd
#endif
