#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// Each name is a function in activation.cc and a value of the `fused_ops` attribute.
// clang-format off
#define CPUOPT_ACTIVATIONS(X)                                                           \
  X(Relu) X(Relu6) X(LeakyRelu) X(Elu) X(Sigmoid) X(Tanh) X(Swish) X(HardSwish) X(Mish) \
  X(GeluExact) X(GeluApproximate) X(Exp) X(Erfc)
// clang-format on

namespace cpuopt::simd {

struct Activation {
#define CPUOPT_ENUMERATOR(name) k##name,
  enum Kind { kNone, CPUOPT_ACTIVATIONS(CPUOPT_ENUMERATOR) };
#undef CPUOPT_ENUMERATOR

  Kind kind = kNone;
  float alpha = 0;  // LeakyRelu's slope
};

std::optional<Activation::Kind> ActivationNamed(std::string_view name);

// Row i starts `rows[i]` floats into both `in` and `out`, which may be the same.
void Activate(Activation activation, const float* in, float* out, const int64_t* rows, int64_t row_count,
              int64_t columns);

}  // namespace cpuopt::simd
