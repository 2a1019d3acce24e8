#include "cc/operators/conv/convolution.h"

#include "cc/operators/cost.h"
#include "cc/operators/tiled_contraction.h"
#include "cc/simd/elementwise.h"
#include "cc/simd/reduce.h"

namespace cpuopt {
namespace {

// Each pixel of a padded row is multiplied with all the taps of that row at once.
Contraction AsContraction(const Convolution& conv, const PaddedImage& padded) {
  const Convolution::Filter& filter = conv.filter;
  const WindowAxis& wide = conv.window[2];
  const int64_t columns = wide.taps * conv.out_channels;
  const Dims steps = DenseStrides(
      {conv.image.batch(), conv.window[0].output, conv.window[1].output, wide.extent(), columns});
  Contraction c{.b_constant = filter.constant};
  c.rows.Add(conv.image.batch(), {padded.steps()[0], steps[0]});
  for (int i = 0; i < 2; ++i) {
    const WindowAxis& axis = conv.window[i];
    c.rows.Add(axis.output, {padded.steps()[i + 1] * axis.stride, steps[i + 1]});
    c.depth.Add(axis.taps, {padded.steps()[i + 1] * axis.dilation, filter.tap_steps[i]});
  }
  c.rows.Add(wide.extent(), {padded.steps()[3], columns});
  c.depth.Add(conv.group_in(), {1, filter.in_step});
  c.columns.Add(wide.taps, {filter.tap_steps[2]});
  c.columns.Add(conv.out_channels, {filter.out_step});
  return c;
}

// For layers with too few outputs to fill a vector: the taps along the width become columns too, and a
// second pass adds up their shifted products.
class Thin : public Core {
 public:
  explicit Thin(const Convolution& conv)
      : conv_(conv), padded_(conv, DataType::kFloat32), tiled_(AsContraction(conv, padded_), conv.threads) {
    const WindowAxis& wide = conv.window[2];
    rows_ = conv.pixels() / wide.output, row_floats_ = wide.extent() * wide.taps * conv.out_channels;
    scratch_bytes =
        (padded_.copied_floats() + Product({rows_, row_floats_})) * sizeof(float) + tiled_.scratch_bytes();
    table_bytes = tiled_.table_bytes();
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target target) const override {
    float* out = target.floats();
    Scratch<float> copy;
    const Scratch<float> products(rows_ * row_floats_);
    tiled_.Run(call, {padded_.Read(call, copy), call.inputs[conv_.filter.input], conv_.filter.start,
                      products.get()});
    const WindowAxis& wide = conv_.window[2];
    const int64_t channels = conv_.out_channels, columns = wide.taps * channels;
    // Summing whole vectors, of which only the first channels of each pixel count, beats summing pixel by
    // pixel.
    const int64_t summed = (wide.output - 1) * columns + channels;
    const Scratch<float> sums(summed, call.threads.count());
    call.threads.ForRanges(rows_, Vectors(summed) * wide.taps, [&](Range rows, int worker) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t start = row * wide.output * channels;
        simd::ReduceColumns(simd::Reduction::kSum, products.get() + row * row_floats_, wide.taps,
                            wide.dilation * columns + channels, summed, sums.get(worker));
        simd::Gather(sums.get(worker), sizeof(float), wide.output, columns, channels, 1, out + start);
        if (!epilogue.empty())
          simd::ApplyEpilogue(epilogue.At(start, 0), out + start, out + start, wide.output, channels);
      }
    });
  }

 private:
  Convolution conv_;
  PaddedImage padded_;
  TiledContraction tiled_;
  int64_t rows_, row_floats_;
};

}  // namespace

void OfferThin(const Convolution& conv, Candidates<Core>& candidates) {
  const WindowAxis& wide = conv.window[2];
  if (conv.groups > 1 || wide.taps == 1 || wide.stride > 1 || 2 * conv.out_channels > simd::FloatLanes() ||
      !conv.dense_output())
    return;
  const PaddedImage padded(conv, DataType::kFloat32);
  const double cycles = AsContraction(conv, padded).Cycles() + StreamCycles(padded.copied_floats()) +
                        conv.pixels() * (wide.taps + 20.0);
  candidates.push_back({"thin", cycles, [conv] { return std::make_unique<Thin>(conv); }});
}

}  // namespace cpuopt
