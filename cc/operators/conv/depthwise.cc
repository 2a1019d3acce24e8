#include "cc/operators/conv/convolution.h"

#include "absl/container/fixed_array.h"
#include "cc/operators/axes.h"
#include "cc/operators/conv/sweep.h"
#include "cc/operators/cost.h"
#include "cc/operators/reduce.h"
#include "cc/simd/narrow.h"

namespace cpuopt {
namespace {

// Channels are the lanes of a vector. With a multiplier, a copy of the input repeats them first.
class SweptImage {
 public:
  explicit SweptImage(const Convolution& conv)
      : conv_(conv),
        copies_(!conv.image.dense() || conv.image.type != DataType::kFloat32 || multiplier() > 1),
        sweep_(copies_ ? WithoutPadding(conv.window) : conv.window, conv.image.batch(), conv.out_channels),
        copied_floats_(copies_ ? Product({PaddedPixels(conv.image.batch(), conv.window), conv.out_channels})
                               : 0),
        zeros_(conv.out_channels) {}

  int64_t multiplier() const { return conv_.group_out() / conv_.group_in(); }
  const Sweep& sweep() const { return sweep_; }
  double Cycles() const {
    return MultiplyCycles(conv_.pixels(), 1.2 * conv_.window.taps() * conv_.group_in(), conv_.out_channels) +
           StreamCycles(copied_floats_);
  }
  int64_t scratch_bytes() const {
    return copied_floats_ * sizeof(float) + sweep_.table_size() * sizeof(float*) * conv_.threads;
  }
  int64_t tasks() const {
    return std::min(sweep_.units(), TaskCount(sweep_.units() * sweep_.unit_cycles(), conv_.threads));
  }

  // Calls body(stretch, task, worker) for the whole output.
  template <class Body>
  void ForEach(const Call& call, int64_t tasks, Body body) const {
    const Scratch<float> copy(copied_floats_);
    if (copies_) conv_.image.Copy(call, conv_.window, multiplier(), copy.get());
    const Scratch<const float*> table(sweep_.table_size(), call.threads.count());
    call.threads.For(tasks, [&](int64_t task, int worker) {
      const Range units = Piece(sweep_.units(), tasks, task);
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        body(sweep_.At(unit, copies_ ? copy.get() : call.In(0), zeros_.data(), table.get(worker)), task,
             worker);
      }
    });
  }

 private:
  Convolution conv_;
  bool copies_;
  Sweep sweep_;
  int64_t copied_floats_;
  std::vector<float> zeros_;
};

class Depthwise : public Core {
 public:
  explicit Depthwise(const Convolution& conv)
      : conv_(conv),
        source_(conv),
        pixels_(Multiples(source_.sweep().widest(), conv.output_steps[3])),
        piece_pixels_(Multiples(std::clamp<int64_t>(512 / conv.out_channels, 1, 8) * 8, conv.out_channels)),
        format_("depthwise" + conv.FilterFormat()) {
    for (int axis = 0; axis < 3; ++axis) filter_.Add(conv.window[axis].taps, {conv.filter.tap_steps[axis]});
    filter_.Add(conv.group_in(), {conv.filter.in_step});
    filter_.Add(conv.groups, {conv.filter.group_step});
    filter_.Add(conv.group_out(), {conv.filter.out_step});
    allows_residual_in_place = finishes_narrow = true;
    scratch_bytes = source_.scratch_bytes();
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    const float* filter = conv_.Weights(call);
    Derived ordered;
    if (filter_.rank() > 1 || filter_.inner_stride(0) != 1) {
      ordered = Derived(call, conv_.filter.constant, format_, {call.inputs[conv_.filter.input]},
                        filter_.count(), [&](float* to) {
                          for (int64_t offset : filter_.AllOffsets(0)) *to++ = filter[offset];
                        });
      filter = ordered.get();
    }
    const Dims& steps = conv_.output_steps;
    const bool narrow = epilogue.IsNarrow(out);
    const Scratch<float> values(narrow ? piece_pixels_.size() * conv_.out_channels : 0, call.threads.count());
    source_.ForEach(call, source_.tasks(), [&](const Sweep::Stretch& s, int64_t, int worker) {
      const int64_t start = s.image * steps[0] + s.z * steps[1] + s.y * steps[2] + s.x * steps[3];
      if (narrow) return RunInPieces(s.row, filter, epilogue.At(start, 0), values.get(worker), out + start);
      RunRow(s.row, filter, epilogue.At(start, 0), out.floats() + start, pixels_.data());
    });
  }

