#include "cc/operators/conv/image.h"

#include <cstring>

#include "cc/operators/cost.h"
#include "cc/operators/registry.h"
#include "cc/simd/elementwise.h"
#include "cc/simd/narrow.h"

namespace cpuopt {
namespace {

class Assemble : public Plan {
 public:
  explicit Assemble(const Problem& problem) : image_(problem) {
    outputs = {{image_.shape}};
    for (int axis = 0; axis < 3; ++axis)
      whole_[axis].input = whole_[axis].output = image_.stored[axis] * image_.repeats[axis];
  }

  void Run(const Call& call) const override { image_.Copy(call, whole_, 1, call.Out()); }

 private:
  Image image_;
  Window whole_;
};

}  // namespace

Image::Image(DimSpan dims, DataType type) : type(type), shape(dims.begin(), dims.end()) {
  Require(dims.size() >= 3 && dims.size() <= 5, "The input must have 3 to 5 dimensions, not ",
          ToString(dims));
  part_channels = {shape.back()};
  std::copy_backward(shape.begin() + 1, shape.end() - 1, stored.end());
}

Image::Image(const Problem& problem) : Image(problem.inputs[0].shape, problem.inputs[0].type) {
  for (int64_t part = 1; part < problem.attributes.Int("parts"); ++part) {
    const Dims& other = problem.inputs[part].shape;
    Require(other.size() == shape.size() && std::equal(shape.begin(), shape.end() - 1, other.begin()),
            "Cannot concatenate the channels of ", ToString(problem.inputs[0].shape), " and ",
            ToString(other));
    part_channels.push_back(other.back());
    shape.back() += other.back();
  }
  const Dims factors = SpatialAttribute(problem.attributes, "repeats", shape.size());
  std::copy_backward(factors.begin(), factors.end(), repeats.end());
  for (size_t axis = 0; axis < factors.size(); ++axis)
    shape[axis + 1] = Product({shape[axis + 1], factors[axis]});
}

PaddedRow Image::RowOf(const Window& window, int64_t index) const {
  const WindowAxis &deep = window[0], &high = window[1], &wide = window[2];
  const int64_t plane = index / high.extent(), image = plane / deep.extent();
  const int64_t y = index % high.extent() - high.before, z = plane % deep.extent() - deep.before;
  if (y < 0 || y >= high.input || z < 0 || z >= deep.input) return {image, {0, 0}, 0};
  const int64_t first = std::clamp<int64_t>(wide.before, 0, wide.extent());
  return {image,
          {first, std::clamp(wide.before + wide.input, first, wide.extent())},
          ((image * stored[0] + z / repeats[0]) * stored[1] + y / repeats[1]) * stored[2]};
}

void Image::Copy(const Call& call, const Window& window, int64_t multiplier, Target to) const {
  const WindowAxis& wide = window[2];
  const int64_t pixel = channels() * multiplier, width = wide.extent();
  const int64_t count = batch() * window[0].extent() * window[1].extent();
  const bool whole_rows = part_channels.size() == 1 && repeats[2] == 1;
  call.threads.ForRanges(count, StreamCycles(width * pixel), [&](Range rows, int) {
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const PaddedRow row = RowOf(window, index);
      const auto [first, end] = row.inside;
      Target out = to + index * width * pixel;
      std::memset(out.data, 0, first * pixel * to.element_bytes());
      std::memset((out + end * pixel).data, 0, (width - end) * pixel * to.element_bytes());
      const int64_t start = row.stored, run = whole_rows ? end - first : 1;
      out = out + first * pixel;
      for (int64_t x = first; x < end; x += run) {
        for (size_t part = 0; part < part_channels.size(); ++part) {
          const Source from =
              Part(call, part) + (start + (x - wide.before) / repeats[2]) * part_channels[part];
          const int64_t count = run * part_channels[part];
          if (multiplier == 1) {
            simd::Convert(from, out, count);
          } else {
            simd::Gather(from.data, sizeof(float), count, 1, multiplier, 0, out.data);
          }
          out = out + count * multiplier;
        }
      }
    }
  });
}

int64_t PaddedPixels(int64_t batch, const Window& window) {
  return Product({batch, window[0].extent(), window[1].extent(), window[2].extent()});
}

Window WithoutPadding(Window window) {
  for (WindowAxis& axis : window) axis.input = axis.extent(), axis.before = 0;
  return window;
}

Candidates<Plan> PlanAssemble(const Problem& problem) { return Only<Assemble>("copy", problem); }

}  // namespace cpuopt
