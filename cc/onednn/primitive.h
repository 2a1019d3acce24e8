#pragma once

#include <memory>
#include <string>

#include "cc/base/dims.h"
#include "cc/base/threads.h"

namespace cpuopt::onednn {

// Applies TF_CPUOPT_MAX_ISA. Call before anything else in this directory.
void CapIsa();
std::string Version();

// The cycles of its multiplications over those of ours, which have vectors of `lanes`. On x86 we have no form
// between SSE2 and AVX2, and it has AVX.
inline double RelativeCycles([[maybe_unused]] int64_t lanes) {
#ifdef __x86_64__
  if (lanes == 4) return 0.6;
#endif
  return 1.1;
}

// Roughly what the generated code of one primitive takes.
inline constexpr int64_t kCodeBytes = 128 << 10;

struct Layout {
  Dims shape, strides;
};

// One compiled fp32 operation, safe to run from several threads at once.
class Primitive {
 public:
  virtual ~Primitive() = default;
  virtual std::string implementation() const = 0;
  virtual int64_t scratch_bytes() const = 0;
  // Zero if Run takes the weights as they are.
  virtual int64_t packed_bytes() const = 0;
  // Tells apart the layouts that Pack can write.
  virtual std::string packed_format() const = 0;
  virtual void Pack(const Threads& threads, const float* weights, float* packed) const = 0;
  virtual void Run(const Threads& threads, const float* in, const float* weights, float* out) const = 0;
};

// Each of these returns null where oneDNN has only a reference kernel, which is hundreds of times slower.

std::unique_ptr<Primitive> Reorder(const Layout& from, const Layout& to, int threads);
std::unique_ptr<Primitive> MatMul(const Layout& a, const Layout& b, const Layout& c, int threads);

// Shapes are in oneDNN's order: [batch, channels, spatial...] and [groups, out, in, spatial...].
struct ConvolutionShape {
  Layout in, filter, out;
  Dims strides, dilations, before, after;
};
std::unique_ptr<Primitive> Convolution(const ConvolutionShape& shape, int threads);

}  // namespace cpuopt::onednn