 private:
  void RunRow(const simd::WindowRow& row, const float* filter, const simd::Epilogue& epilogue, float* out,
              const int64_t* pixels) const {
    if (conv_.group_in() > 1) return simd::NarrowGroups(row, conv_.group_in(), filter, epilogue, out, pixels);
    simd::Depthwise(row, filter, epilogue, out, pixels);
  }

  // Each piece is still in the L1 cache when it is rounded.
  void RunInPieces(const simd::WindowRow& row, const float* filter, const simd::Epilogue& epilogue,
                   float* values, Target out) const {
    const int64_t step = conv_.output_steps[3];
    for (int64_t pieces = CeilDiv(row.outputs, piece_pixels_.size()), i = 0; i < pieces; ++i) {
      const Range outputs = Piece(row.outputs, pieces, i);
      simd::WindowRow piece = row;
      piece.pixels += outputs.begin * row.stride, piece.outputs = outputs.size();
      RunRow(piece, filter, epilogue.Head(), values, piece_pixels_.data());
      const bool dense = step == row.channels;
      simd::FinishNarrow(epilogue.At(outputs.begin * step, 0), values, piece_pixels_.data(),
                         out + outputs.begin * step, pixels_.data(), dense ? 1 : outputs.size(),
                         (dense ? outputs.size() : 1) * row.channels);
    }
  }

  Convolution conv_;
  SweptImage source_;
  std::vector<int64_t> pixels_, piece_pixels_;
  std::string format_;
  Axes filter_{1};
};

// Each task sums into a filter of its own.
class DepthwiseGradient : public FilterGradient {
 public:
  explicit DepthwiseGradient(const Convolution& conv)
      : source_(conv),
        size_(conv.window.taps() * conv.out_channels),
        tasks_(std::min<int64_t>(source_.tasks(), 4 * conv.threads)) {
    scratch_bytes = source_.scratch_bytes() + tasks_ * size_ * sizeof(float);
  }

  void Run(const Call& call) const override {
    const Scratch<float> sums(tasks_ * size_);
    absl::FixedArray<bool> started(tasks_, false);
    source_.ForEach(call, tasks_, [&](const Sweep::Stretch& stretch, int64_t task, int) {
      float* sum = sums.get() + task * size_;
      if (!started[task]) std::fill_n(sum, size_, 0.0f), started[task] = true;
      simd::DepthwiseFilterGradient(stretch.row, call.In(kGradient) + source_.sweep().OutputOffset(stretch),
                                    sum);
    });
    ReduceMiddle(call.threads, simd::Reduction::kSum, sums.get(), 1, tasks_, size_, call.Out());
  }

 private:
  SweptImage source_;
  int64_t size_, tasks_;
};

bool Applies(const Convolution& conv) {
  return conv.groups > 1 && (conv.image.type == DataType::kFloat32 || conv.group_in() == conv.group_out());
}

template <class Algorithm, class Made>
void Offer(const Convolution& conv, Candidates<Made>& candidates) {
  candidates.push_back(
      {"depthwise", SweptImage(conv).Cycles(), [conv] { return std::make_unique<Algorithm>(conv); }});
}

}  // namespace

void OfferDepthwise(const Convolution& conv, Candidates<Core>& candidates) {
  const int64_t group = conv.group_in(), lanes = simd::FloatLanes();
  const bool narrow = group == conv.group_out() && group < lanes && lanes % group == 0;
  if (Applies(conv) && (group == 1 || narrow)) Offer<Depthwise>(conv, candidates);
}

void OfferDepthwiseGradient(const Convolution& conv, Candidates<Plan>& candidates) {
  if (Applies(conv) && conv.group_in() == 1) Offer<DepthwiseGradient>(conv, candidates);
}

}  // namespace cpuopt
