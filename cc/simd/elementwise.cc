#include "cc/simd/elementwise.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>
#include <vector>

#include "cc/simd/narrow.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/simd/elementwise.cc"
#include "hwy/foreach_target.h"

#include "cc/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cpuopt::simd::HWY_NAMESPACE {

// These are plain loops, which the compiler vectorizes for each Highway target.

// A byte, because loops over `bool` do not vectorize.
using Bool = uint8_t;

template <class T>
constexpr DataType kTypeOf = std::is_same_v<T, float>     ? DataType::kFloat32
                             : std::is_same_v<T, double>  ? DataType::kFloat64
                             : std::is_same_v<T, int32_t> ? DataType::kInt32
                             : std::is_same_v<T, int64_t> ? DataType::kInt64
                                                          : DataType::kBool;

template <class T>
T Add(T a, T b) {
  return a + b;
}
template <class T>
T Sub(T a, T b) {
  return a - b;
}
template <class T>
T Mul(T a, T b) {
  return a * b;
}
template <class T>
T Div(T a, T b) {
  return a / b;
}
template <class T>
T Maximum(T a, T b) {
  return (a < b) | (b != b) ? b : a;
}
template <class T>
T Minimum(T a, T b) {
  return (b < a) | (b != b) ? b : a;
}
template <class T>
T SquaredDifference(T a, T b) {
  return (a - b) * (a - b);
}
template <class T>
T Square(T a) {
  return a * a;
}
template <class T>
T Neg(T a) {
  return -a;
}
template <class T>
T Abs(T a) {
  return std::abs(a);
}
template <class T>
Bool Less(T a, T b) {
  return a < b;
}
template <class T>
Bool LessEqual(T a, T b) {
  return a <= b;
}
template <class T>
Bool Greater(T a, T b) {
  return a > b;
}
template <class T>
Bool GreaterEqual(T a, T b) {
  return a >= b;
}
template <class T>
Bool Equal(T a, T b) {
  return a == b;
}
template <class T>
Bool NotEqual(T a, T b) {
  return a != b;
}
template <class T>
T Select(Bool condition, T a, T b) {
  return condition ? a : b;
}
template <class From, class To>
To Cast(From a) {
  return std::is_same_v<To, Bool> ? To(a != 0) : To(a);
}
inline float Rsqrt(float a) { return 1 / std::sqrt(a); }
inline float Reciprocal(float a) { return 1 / a; }
inline float DivNoNan(float a, float b) { return b == 0 ? 0 : a / b; }
inline float EluGrad(float gradient, float y) { return y < 0 ? (y + 1) * gradient : gradient; }
inline float SigmoidGrad(float y, float gradient) { return gradient * (y * (1 - y)); }
inline float TanhGrad(float y, float gradient) { return gradient * (1 - y * y); }
// These three have a pole, and give no gradient where none comes in.
inline float SqrtGrad(float y, float gradient) { return gradient == 0 ? 0 : 0.5f / y * gradient; }
inline float RsqrtGrad(float y, float gradient) {
  const float product = gradient == 0 ? 0 : y * gradient;
  return product == 0 ? 0 : -0.5f * (y * y) * product;
}
inline float ReciprocalGrad(float y, float gradient) { return gradient == 0 ? 0 : -(y * y) * gradient; }
inline Bool LogicalAnd(Bool a, Bool b) { return a & b; }
inline Bool LogicalOr(Bool a, Bool b) { return a | b; }
inline Bool LogicalNot(Bool a) { return a ^ 1; }

struct Entry {
  std::string_view name;
  std::vector<DataType> operands;
  Loop loop;
};

template <auto kFunction, class = std::decay_t<decltype(kFunction)>>
struct Scalar;

template <auto kFunction, class Result, class... Operands>
struct Scalar<kFunction, Result (*)(Operands...)> {
  static void Over(Result* out, int64_t count, const Operands*... operands) {
#pragma GCC ivdep
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i) out[i] = kFunction(operands[i]...);
  }

  template <size_t... I>
  static void Unpack(const void* const* operands, void* out, int64_t count, std::index_sequence<I...>) {
    Over(static_cast<Result*>(out), count, static_cast<const Operands*>(operands[I])...);
  }

  static void Run(const void* const* operands, void* out, int64_t count, Activation) {
    Unpack(operands, out, count, std::index_sequence_for<Operands...>());
  }

  static Entry Named(std::string_view name) {
    return {name, {kTypeOf<Operands>...}, {Run, kTypeOf<Result>, {}}};
  }
};

#define CPUOPT_LOOP(name) Scalar<name>::Named(#name)
#define CPUOPT_LOOP_OF_T(name) Scalar<name<T>>::Named(#name)

template <class T, class... Targets>
void AddLoopsOf(std::vector<Entry>& table) {
  table.insert(table.end(), {CPUOPT_LOOP_OF_T(Equal), CPUOPT_LOOP_OF_T(NotEqual), CPUOPT_LOOP_OF_T(Select),
                             Scalar<Cast<T, Targets>>::Named(InfoOf(kTypeOf<Targets>).name)...});
  if constexpr (!std::is_same_v<T, Bool>) {
    table.insert(
        table.end(),
        {CPUOPT_LOOP_OF_T(Add), CPUOPT_LOOP_OF_T(Sub), CPUOPT_LOOP_OF_T(Mul), CPUOPT_LOOP_OF_T(Maximum),
         CPUOPT_LOOP_OF_T(Minimum), CPUOPT_LOOP_OF_T(SquaredDifference), CPUOPT_LOOP_OF_T(Square),
         CPUOPT_LOOP_OF_T(Neg), CPUOPT_LOOP_OF_T(Abs), CPUOPT_LOOP_OF_T(Less), CPUOPT_LOOP_OF_T(LessEqual),
         CPUOPT_LOOP_OF_T(Greater), CPUOPT_LOOP_OF_T(GreaterEqual)});
  }
  if constexpr (std::is_floating_point_v<T>) table.push_back(CPUOPT_LOOP_OF_T(Div));
}

