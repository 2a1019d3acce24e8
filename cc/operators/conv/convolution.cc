#include "cc/operators/conv/convolution.h"

#include "cc/operators/registry.h"

namespace cpuopt {

Dims Convolution::DenseOutputSteps() const {
  Dims steps = DenseStrides(window.OutputShape(5, image.batch(), out_channels));
  steps.pop_back();
  return steps;
}

std::string Convolution::FilterFormat() const {
  return ToString(window.Each(&WindowAxis::taps)) + ToString(filter.tap_steps) +
         ToString({groups, group_in(), group_out(), filter.start, filter.in_step, filter.out_step,
                   filter.group_step});
}

PaddedImage::PaddedImage(const Convolution& conv, DataType type)
    : image_(conv.image),
      window_(conv.window),
      type_(type),
      copies_(!image_.dense() || window_.padded() || type != image_.type) {
  const Dims sizes = (copies_ ? WithoutPadding(window_) : window_).Each(&WindowAxis::input);
  steps_ = DenseStrides({image_.batch(), sizes[0], sizes[1], sizes[2], image_.channels()});
  if (copies_) copied_ = Product({image_.batch(), steps_[0]});
  for (int axis = 0; axis < 3 && !copies_; ++axis) start_ -= window_[axis].before * steps_[axis + 1];
}

const void* PaddedImage::Read(const Call& call, Scratch<float>& copy) const {
  if (!copies_) return (image_.Part(call) + start_).data;
  copy = Scratch<float>(copied_floats());
  if (copied_) image_.Copy(call, window_, 1, {copy.get(), type_});
  return copy.get();
}

Candidates<Core> ConvCandidates(const Convolution& conv) {
  Candidates<Core> candidates;
  OfferInt8Image(conv, candidates);
  if (candidates.empty()) OfferDirect(conv, candidates);
  for (ConvAlgorithm* offer : {OfferDepthwise, OfferWinograd, OfferThin, OfferOneDnn}) {
    if (!conv.empty() && !conv.rounds()) offer(conv, candidates);
  }
  for (Candidate<Core>& candidate : candidates) {
    for (size_t part = 0; part < conv.image.part_channels.size(); ++part)
      candidate.narrow_inputs.push_back(part);
  }
  return candidates;
}

Convolution Convolution::Of(const Problem& problem, const Image& image, int filter_input) {
  const int rank = image.shape.size();
  const Operand& filter = problem.inputs[filter_input];
  Require(filter.rank() == rank, "The filter must have ", rank, " dimensions, not ", ToString(filter.shape));
  Dims shape = filter.shape;
  int64_t &in = shape[rank - 2], &out = shape[rank - 1];
  if (problem.attributes.Int("depthwise")) {
    Require(in == image.channels(), "input and filter must have the same depth: ", image.channels(), " vs ",
            in);
    out *= std::exchange(in, 1);
  }
  Require(in > 0 && image.channels() > 0 && image.channels() % in == 0,
          "input depth must be positive and evenly divisible by filter depth: ", image.channels(), " vs ",
          in);
  const int64_t groups = image.channels() / in;
  Require(out % groups == 0, "output depth must be evenly divisible by number of groups: ", out, " vs ",
          groups);

  Convolution conv{image, Window::Of(problem.attributes, image.shape, shape), groups, out, problem.threads};
  const Dims taps = conv.window.Each(&WindowAxis::taps),
             steps = DenseStrides({taps[0], taps[1], taps[2], in, out});
  conv.filter = {filter_input, filter.constant, 0, {steps[0], steps[1], steps[2]}, out, 1, out / groups};
  conv.output_steps = conv.DenseOutputSteps();
  conv.precision = Precision::Of(problem.attributes), conv.cold_output = problem.cold_output;
  return conv;
}

Candidates<Plan> PlanConv(const Problem& problem) {
  const Image image(problem);
  const int parts = image.part_channels.size();
  const Convolution conv = Convolution::Of(problem, image, parts);
  Require(conv.out_channels || (image.shape.size() < 5 && !problem.attributes.Int(kStockUsesOneDnn)),
          "filter must not have zero elements (i.e. all dimensions must be non-zero)");
  return Fuse(ConvCandidates(conv),
              Fusion(Fusion::Steps::Of(problem, parts + 1), problem, conv.OutputShape(), 1));
}

Candidates<Plan> PlanConvFilterGradient(const Problem& problem) {
  Convolution conv = Convolution::Of(problem, Image(problem.inputs[0].shape, problem.inputs[0].type), 1);
  conv.gradient_type = problem.inputs[FilterGradient::kGradient].type;
  const Dims& gradient = problem.inputs[FilterGradient::kGradient].shape;
  Require(gradient == conv.OutputShape(), "Expected a gradient of shape ", ToString(conv.OutputShape()),
          ", not ", ToString(gradient));
  Candidates<Plan> candidates;
  OfferDirectGradient(conv, candidates);
  if (!conv.empty() && !conv.rounds()) {
    for (FilterGradientAlgorithm* offer : {OfferDepthwiseGradient, OfferWinogradGradient})
      offer(conv, candidates);
  }
  for (auto& candidate : candidates) {
    candidate.narrow_inputs.push_back(0);
    candidate.make = [make = candidate.make, shape = problem.inputs[1].shape] {
      std::unique_ptr<Plan> plan = make();
      plan->outputs = {{shape}};
      return plan;
    };
  }
  return candidates;
}

}  // namespace cpuopt
