#include "cc/operators/conv/convolution.h"

#include "cc/onednn/primitive.h"
#include "cc/operators/cost.h"

namespace cpuopt {
namespace {

onednn::ConvolutionShape ShapeOf(const Convolution& conv) {
  const int skipped = conv.image.shape.size() == 5 ? 0 : 1;
  // From [batch, depth, height, width, channels].
  auto channels_last = [&](const Dims& shape) {
    const Dims strides = DenseStrides(shape);
    onednn::Layout layout{{shape[0], shape[4]}, {strides[0], 1}};
    for (int axis = 1 + skipped; axis < 4; ++axis)
      layout.shape.push_back(shape[axis]), layout.strides.push_back(strides[axis]);
    return layout;
  };
  const Dims sizes = conv.window.Each(&WindowAxis::input);
  const Convolution::Filter& filter = conv.filter;
  onednn::ConvolutionShape shape{
      .in = channels_last({conv.image.batch(), sizes[0], sizes[1], sizes[2], conv.image.channels()}),
      .filter = {{conv.groups, conv.group_out(), conv.group_in()},
                 {filter.group_step, filter.out_step, filter.in_step}},
      .out = channels_last(conv.window.OutputShape(5, conv.image.batch(), conv.out_channels))};
  for (int i = skipped; i < 3; ++i) {
    const WindowAxis& axis = conv.window[i];
    shape.filter.shape.push_back(axis.taps), shape.filter.strides.push_back(filter.tap_steps[i]);
    shape.strides.push_back(axis.stride), shape.dilations.push_back(axis.dilation);
    shape.before.push_back(axis.before), shape.after.push_back(std::max<int64_t>(axis.after(), 0));
  }
  return shape;
}

// oneDNN's own post-ops turn a NaN into 0 at a ReLU, so the epilogue is a second pass.
class OneDnn : public Core {
 public:
  OneDnn(const Convolution& conv, std::unique_ptr<onednn::Primitive> primitive)
      : conv_(conv), primitive_(std::move(primitive)), format_(primitive_->packed_format()) {
    algorithm = primitive_->implementation();
    scratch_bytes = primitive_->scratch_bytes(), table_bytes = onednn::kCodeBytes;
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target target) const override {
    float* out = target.floats();
    const float* weights = conv_.Weights(call);
    const Derived packed(call, conv_.filter.constant, format_, {weights},
                         primitive_->packed_bytes() / sizeof(float),
                         [&](float* to) { primitive_->Pack(call.threads, weights, to); });
    primitive_->Run(call.threads, call.In(0), packed.get(), out);
    ApplyEpilogue(call.threads, epilogue, out, out, conv_.pixels(), conv_.out_channels);
  }

 private:
  Convolution conv_;
  std::unique_ptr<onednn::Primitive> primitive_;
  std::string format_;
};

}  // namespace

void OfferOneDnn(const Convolution& conv, Candidates<Core>& candidates) {
  const bool forward = *std::min_element(conv.filter.tap_steps.begin(), conv.filter.tap_steps.end()) > 0;
  if (!forward || conv.window[0].before < 0 || conv.window[1].before < 0 || conv.window[2].before < 0 ||
      !conv.image.dense() || conv.image.type != DataType::kFloat32 || !conv.dense_output())
    return;
  const double depth = double(conv.window.taps()) * conv.group_in(),
               outputs = double(conv.pixels()) * conv.out_channels;
  const double cycles = Overlapped(onednn::RelativeCycles(simd::FloatLanes()) * conv.groups *
                                       MultiplyCycles(conv.pixels(), depth, conv.group_out()),
                                   WeightCycles(depth * conv.out_channels));
  candidates.push_back(
      {"onednn", cycles + StreamCycles(2 * outputs) + 20000, [conv]() -> std::unique_ptr<Core> {
         auto primitive = onednn::Convolution(ShapeOf(conv), conv.threads);
         return primitive ? std::make_unique<OneDnn>(conv, std::move(primitive)) : nullptr;
       }});
}

}  // namespace cpuopt
