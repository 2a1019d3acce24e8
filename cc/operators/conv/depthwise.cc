#include "cc/operators/conv/convolution.h"

#include "cc/operators/axes.h"
#include "cc/operators/conv/sweep.h"
#include "cc/operators/cost.h"

namespace cpuopt {
namespace {

bool NeedsCopy(const Convolution& conv) { return !conv.image.dense() || conv.group_out() > 1; }

// Channels are the lanes of a vector. With a multiplier, a copy of the input repeats them first.
class Depthwise : public Core {
 public:
  explicit Depthwise(const Convolution& conv)
      : conv_(conv),
        sweep_(NeedsCopy(conv) ? WithoutPadding(conv.window) : conv.window, conv.image.batch(), conv.out_channels),
        zeros_(conv.out_channels),
        pixels_(Multiples(sweep_.widest(), conv.output_steps[3])),
        format_("depthwise" + conv.FilterFormat()) {
    for (int axis = 0; axis < 3; ++axis) filter_.Add(conv.window[axis].taps, {conv.filter.tap_steps[axis]});
    filter_.Add(conv.groups, {conv.filter.group_step});
    filter_.Add(conv.group_out(), {conv.filter.out_step});
    if (NeedsCopy(conv)) copied_floats_ = Product({PaddedPixels(conv.image.batch(), conv.window), conv.out_channels});
    allows_residual_in_place = true;
    scratch_bytes = copied_floats_ * sizeof(float) + sweep_.table_size() * sizeof(float*) * conv.threads;
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, float* out) const override {
    const float *image = call.In(0), *filter = conv_.Weights(call);
    const Scratch<float> copy(copied_floats_);
    if (copied_floats_) conv_.image.Copy(call, conv_.window, conv_.group_out(), copy.get()), image = copy.get();
    Derived ordered;
    if (filter_.rank() > 1 || filter_.inner_stride(0) != 1) {
      ordered = Derived(call, conv_.filter.constant, format_, {call.inputs[conv_.filter.input]}, filter_.count(), [&](float* to) {
        for (int64_t offset : filter_.AllOffsets(0)) *to++ = filter[offset];
      });
      filter = ordered.get();
    }
    const Scratch<const float*> table(sweep_.table_size(), call.threads.count());
    const Dims& steps = conv_.output_steps;
    call.threads.ForRanges(sweep_.units(), sweep_.unit_cycles(), [&](Range units, int worker) {
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        const Sweep::Stretch s = sweep_.At(unit, image, zeros_.data(), table.get(worker));
        const int64_t start = s.image * steps[0] + s.z * steps[1] + s.y * steps[2] + s.x * steps[3];
        simd::Depthwise(s.row, filter, epilogue.At(start, 0), out + start, pixels_.data());
      }
    });
  }

 private:
  Convolution conv_;
  Sweep sweep_;
  std::vector<float> zeros_;
  std::vector<int64_t> pixels_;
  std::string format_;
  Axes filter_{1};
  int64_t copied_floats_ = 0;
};

}  // namespace

void OfferDepthwise(const Convolution& conv, Candidates<Core>& candidates) {
  if (conv.group_in() != 1 || conv.groups == 1) return;
  const double copied = NeedsCopy(conv) ? double(PaddedPixels(conv.image.batch(), conv.window)) * conv.out_channels : 0;
  const double cycles = MultiplyCycles(conv.pixels(), 1.2 * conv.window.taps(), conv.out_channels) + StreamCycles(copied);
  candidates.push_back({"depthwise", cycles, [conv] { return std::make_unique<Depthwise>(conv); }});
}

}  // namespace cpuopt
