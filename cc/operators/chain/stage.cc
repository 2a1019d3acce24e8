#include "cc/operators/chain/stage.h"

#include "cc/operators/contraction.h"
#include "cc/operators/equation.h"

namespace cpuopt {

Stage::Stage(const Attributes& attributes, const Operand& input, const Problem& chain,
             const simd::Quantization* levels)
    : attributes_(attributes), inputs_{{input.shape, input.type}}, sources_(attributes.Ints("inputs")) {
  for (size_t i = 1; i < sources_.size(); ++i) {
    Require(size_t(sources_[i]) < chain.inputs.size(), "A chain has no input ", sources_[i]);
    inputs_.push_back(chain.inputs[sources_[i]]);
  }
  Require(!sources_.empty(), "A stage needs an input");
  CheckNested(attributes, Operator::kStage, inputs_);
  const std::string& op = attributes.String("op");
  const bool has_weights = op == "CpuoptFusedConv" || op == "CpuoptEinsum";
  first_aligned_ += has_weights;
  if (levels && has_weights) levels_ = *levels;
  const Candidates<Plan> candidates = CandidatesOf(attributes_, inputs_, chain.threads);
  whole_ = Choose(candidates);
  cycles_ = candidates[0].cycles;
  Require(whole_->outputs.size() == 1 &&
              (levels_ || output().type == DataType::kFloat32 || output().type == DataType::kBfloat16),
          "A stage must have one float output");
  FindSplits();
}

Candidates<Plan> Stage::CandidatesOf(const Attributes& attributes, const std::vector<Operand>& inputs,
                                     int threads) const {
  Problem problem{attributes, inputs, threads};
  if (levels_) {
    problem.output_type = DataType::kUint8;
    problem.output_step = levels_->step, problem.output_zero_point = levels_->zero_point;
  }
  return CheapestFirst(CandidatesFor(problem));
}

void Stage::FindSplits() {
  const std::string& op = attributes_.String("op");
  const Dims &in = input().shape, &out = output().shape;
  if (in.size() < 2 || out.size() < 2 || in[0] != out[0] || !input().size() || !output().size()) return;
  // Packing weights for each tile would cost more than the tiles save.
  if (first_aligned_ > 1 && !inputs_[1].constant) return;
  const WindowAxis pointwise{.input = in[1], .output = in[1]};
  if (op == "CpuoptFusedConv" || op == "CpuoptPool") {
    const bool pools = op == "CpuoptPool";
    if (!pools && (attributes_.Int("parts") > 1 || !attributes_.Ints("repeats").empty())) return;
    window_ = Window::Of(attributes_, in,
                         pools ? SpatialAttribute(attributes_, "ksize", in.size()) : inputs_[1].shape);
    splits_images_ = window_->OutputShape(in.size(), in[0], out.back()) == out;
    const WindowAxis& rows = (*window_)[5 - in.size()];
    const int64_t span = (rows.taps - 1) * rows.dilation + 1;
    const bool has_one_range = !pools && window_->taps() > 1 && attributes_.String("precision") == "int8" &&
                               attributes_.Floats("input_range").empty();
    if (splits_images_ && !has_one_range && rows.before < span && rows.after() < span) along_rows_ = rows;
  } else if (op == "CpuoptEinsum") {
    const Equation equation(attributes_.String("equation"), in, inputs_[1].shape);
    auto passes = [&](size_t axis) {
      const char label = equation.labels(Equation::kLeft)[axis];
      return label == equation.labels(Equation::kOutput)[axis] && !equation.Has(Equation::kRight, label) &&
             axis + 1 < out.size();
    };
    splits_images_ = equation.output_shape() == out && passes(0);
    if (splits_images_ && passes(1)) along_rows_ = pointwise;
  } else if ((op == "CpuoptElementwise" || op == "CpuoptEpilogue") && in == out &&
             (!attributes_.Has("reductions") || attributes_.Strings("reductions").empty())) {
    splits_images_ = true;
    if (in.size() > 2) along_rows_ = pointwise;
  }
}

int64_t Stage::weight_bytes() const {
  if (first_aligned_ == 1) return 0;
  const Precision::Kind kind = Precision::Of(attributes_).kind;
  return inputs_[1].bytes() / (kind == Precision::kInt8 ? 4 : kind == Precision::kFp32 ? 1 : 2);
}

WindowAxis Stage::Cropped(const Tile& made) const {
  WindowAxis axis = *along_rows_;
  axis.output = made.rows.size(), axis.before -= made.rows.begin * axis.stride;
  return axis;
}

Tile Stage::Needs(const Tile& made) const {
  if (made.rows.size() == output().shape[1]) return {made.images, {0, input().shape[1]}};
  const WindowAxis axis = Cropped(made);
  return {made.images,
          {std::max<int64_t>(-axis.before, 0), std::min(axis.extent() - axis.before, axis.input)}};
}

std::array<int64_t, 4> Stage::Key(const Tile& made) const {
  return {made.images.size(), made.rows.size(), Needs(made).rows.size(),
          along_rows_ ? std::max<int64_t>(Cropped(made).before, 0) : 0};
}

Candidates<Plan> Stage::PlanTile(const Tile& made) const {
  std::vector<Operand> inputs = inputs_;
  inputs[0].shape = TileShape(input().shape, input().rank(), Needs(made));
  for (size_t i = first_aligned_; i < inputs.size(); ++i)
    inputs[i].shape = TileShape(inputs[i].shape, output().rank(), made);
  Attributes attributes = attributes_;
  if (window_ && along_rows_) {
    attributes["padding"].strings = {"EXPLICIT"};
    Dims& pads = attributes["explicit_paddings"].ints = {0, 0};
    for (size_t first = 5 - input().rank(), i = first; i < 3; ++i) {
      const WindowAxis axis = i == first ? Cropped(made) : (*window_)[i];
      pads.insert(pads.end(), {std::max<int64_t>(axis.before, 0), std::max<int64_t>(axis.after(), 0)});
    }
    pads.insert(pads.end(), {0, 0});
  }
  // Candidates may refer to their problem's attributes.
  const auto kept = std::make_shared<Attributes>(std::move(attributes));
  Candidates<Plan> candidates = CandidatesOf(*kept, inputs, 1);
  for (auto& candidate : candidates)
    candidate.make = [kept, make = std::move(candidate.make)] { return make(); };
  return candidates;
}

void Stage::Run(const Plan& plan, const Call& chain, const Tile* made, const void* in, void* out) const {
  absl::InlinedVector<const void*, 12> inputs = {in};
  for (size_t i = 1; i < inputs_.size(); ++i) {
    const int64_t offset = made && i >= first_aligned_ ? TileOffset(inputs_[i], output().rank(), *made) : 0;
    inputs.push_back(static_cast<const char*>(chain.inputs[sources_[i]]) + offset);
  }
  plan.RunNested(chain.Nested(inputs, {out}, chain.partials));
}

Dims TileShape(Dims shape, size_t rank, const Tile& tile) {
  for (size_t axis = rank - shape.size(); axis < 2; ++axis) {
    int64_t& size = shape[axis + shape.size() - rank];
    if (size > 1) size = (axis ? tile.rows : tile.images).size();
  }
  return shape;
}

int64_t TileOffset(const Operand& tensor, size_t rank, const Tile& tile) {
  const DimSpan shape = tensor.shape;
  int64_t offset = 0;
  for (size_t axis = rank - shape.size(); axis < 2; ++axis) {
    const DimSpan rest = shape.subspan(axis + shape.size() - rank);
    if (rest[0] > 1) offset += (axis ? tile.rows : tile.images).begin * Product(rest.subspan(1));
  }
  return offset * InfoOf(tensor.type).bytes;
}

}  // namespace cpuopt
