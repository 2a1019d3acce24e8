#include "cc/operators/registry.h"

#include <cmath>

#include "cc/operators/cost.h"
#include "cc/operators/fusion.h"
#include "cc/simd/narrow.h"
#include "cc/simd/normalize.h"

namespace cpuopt {
namespace {

class LayerNorm : public Core {
 public:
  LayerNorm(const Problem& problem, int summands, int64_t length)
      : has_addend_(summands == 2),
        type_(problem.inputs[0].type),
        size_(problem.inputs[0].size()),
        length_(length),
        epsilon_(problem.attributes.Float("variance_epsilon")),
        center_(problem.attributes.Int("center")) {
    reusable_inputs = {0, summands - 1}, finishes_narrow = true;
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    const int64_t block = std::clamp<int64_t>(4096 / length_, 1, 64);
    const bool widens = type_ != DataType::kFloat32, narrow = epilogue.IsNarrow(out);
    const Scratch<float> scratch(widens || narrow ? 2 * block * length_ : 0, call.threads.count());
    call.threads.ForRanges(size_ / length_, 10 * Vectors(length_) + 100, [&](Range rows, int worker) {
      for (int64_t row = rows.begin; row < rows.end; row += block) {
        const int64_t start = row * length_, count = std::min(block, rows.end - row);
        auto summand = [&](int index) -> const float* {
          if (!widens) return call.In(index) + start;
          float* wide = scratch.get(worker) + index * block * length_;
          return simd::Convert(Source(call.inputs[index], type_) + start, wide, count * length_), wide;
        };
        float* y = narrow ? scratch.get(worker) : out.floats() + start;
        simd::NormalizeRows(summand(0), has_addend_ ? summand(1) : nullptr, y, count, length_, epsilon_,
                            center_);
        if (narrow || !epilogue.empty())
          simd::ApplyEpilogue(epilogue.At(start, 0), y, y, out + start, count, length_);
      }
    });
  }

 private:
  bool has_addend_;
  DataType type_;
  int64_t size_, length_;
  float epsilon_;
  bool center_;
};

// Takes the moments of each block of pixels, joins them in double precision, and applies them as an epilogue.
class GroupNorm : public Core {
 public:
  explicit GroupNorm(const Problem& problem)
      : batch_(problem.inputs[0].shape[0]),
        channels_(problem.inputs[0].shape.back()),
        pixels_(Product(absl::MakeSpan(problem.inputs[0].shape).subspan(1, problem.inputs[0].rank() - 2))),
        groups_(problem.attributes.Int("groups")),
        epsilon_(problem.attributes.Float("variance_epsilon")),
        blocks_(CeilDiv(pixels_, std::clamp<int64_t>(8192 / std::max<int64_t>(channels_, 1), 64, 256))) {
    if (groups_ == -1) groups_ = std::max<int64_t>(channels_, 1);
    Require(groups_ > 0 && channels_ % groups_ == 0, "Cannot split ", channels_, " channels into ", groups_,
            " groups");
    for (int64_t block = 0; block < blocks_; ++block)
      block_pixels_.push_back(Piece(pixels_, blocks_, block).size());
    takes_partials = Partials::kMoments;
    allows_residual_in_place = finishes_narrow = true;
    reusable_inputs = {0};
    scratch_bytes = 3 * sizeof(float) * Product({batch_, blocks_ + 1, channels_});
  }

  void Run(const Call& call, const simd::Epilogue& epilogue, Target out) const override {
    const Scratch<float> own(call.partials ? 0 : batch_ * blocks_ * 3 * channels_),
        affine(batch_ * 3 * channels_);
    const Partials moments = call.partials ? *call.partials : Partials{own.get(), block_pixels_};
    auto for_blocks = [&](auto body) {
      call.threads.ForRanges(
          batch_ * blocks_, 4 * Vectors(channels_) * pixels_ / blocks_, [&](Range range, int worker) {
            for (int64_t index = range.begin; index < range.end; ++index) {
              const Range pixels = Piece(pixels_, blocks_, index % blocks_);
              body(index, (index / blocks_ * pixels_ + pixels.begin) * channels_, pixels.size(), worker);
            }
          });
    };
    if (!call.partials) {
      for_blocks([&](int64_t index, int64_t start, int64_t pixels, int) {
        simd::ColumnMoments(call.In(0) + start, pixels, channels_, own.get() + index * 3 * channels_);
      });
    }
    call.threads.ForRanges(batch_, 4 * blocks_ * channels_, [&](Range images, int) {
      for (int64_t image = images.begin; image < images.end; ++image) {
        Join(moments.data + image * moments.pixels.size() * 3 * channels_, moments.pixels, epilogue,
             affine.get() + image * 3 * channels_);
      }
    });
    const Scratch<float> spare(epilogue.IsNarrow(out) ? block_pixels_[0] * channels_ : 0,
                               call.threads.count());
    for_blocks([&](int64_t index, int64_t start, int64_t pixels, int worker) {
      simd::Epilogue e = epilogue.At(start, 0);
      e.bias = affine.get() + index / blocks_ * 3 * channels_, e.scale = e.bias + channels_,
      e.shift = e.scale + channels_;
      simd::ApplyEpilogue(e, call.In(0) + start, spare.get(worker), out + start, pixels, channels_);
    });
  }

