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
  DataType gradient_type = DataType::kFloat32;  // of the output's, for the filter's

  // With a dense filter at `filter_input`, and a dense output.
  static Convolution Of(const Problem& problem, const Image& image, int filter_input);

  int64_t group_in() const { return image.channels() / groups; }
  int64_t group_out() const { return out_channels / groups; }
  bool rounds() const { return precision.kind == Precision::kBf16 || precision.kind == Precision::kInt8; }
  int64_t pixels() const { return image.batch() * window.outputs(); }
  Dims OutputShape() const { return window.OutputShape(image.shape.size(), image.batch(), out_channels); }
  bool empty() const { return !pixels() || !out_channels || !window.taps() || !Product(image.shape); }
  Dims DenseOutputSteps() const;
  bool dense_output() const { return output_steps == DenseOutputSteps(); }
  const float* Weights(const Call& call) const { return call.In(filter.input) + filter.start; }
  // Tells apart the ways to read one filter tensor.
  std::string FilterFormat() const;
};

// The image as a dense array of `type` with its padding in it: the input itself if that will do, or else a
// copy.
class PaddedImage {
 public:
  PaddedImage(const Convolution& conv, DataType type);

  // Strides for the batch and the three axes.
  const Dims& steps() const { return steps_; }
  int64_t copied_floats() const { return CeilDiv(copied_ * InfoOf(type_).bytes, sizeof(float)); }
  const void* Read(const Call& call, Scratch<float>& copy) const;

 private:
  Image image_;
  Window window_;
  Dims steps_;
  DataType type_;
  bool copies_;
  int64_t start_ = 0, copied_ = 0;
};

// The convolution as one contraction whose rows are the windows of an image with padding in it. `steps` are
// its strides.
Contraction WindowsAsRows(const Convolution& conv, const Dims& steps);

// An algorithm adds a candidate for each way in which it could run `conv`, on the image in the type that it
// has.
using ConvAlgorithm = void(const Convolution& conv, Candidates<Core>& candidates);
ConvAlgorithm OfferDepthwise, OfferDirect, OfferInt8Image, OfferOneDnn, OfferThin, OfferWinograd;

Candidates<Core> ConvCandidates(const Convolution& conv);
// For the algorithms in which an Inf or a NaN would reach outputs whose windows do not hold it.
void RunDirectly(Convolution conv, const Call& call, const simd::Epilogue& epilogue, Target out);

// The same for the gradient of the filter. Its inputs are the image, the filter's shape and the output's
// gradient.
struct FilterGradient : Plan {
  static constexpr int kGradient = 2;
};
using FilterGradientAlgorithm = void(const Convolution& conv, Candidates<Plan>& candidates);
FilterGradientAlgorithm OfferDepthwiseGradient, OfferDirectGradient, OfferWinogradGradient;

}  // namespace cpuopt
