#pragma once

#include <optional>

#include "cc/operators/conv/window.h"
#include "cc/operators/registry.h"
#include "cc/simd/arithmetic.h"

namespace cpuopt {

// A piece of a tensor along its first two axes: whole images, or some rows of one.
struct Tile {
  Range images, rows;
};

// One op of a chain. Its first input is the previous stage's output.
class Stage {
 public:
  // Its attribute `inputs` numbers the chain's, but for the first, which is `input`. With a `levels`, it
  // stores its output as bytes if it can.
  Stage(const Attributes& attributes, const Operand& input, const Problem& chain,
        const simd::Quantization* levels);

  // The number, in the chain, of its input `index`.
  int64_t side(int index) const { return sources_[index]; }
  int sides_reading(int64_t input) const { return std::count(sources_.begin() + 1, sources_.end(), input); }
  const Operand& input() const { return inputs_[0]; }
  const Operand& output() const { return whole_->outputs[0]; }
  const Plan& whole() const { return *whole_; }
  double cycles() const { return cycles_; }
  int64_t weight_bytes() const;

  // Whether a tile of the output can be made from a tile of the input: of whole images, and also of rows.
  bool splits_images() const { return splits_images_; }
  bool splits_rows() const { return along_rows_.has_value(); }
  Tile Needs(const Tile& made) const;

  // Planned for one thread. `Key` is equal for tiles that one plan serves.
  Candidates<Plan> PlanTile(const Tile& made) const;
  std::array<int64_t, 4> Key(const Tile& made) const;

  // Runs `plan` on the whole tensors, or on `made`, to which `in` and `out` then point.
  void Run(const Plan& plan, const Call& chain, const Tile* made, const void* in, void* out) const;

 private:
  Candidates<Plan> CandidatesOf(const Attributes& attributes, const std::vector<Operand>& inputs,
                                int threads) const;
  void FindSplits();
  // The window along the rows, for the rows of `made` alone.
  WindowAxis Cropped(const Tile& made) const;

  Attributes attributes_;
  std::vector<Operand> inputs_;
  Dims sources_;
  std::optional<simd::Quantization> levels_;
  std::shared_ptr<const Plan> whole_;
  double cycles_;
  // The inputs from here on broadcast against the output; those before are weights.
  size_t first_aligned_ = 1;
  bool splits_images_ = false;
  std::optional<Window> window_;
  std::optional<WindowAxis> along_rows_;
};

// The part of a tensor in a tile, and the bytes before it. It broadcasts against a tensor of `rank`.
Dims TileShape(Dims shape, size_t rank, const Tile& tile);
int64_t TileOffset(const Operand& tensor, size_t rank, const Tile& tile);

}  // namespace cpuopt
