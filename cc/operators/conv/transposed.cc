#include "cc/operators/conv/convolution.h"

#include <numeric>

#include "absl/algorithm/container.h"
#include "cc/base/cpu.h"
#include "cc/operators/registry.h"
#include "cc/simd/arithmetic.h"

namespace cpuopt {
namespace {

// The outputs `phase`, `phase` + stride and so on of one axis read evenly spaced taps, so they are a forward
// convolution of stride one with those taps reversed.
struct PhaseAxis {
  PhaseAxis(const WindowAxis& forward, int64_t phase) {
    const int64_t common = std::gcd(forward.stride, forward.dilation);
    tap_spacing = forward.stride / common;
    auto reach = [&](int64_t tap) { return phase + forward.before - tap * forward.dilation; };
    last_tap = forward.taps - 1;
    while (last_tap >= 0 && reach(last_tap) % forward.stride) --last_tap;
    axis = {.input = forward.output,
            .output = CeilDiv(forward.input - phase, forward.stride),
            .taps = last_tap < 0 ? 0 : last_tap / tap_spacing + 1,
            .dilation = forward.dilation / common,
            .before = last_tap < 0 ? 0 : -reach(last_tap) / forward.stride};
  }

  WindowAxis axis;
  int64_t last_tap, tap_spacing;
};

class Phases : public Core {
 public:
  struct Phase {
    Convolution conv;
    int64_t output_start;
  };

  // Phases that `preferred` does not apply to take their cheapest algorithm.
  Phases(std::vector<Phase> phases, const std::string& preferred) {
    ShareImages(phases);
    PadOnce(phases);
    allows_residual_in_place = finishes_narrow = true;
    for (const Phase& phase : phases) {
      Candidates<Core> candidates = ConvCandidates(phase.conv);
      for (auto& candidate : candidates)
        candidate.cycles = candidate.algorithm == preferred ? -1 : candidate.cycles;
      const Core& core = *cores_.emplace_back(Choose(candidates), phase.output_start).first;
      allows_residual_in_place &= core.allows_residual_in_place, finishes_narrow &= core.finishes_narrow;
      scratch_bytes = std::max<int64_t>(
          scratch_bytes, (core.scratch_bytes + padded_floats_ * sizeof(float)) * sharing_threads_);
      table_bytes += core.table_bytes + sizeof(Convolution);
    }
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    if (!shared_images_) return RunPhases(call, epilogue, out);
    call.threads.For(shared_images_, [&](int64_t image, int) {
      const void* const inputs[] = {static_cast<const char*>(call.inputs[0]) + image * input_bytes_,
                                    call.inputs[1]};
      RunPhases(call.OnOneThread(inputs), epilogue.At(image * output_step_, 0), out + image * output_step_);
    });
  }

 private:
  void RunPhases(const Call& call, const simd::Epilogue& epilogue, Target out) const {
    const Scratch<float> padded(padded_floats_);
    if (padded_floats_) image_.Copy(call, padding_, 1, {padded.get(), image_.type});
    const void* const inputs[] = {padded_floats_ ? padded.get() : call.inputs[0], call.inputs[1]};
    for (const auto& [core, start] : cores_)
      core->Run(call.Nested(inputs, {}), epilogue.At(start, 0), out + start);
  }

  // Each phase sweeps the whole input and output. Of many large images, a thread takes one through them all.
  void ShareImages(std::vector<Phase>& phases) {
    if (phases.size() < 2) return;
    const Convolution first = phases[0].conv;
    const int64_t batch = first.image.batch(), size = first.output_steps[0];
    const bool even = RoundUp(batch, first.threads) * 8 <= batch * 9;
    const bool small_filter =
        8 * first.window.taps() * first.group_in() * first.out_channels * int64_t(phases.size()) <= size;
    if (!even || !small_filter || batch * size * int64_t{sizeof(float)} <= 2 * first.threads * L2CacheBytes())
      return;
    shared_images_ = batch, sharing_threads_ = first.threads;
    input_bytes_ = Product(first.image.shape) / batch * InfoOf(first.image.type).bytes, output_step_ = size;
    for (Phase& phase : phases) phase.conv.image.shape[0] = phase.conv.threads = 1;
  }

