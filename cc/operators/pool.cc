#include "cc/operators/registry.h"

#include "cc/operators/conv/image.h"
#include "cc/operators/conv/sweep.h"

namespace cpuopt {
namespace {

struct Pooling {
  // The sweep counts words, of `per_word` elements.
  Pooling(const Attributes& attributes, const Image& image, int per_word = 1)
      : maximum(attributes.String("reduction") == "Max"),
        window(
            Window::Of(attributes, image.shape, SpatialAttribute(attributes, "ksize", image.shape.size()))),
        sweep(window, image.batch(), image.channels() / per_word),
        output_shape(window.OutputShape(image.shape.size(), image.batch(), image.channels())) {}

  bool maximum;
  Window window;
  Sweep sweep;
  Dims output_shape;
};

class Pool : public Plan {
 public:
  Pool(const Problem& problem, DataType type)
      : type_(type),
        per_word_(sizeof(float) / InfoOf(type).bytes),
        pooling_(problem.attributes, Image(problem.inputs[0].shape), per_word_) {
    outputs = {{pooling_.output_shape, problem.output_type}};
    const bool fits = Product(pooling_.output_shape) || !problem.inputs[0].size();
    Require(fits || !pooling_.maximum || !problem.attributes.Int(kStockUsesOneDnn),
            "The window is wider than an input of shape ", ToString(problem.inputs[0].shape));
    // Stored models pick pixels with a maximum of one tap and no `dilations`, which must let a NaN through.
    if (pooling_.window.taps() == 1 && problem.attributes.Ints("dilations").empty()) pooling_.maximum = false;
    if (problem.attributes.Int("pads_with_zeros")) zeros_.resize(pooling_.output_shape.back());
    scratch_bytes = pooling_.sweep.table_size() * sizeof(float*) * problem.threads;
  }

  void Run(const Call& call) const override {
    const Sweep& sweep = pooling_.sweep;
    const Scratch<const float*> table(sweep.table_size(), call.threads.count());
    call.threads.ForRanges(sweep.units(), sweep.unit_cycles(), [&](Range units, int worker) {
      for (int64_t unit = units.begin; unit < units.end; ++unit) {
        auto stretch =
            sweep.At(unit, call.In(0), zeros_.empty() ? nullptr : zeros_.data(), table.get(worker));
        stretch.row.channels *= per_word_;
        simd::Pool(stretch.row, pooling_.maximum, type_,
                   Target(call.outputs[0], outputs[0].type) + sweep.OutputOffset(stretch) * per_word_);
      }
    });
  }

 private:
  DataType type_;
  int per_word_;
  Pooling pooling_;
  std::vector<float> zeros_;
};

// The inputs are the output's gradient, the input's shape and, for a maximum, the input.
class PoolGradient : public Plan {
 public:
  explicit PoolGradient(const Problem& problem)
      : pooling_(problem.attributes, Image(problem.inputs[1].shape)),
        after_relu_(problem.attributes.Int("after_relu")) {
    const std::vector<Operand>& inputs = problem.inputs;
    outputs = {{inputs[1].shape}};
    Require(inputs[0].shape == pooling_.output_shape, "Expected a gradient of shape ",
            ToString(pooling_.output_shape), ", not ", ToString(inputs[0].shape));
    Require(!pooling_.maximum || (inputs.size() == 3 && inputs[2].shape == inputs[1].shape),
            "The gradient of a maximum needs the pooled input, of shape ", ToString(inputs[1].shape));
    scratch_bytes = pooling_.sweep.table_size() * sizeof(float*) * problem.threads;
  }

  // Windows may overlap, so one thread takes a whole image.
  void Run(const Call& call) const override {
    const Sweep& sweep = pooling_.sweep;
    const int64_t batch = outputs[0].shape[0], image_size = outputs[0].size() / batch,
                  units = sweep.units_per_image();
    const Scratch<const float*> table(sweep.table_size(), call.threads.count());
    call.threads.ForRanges(batch, 2 * units * sweep.unit_cycles(), [&](Range images, int worker) {
      for (int64_t image = images.begin; image < images.end; ++image) {
        float *zeroed = call.Out() + image * image_size, *const end = zeroed + image_size;
        auto zero_up_to = [&](const float* limit) {
          if (limit > zeroed) zeroed = std::fill_n(zeroed, limit - zeroed, 0.0f);
        };
        for (int64_t unit = image * units; unit < (image + 1) * units; ++unit) {
          const auto stretch = sweep.At(unit, call.Out(), nullptr, table.get(worker));
          // Just ahead of the windows, so that the zeros are still in the cache.
          const float* const* pixels = stretch.row.pixels;
          const float* last = *std::max_element(pixels, pixels + stretch.row.tap_rows * stretch.row.pitch);
          if (last) zero_up_to(last + stretch.row.channels);
          const float* gradient = call.In(0) + sweep.OutputOffset(stretch);
          if (pooling_.maximum) {
            simd::MaxPoolGradient(stretch.row, call.In(2) - call.Out(), after_relu_, outputs[0].rank() == 5,
                                  gradient);
          } else {
            simd::AveragePoolGradient(stretch.row, gradient);
          }
        }
        zero_up_to(end);
      }
    });
  }

 private:
  Pooling pooling_;
  bool after_relu_;
};

}  // namespace

Candidates<Plan> PlanPool(const Problem& problem) {
  const Operand& input = problem.inputs[0];
  const bool in_words = Image(input.shape).channels() % 2 == 0;
  Candidates<Plan> candidates = Only<Pool>("sweep", problem, in_words ? input.type : DataType::kFloat32);
  candidates[0].narrow_inputs = {in_words ? 0 : -1}, candidates[0].narrow_output = true;
  return candidates;
}

Candidates<Plan> PlanPoolGradient(const Problem& problem) { return Only<PoolGradient>("sweep", problem); }

}  // namespace cpuopt
