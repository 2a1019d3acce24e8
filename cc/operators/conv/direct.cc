#include "cc/operators/conv/convolution.h"

#include "cc/operators/cost.h"
#include "cc/operators/tiled_contraction.h"

namespace cpuopt {
namespace {

class Direct : public Core {
 public:
  Direct(const Convolution& conv, const Contraction& contraction)
      : conv_(conv), padded_(conv, contraction.a_type), tiled_(contraction, conv.threads) {
    allows_residual_in_place = tiled_.writes_once(), finishes_narrow = true;
    scratch_bytes = padded_.copied_floats() * sizeof(float) + tiled_.scratch_bytes(),
    table_bytes = tiled_.table_bytes();
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    Scratch<float> copy;
    const void* image = conv_.window.taps() ? padded_.Read(call, copy) : nullptr;
    tiled_.Run(call, {image, call.inputs[conv_.filter.input], conv_.filter.start, out, epilogue});
  }

 private:
  Convolution conv_;
  PaddedImage padded_;
  TiledContraction tiled_;
};

// The same sum, over the pixels where the forward one is over the taps.
Contraction AsFilterGradient(const Convolution& conv, const Dims& steps) {
  const Convolution::Filter& filter = conv.filter;
  Contraction c{.plain_output = true};
  c.batch.Add(conv.groups, {conv.group_in(), conv.group_out(), filter.group_step, 0});
  c.depth.Add(conv.image.batch(), {steps[0], conv.output_steps[0]});
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = conv.window[i];
    c.rows.Add(axis.taps, {steps[i + 1] * axis.dilation, filter.tap_steps[i]});
    c.depth.Add(axis.output, {steps[i + 1] * axis.stride, conv.output_steps[i + 1]});
  }
  c.rows.Add(conv.group_in(), {1, filter.in_step});
  c.columns.Add(conv.group_out(), {1});
  return c;
}

class DirectGradient : public FilterGradient {
 public:
  DirectGradient(const Convolution& conv, const Contraction& contraction)
      : padded_(conv, contraction.a_type), tiled_(contraction, conv.threads) {
    scratch_bytes = padded_.copied_floats() * sizeof(float) + tiled_.scratch_bytes(),
    table_bytes = tiled_.table_bytes();
  }

  void Run(const Call& call) const override {
    Scratch<float> copy;
    tiled_.Run(call, {padded_.Read(call, copy), call.inputs[kGradient], 0, call.Out()});
  }

 private:
  PaddedImage padded_;
  TiledContraction tiled_;
};

template <class Algorithm, class Made>
void Offer(const Convolution& conv, Contraction contract(const Convolution&, const Dims& steps),
           DataType b_type, Candidates<Made>& candidates) {
  const std::vector<Contraction> variants =
      contract(conv, PaddedImage(conv, conv.image.type).steps()).Variants(conv.precision);
  for (const Contraction& variant : variants) {
    // Rounding the image once spares rounding each window.
    const bool rounds_once =
        conv.window.taps() > 1 && variant.Reading(DataType::kBfloat16, b_type).a_in_words();
    const DataType a_type =
        variant.Reading(rounds_once ? DataType::kBfloat16 : conv.image.type, b_type).a_type;
    const PaddedImage padded(conv, a_type);
    Contraction chosen = contract(conv, padded.steps());
    chosen.arithmetic = variant.arithmetic, chosen.quantization = variant.quantization;
    chosen.a_type = a_type, chosen.b_type = b_type;
    candidates.push_back({chosen.Name("direct"),
                          chosen.Cycles() + StreamCycles(padded.copied_floats()),
                          [=] { return std::make_unique<Algorithm>(conv, chosen); },
                          {b_type == DataType::kBfloat16 ? FilterGradient::kGradient : -1}});
  }
}

}  // namespace

Contraction WindowsAsRows(const Convolution& conv, const Dims& steps) {
  const Convolution::Filter& filter = conv.filter;
  Contraction c{.b_constant = filter.constant, .cold_c = conv.cold_output};
  c.batch.Add(conv.groups, {conv.group_in(), filter.group_step, conv.group_out(), conv.group_out()});
  c.rows.Add(conv.image.batch(), {steps[0], conv.output_steps[0]});
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = conv.window[i];
    c.rows.Add(axis.output, {steps[i + 1] * axis.stride, conv.output_steps[i + 1]});
    c.depth.Add(axis.taps, {steps[i + 1] * axis.dilation, filter.tap_steps[i]});
  }
  c.depth.Add(conv.group_in(), {1, filter.in_step});
  c.columns.Add(conv.group_out(), {filter.out_step});
  return c;
}

void RunDirectly(Convolution conv, const Call& call, const simd::Epilogue& epilogue, Target out) {
  conv.filter.constant = false;
  Candidates<Core> direct;
  OfferDirect(conv, direct);
  Choose(direct)->Run(call, epilogue, out);
}

void OfferDirectGradient(const Convolution& conv, Candidates<Plan>& candidates) {
  Offer<DirectGradient>(conv, AsFilterGradient, conv.gradient_type, candidates);
}

void OfferDirect(const Convolution& conv, Candidates<Core>& candidates) {
  Offer<Direct>(conv, WindowsAsRows, DataType::kFloat32, candidates);
}

}  // namespace cpuopt