  // Lets all the phases read one copy, with the most padding that any of them needs.
  void PadOnce(std::vector<Phase>& phases) {
    if (std::none_of(phases.begin(), phases.end(),
                     [](const Phase& phase) { return phase.conv.window.padded(); }))
      return;
    image_ = phases[0].conv.image;
    for (int i = 0; i < 3; ++i) {
      int64_t before = 0, after = 0;
      for (const Phase& phase : phases)
        before = std::max(before, phase.conv.window[i].before),
        after = std::max(after, phase.conv.window[i].after());
      padding_[i] = {
          .input = image_.stored[i], .output = before + image_.stored[i] + after, .before = before};
      for (Phase& phase : phases)
        phase.conv.window[i].input = padding_[i].output, phase.conv.window[i].before -= before;
    }
    const Image padded(padding_.OutputShape(image_.shape.size(), image_.batch(), image_.channels()),
                       image_.type);
    for (Phase& phase : phases) phase.conv.image = padded;
    padded_floats_ = Product(padded.shape);
  }

  Image image_;
  Window padding_;
  int64_t padded_floats_ = 0, shared_images_ = 0, sharing_threads_ = 1, input_bytes_, output_step_;
  std::vector<std::pair<std::unique_ptr<Core>, int64_t>> cores_;
};

using Phase = Phases::Phase;

// Cuts a phase into blocks of outputs that have the same taps inside the image, and leaves them only those.
std::vector<Phase> WithoutPadding(std::vector<Phase> phases) {
  for (int i = 0; i < 3; ++i) {
    std::vector<Phase> blocks;
    for (const Phase& phase : phases) {
      const WindowAxis& axis = phase.conv.window[i];
      auto taps_below = [&](int64_t output, int64_t limit) {
        return std::min(axis.taps,
                        CeilDiv(std::max<int64_t>(0, limit + axis.before - output), axis.dilation));
      };
      auto taps_of = [&](int64_t output) {
        return std::pair(taps_below(output, 0), taps_below(output, axis.input));
      };
      for (int64_t first = 0, end = 0; first < axis.output; first = end) {
        while (end < axis.output && taps_of(end) == taps_of(first)) ++end;
        const auto [first_tap, end_tap] = taps_of(first);
        Phase& block = blocks.emplace_back(phase);
        WindowAxis& part = block.conv.window[i];
        part.output = end - first;
        part.taps = end_tap - first_tap;
        part.before = part.taps ? axis.before - first - first_tap * axis.dilation : 0;
        if (part.taps) block.conv.filter.start += first_tap * block.conv.filter.tap_steps[i];
        block.output_start += first * block.conv.output_steps[i + 1];
      }
    }
    phases = std::move(blocks);
  }
  return phases;
}

// TensorFlow multiplies no padding here, which shows if a weight is not finite. Such a weight would make a
// NaN of the first or the last output of its phase, and then the work is done again without padding.
class PaddingChecked : public Core {
 public:
  PaddingChecked(std::unique_ptr<Core> core, std::vector<Phase> phases)
      : core_(std::move(core)), phases_(std::move(phases)) {
    static_cast<Planned&>(*this) = *core_;
    finishes_narrow = core_->finishes_narrow;
    for (const Phase& phase : phases_) {
      int64_t last = phase.output_start;
      for (int i = 0; i < 3; ++i) last += (phase.conv.window[i].output - 1) * phase.conv.output_steps[i + 1];
      corners_.insert(corners_.end(), {phase.output_start, last});
    }
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    core_->Run(call, epilogue, out);
    const int64_t channels = phases_[0].conv.out_channels;
    if (absl::c_all_of(corners_, [&](int64_t at) { return simd::ExtremesOf(out + at, channels).finite(); }))
      return;
    for (const auto& [conv, start] : WithoutPadding(phases_))
      RunDirectly(conv, call, epilogue.At(start, 0), out + start);
  }