 private:
  // Writes one image's bias, scale and shift, with those of `after` folded in.
  void Join(const float* moments, DimSpan block_pixels, const simd::Epilogue& after, float* affine) const {
    const int64_t width = channels_ / groups_;
    // Everything is measured from one value of its group.
    std::vector<double> origin(channels_), sum(channels_), squares(channels_);
    for (int64_t c = 0; c < channels_; ++c) origin[c] = moments[c / width * width];
    for (size_t block = 0; block < block_pixels.size(); ++block, moments += 3 * channels_) {
      const double count = block_pixels[block];
      for (int64_t c = 0; c < channels_; ++c) {
        const double shift = moments[c] - origin[c], distances = moments[channels_ + c];
        sum[c] += distances + count * shift;
        squares[c] += moments[2 * channels_ + c] + shift * (2 * distances + count * shift);
      }
    }
    for (int64_t first = 0; first < channels_; first += width) {
      double offset = 0, square = 0;
      for (int64_t c = first; c < first + width; ++c) offset += sum[c], square += squares[c];
      offset /= pixels_ * width, square /= pixels_ * width;
      const double mean = origin[first] + offset,
                   inverse = 1 / std::sqrt(std::max(square - offset * offset, 0.0) + epsilon_);
      for (int64_t c = first; c < first + width; ++c) {
        const double bias = after.bias ? after.bias[c] : 0, scale = after.scale ? after.scale[c] : 1;
        affine[c] = -mean;
        affine[channels_ + c] = inverse * scale;
        affine[2 * channels_ + c] =
            (bias - (mean + affine[c]) * inverse) * scale + (after.shift ? after.shift[c] : 0);
      }
    }
  }

  int64_t batch_, channels_, pixels_, groups_;
  float epsilon_;
  int64_t blocks_;
  std::vector<int64_t> block_pixels_;
};

class Softmax : public Plan {
 public:
  explicit Softmax(const Operand& input) {
    Require(input.rank() >= 1, "logits must have >= 1 dimension");
    outputs = {{input.shape}};
    reusable_inputs = {0};
  }

  void Run(const Call& call) const override {
    const int64_t length = outputs[0].shape.back();
    call.threads.ForRanges(outputs[0].size() / length, 10 * Vectors(length) + 40, [&](Range rows, int) {
      simd::Softmax(call.In(0) + rows.begin * length, call.Out() + rows.begin * length, rows.size(), length);
    });
  }
};

}  // namespace

Candidates<Plan> PlanLayerNorm(const Problem& problem) {
  const Dims& shape = problem.inputs[0].shape;
  const int64_t summands = problem.attributes.Int("summands"), axes = problem.attributes.Int("axes");
  Require(summands <= 2 && problem.inputs[summands - 1].shape == shape,
          "Expected one input, or two of the same shape");
  Require(axes >= 1 && axes <= int64_t(shape.size()), "Cannot normalize ", axes, " axes of ",
          ToString(shape));
  const int64_t length = Product(absl::MakeSpan(shape).last(axes));
  Candidates<Core> cores = Only<LayerNorm, Core>("rows", problem, summands, length);
  cores[0].narrow_inputs = {0, summands - 1};
  return Fuse(cores, Fusion(Fusion::Steps::Of(problem, summands), problem, shape, axes));
}

Candidates<Plan> PlanGroupNorm(const Problem& problem) {
  const Dims& shape = problem.inputs[0].shape;
  Require(shape.size() >= 2, "Expected [batch, ..., channels], not ", ToString(shape));
  return Fuse(Only<GroupNorm, Core>("blocks", problem),
              Fusion(Fusion::Steps::Of(problem, 1), problem, shape, 1));
}

Candidates<Plan> PlanSoftmax(const Problem& problem) { return Only<Softmax>("rows", problem.inputs[0]); }

}  // namespace cpuopt
