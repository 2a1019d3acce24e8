#pragma once

#include "cc/operators/contraction.h"
#include "cc/operators/conv/image.h"
#include "cc/operators/fusion.h"

namespace cpuopt {

// A forward convolution. The filter and the output are strided, so that each phase of a transposed
// convolution is one too.
struct Convolution {
  Image image;
  Window window;
  int64_t groups, out_channels;
  int threads;

  struct Filter {
    int input;  // among the call's inputs
    bool constant;
    int64_t start;
    Dims tap_steps;
    int64_t in_step, out_step, group_step;
  } filter;

  Dims output_steps;  // for the batch and the three axes
  Precision precision;
  bool cold_output = false;

  // With a dense filter at `filter_input`, and a dense output.
  static Convolution Of(const Problem& problem, const Image& image, int filter_input);

  int64_t group_in() const { return image.channels() / groups; }
  int64_t group_out() const { return out_channels / groups; }
  int64_t pixels() const { return image.batch() * window.outputs(); }
  Dims OutputShape() const { return window.OutputShape(image.shape.size(), image.batch(), out_channels); }
  bool empty() const { return !pixels() || !out_channels || !window.taps() || !Product(image.shape); }
  Dims DenseOutputSteps() const;
  bool dense_output() const { return output_steps == DenseOutputSteps(); }
  const float* Weights(const Call& call) const { return call.In(filter.input) + filter.start; }
  // Tells apart the ways to read one filter tensor.
  std::string FilterFormat() const;
};

// The image as a dense array with its padding in it: the input itself if that will do, or else a copy.
class PaddedImage {
 public:
  explicit PaddedImage(const Convolution& conv);

  // Strides for the batch and the three axes.
  const Dims& steps() const { return steps_; }
  int64_t copied_floats() const { return copied_floats_; }
  const float* Read(const Call& call, Scratch<float>& copy) const;

 private:
  Image image_;
  Window window_;
  Dims steps_;
  bool copies_;
  int64_t start_ = 0, copied_floats_ = 0;
};

// An algorithm adds a candidate for each way in which it could run `conv`.
using ConvAlgorithm = void(const Convolution& conv, Candidates<Core>& candidates);
ConvAlgorithm OfferDepthwise, OfferDirect, OfferOneDnn, OfferThin, OfferWinograd;

Candidates<Core> ConvCandidates(const Convolution& conv);

// The same for the gradient of the filter. Its inputs are the image, the filter's shape and the output's
// gradient.
struct FilterGradient : Plan {
  static constexpr int kGradient = 2;
};
using FilterGradientAlgorithm = void(const Convolution& conv, Candidates<Plan>& candidates);
FilterGradientAlgorithm OfferDepthwiseGradient, OfferDirectGradient, OfferWinogradGradient;

}  // namespace cpuopt