 private:
  std::unique_ptr<Core> core_;
  std::vector<Phase> phases_;
  Dims corners_;
};

}  // namespace

// The inputs are the image, the filter of the forward convolution, and the shape of that one's input.
Candidates<Plan> PlanConvTranspose(const Problem& problem) {
  const Image image(problem.inputs[0].shape, problem.inputs[0].type);
  const int rank = image.shape.size();
  const Operand& filter = problem.inputs[1];
  Dims shape = problem.inputs[2].shape, taps = filter.shape;
  Require(filter.rank() == rank, "The filter must have ", rank, " dimensions, not ", ToString(filter.shape));
  int64_t &out = taps[rank - 2], &in = taps[rank - 1];
  if (rank == 4 && shape.size() == 2) shape = {image.batch(), shape[0], shape[1], out};
  Require(int(shape.size()) == rank, "The output shape must have ", rank, " entries, not ", ToString(shape));
  if (problem.attributes.Int("depthwise")) {
    Require(out == shape.back(), "input and filter must have the same depth: ", shape.back(), " vs ", out);
    in *= std::exchange(out, 1);
  }
  Require(out > 0 && shape.back() > 0 && shape.back() % out == 0 && in % (shape.back() / out) == 0,
          "A filter of shape ", ToString(filter.shape), " cannot make ", shape.back(), " channels");
  const int64_t groups = shape.back() / out;
  const Window forward = Window::Of(problem.attributes, shape, taps);
  const Dims expected = forward.OutputShape(rank, shape[0], in);
  Require(expected == image.shape, "An output of shape ", ToString(shape), " needs an input of shape ",
          ToString(expected), ", not ", ToString(image.shape));

  const Dims sizes = forward.Each(&WindowAxis::input), counts = forward.Each(&WindowAxis::taps);
  const Dims filter_steps = DenseStrides({counts[0], counts[1], counts[2], out, in});
  const Dims output_steps = DenseStrides({shape[0], sizes[0], sizes[1], sizes[2], shape.back()});
  Dims phase_counts;
  for (const WindowAxis& axis : forward) phase_counts.push_back(std::min(axis.stride, axis.input));
  constexpr int64_t kMostPhases = 1 << 16;
  Require(Product(phase_counts) <= kMostPhases, "The strides' product must be at most ", kMostPhases);

  std::vector<Phase> phases;
  for (int64_t index = 0; index < Product(phase_counts); ++index) {
    Phase phase{{image,
                 {},
                 groups,
                 shape.back(),
                 problem.threads,
                 {1, filter.constant, 0, {}, 1, in, in / groups},
                 {output_steps[0]},
                 Precision::Of(problem.attributes)}};
    Convolution& conv = phase.conv;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t offset = index / DenseStrides(phase_counts)[axis] % phase_counts[axis];
      const PhaseAxis along(forward[axis], offset);
      conv.window[axis] = along.axis;
      conv.filter.start += std::max<int64_t>(along.last_tap, 0) * filter_steps[axis];
      conv.filter.tap_steps.push_back(-along.tap_spacing * filter_steps[axis]);
      conv.output_steps.push_back(output_steps[axis + 1] * forward[axis].stride);
      phase.output_start += offset * output_steps[axis + 1];
    }
    phases.push_back(phase);
  }

  // The phase with the most taps ranks the algorithms.
  Candidates<Core> cores = Only<Phases, Core>("direct", phases, "direct");
  if (!phases.empty()) {
    auto fewer_taps = [](auto& a, auto& b) { return a.conv.window.taps() < b.conv.window.taps(); };
    cores = ConvCandidates(std::max_element(phases.begin(), phases.end(), fewer_taps)->conv);
    if (phases.size() > 1) {
      for (auto& core : cores)
        core.make = [phases, name = core.algorithm] { return std::make_unique<Phases>(phases, name); };
    }
  }
  auto multiplies_padding = [](const Phase& phase) {
    return phase.conv.window.taps() && phase.conv.window.padded();
  };
  for (size_t i = 0; i < cores.size() && absl::c_any_of(phases, multiplies_padding); ++i) {
    cores[i].make = [phases, make = cores[i].make]() -> std::unique_ptr<Core> {
      std::unique_ptr<Core> core = make();
      return core ? std::make_unique<PaddingChecked>(std::move(core), phases) : nullptr;
    };
  }
  return Fuse(cores, Fusion(Fusion::Steps::Of(problem, 3), problem, shape, 1));
}

}  // namespace cpuopt