template <DataType kFrom, DataType kTo>
Entry Conversion() {
  auto run = [](const void* const* operands, void* out, int64_t count, Activation) {
    simd::Convert({operands[0], kFrom}, {out, kTo}, count);
  };
  return {InfoOf(kTo).name, {kFrom}, {run, kTo, {}}};
}

template <class... Types>
std::vector<Entry> AllLoops() {
  std::vector<Entry> table = {CPUOPT_LOOP(Rsqrt),     CPUOPT_LOOP(Reciprocal),  CPUOPT_LOOP(LogicalAnd),
                              CPUOPT_LOOP(LogicalOr), CPUOPT_LOOP(LogicalNot),  CPUOPT_LOOP(DivNoNan),
                              CPUOPT_LOOP(EluGrad),   CPUOPT_LOOP(SigmoidGrad), CPUOPT_LOOP(TanhGrad),
                              CPUOPT_LOOP(SqrtGrad),  CPUOPT_LOOP(RsqrtGrad),   CPUOPT_LOOP(ReciprocalGrad)};
  constexpr DataType kFloat = DataType::kFloat32;
  table.insert(table.end(),
               {Conversion<kFloat, DataType::kInt8>(),
                Conversion<kFloat, DataType::kUint8>(),
                Conversion<kFloat, DataType::kBfloat16>(),
                Conversion<DataType::kBfloat16, kFloat>(),
                {"float32", {DataType::kInt8}, {Scalar<Cast<int8_t, float>>::Run, kFloat, {}}},
                {"float32", {DataType::kUint8}, {Scalar<Cast<uint8_t, float>>::Run, kFloat, {}}}});
  (AddLoopsOf<Types, Types...>(table), ...);
  return table;
}

#undef CPUOPT_LOOP
#undef CPUOPT_LOOP_OF_T

void RunActivation(const void* const* operands, void* out, int64_t count, Activation activation) {
  const int64_t start = 0;
  simd::Activate(activation, static_cast<const float*>(operands[0]), static_cast<float*>(out), &start, 1,
                 count);
}

void RunLeakyReluGrad(const void* const* operands, void* out, int64_t count, Activation activation) {
  const float *gradient = static_cast<const float*>(operands[0]), *x = static_cast<const float*>(operands[1]);
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i)
    static_cast<float*>(out)[i] = gradient[i] * (x[i] > 0 ? 1 : activation.alpha);
}

std::optional<Loop> FindLoop(std::string_view name, absl::Span<const DataType> operands, float alpha) {
  if (name == "LeakyReluGrad" && operands == std::vector(2, DataType::kFloat32)) {
    return Loop{RunLeakyReluGrad, DataType::kFloat32, {.alpha = alpha}};
  }
  static const auto& table = *new std::vector(AllLoops<float, double, int32_t, int64_t, Bool>());
  if (auto kind = ActivationNamed(name); kind && operands.size() == 1 && operands[0] == DataType::kFloat32) {
    return Loop{RunActivation, DataType::kFloat32, {*kind, alpha}};
  }
  for (const Entry& entry : table) {
    if (entry.name == name && operands == entry.operands) return entry.loop;
  }
  return std::nullopt;
}

template <class T>
void GatherAs(const void* source, int64_t rows, int64_t row_step, int64_t columns, int64_t column_step,
              void* block) {
  const hn::ScalableTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  const T* from = static_cast<const T*>(source);
  T* to = static_cast<T*>(block);
  for (int64_t row = 0; row < rows; ++row, from += row_step, to += columns) {
    int64_t j = 0;
    if (column_step == 0) {
      const auto value = hn::Set(d, *from);
      for (; j + lanes <= columns; j += lanes) hn::StoreU(value, d, to + j);
      if (j < columns) hn::StoreN(value, d, to + j, columns - j);
    } else if (column_step == 1) {
      for (; j + lanes <= columns; j += lanes) hn::StoreU(hn::LoadU(d, from + j), d, to + j);
      if (j < columns) hn::StoreN(hn::LoadN(d, from + j, columns - j), d, to + j, columns - j);
    } else {
      for (; j < columns; ++j) to[j] = from[j * column_step];
    }
  }
}

void Gather(const void* from, size_t element_bytes, int64_t rows, int64_t row_step, int64_t columns,
            int64_t column_step, void* to) {
  auto* gather = element_bytes == 1   ? GatherAs<uint8_t>
                 : element_bytes == 2 ? GatherAs<uint16_t>
                 : element_bytes == 4 ? GatherAs<uint32_t>
                                      : GatherAs<uint64_t>;
  gather(from, rows, row_step, columns, column_step, to);
}

}  // namespace cpuopt::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cpuopt::simd {

HWY_EXPORT(FindLoop);
HWY_EXPORT(Gather);

std::optional<Loop> FindLoop(std::string_view name, absl::Span<const DataType> operands, float alpha) {
  return HWY_DYNAMIC_DISPATCH(FindLoop)(name, operands, alpha);
}

void Gather(const void* from, size_t element_bytes, int64_t rows, int64_t row_step, int64_t columns,
            int64_t column_step, void* to) {
  HWY_DYNAMIC_DISPATCH(Gather)(from, element_bytes, rows, row_step, columns, column_step, to);
}

}  // namespace cpuopt::simd
#endif
