// An output that shares a handle with an input, be it of an unknown size or rank, is taken to be equal to it.

#include "cc/ops/shapes.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tensorflow/core/framework/common_shape_fns.h"

namespace cpuopt {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;
using Ints = std::vector<int64_t>;
using Strings = std::vector<std::string>;

// TensorFlow has checked each attribute against the op's definition before it infers shapes.
template <class T>
T Attr(InferenceContext* c, const char* name) {
  T value{};
  c->GetAttr(name, &value).IgnoreError();
  return value;
}

absl::Status BroadcastWith(InferenceContext* c, ShapeHandle other, ShapeHandle* shape) {
  return BroadcastBinaryOpOutputShapeFnHelper(c, *shape, other, true, shape);
}

// Sets `output` to `shape` after the epilogue's `steps`, whose operands start at input `*arg`.
absl::Status Finish(InferenceContext* c, ShapeHandle shape, const Strings& steps, int* arg, int output) {
  for (const std::string& step : steps) {
    const bool broadcasts = step == "Add" || step == "Mul" || step == "ReluGrad";
    const int operands = step == "FusedBatchNorm" ? 4 : step == "BiasAdd" || broadcasts;
    if (*arg + operands > c->num_inputs())
      return absl::InvalidArgumentError("fused_ops takes more arguments than were given");
    for (int i = 0; i < operands; ++i) {
      ShapeHandle operand = c->input((*arg)++);
      if (broadcasts) {
        TF_RETURN_IF_ERROR(BroadcastWith(c, operand, &shape));
        continue;
      }
      DimensionHandle channels;
      TF_RETURN_IF_ERROR(c->WithRank(operand, 1, &operand));
      TF_RETURN_IF_ERROR(c->WithRankAtLeast(shape, 1, &shape));
      TF_RETURN_IF_ERROR(c->Merge(c->Dim(shape, -1), c->Dim(operand, 0), &channels));
      TF_RETURN_IF_ERROR(c->ReplaceDim(shape, -1, channels, &shape));
    }
  }
  c->set_output(output, shape);
  return absl::OkStatus();
}

absl::Status Finish(InferenceContext* c, ShapeHandle shape) {
  int arg = c->num_inputs() - Attr<std::vector<tensorflow::DataType>>(c, "Targs").size();
  return Finish(c, shape, Attr<Strings>(c, "fused_ops"), &arg, 0);
}

// See cc/operators/equation.h. An ellipsis must lead its term to be followed here.
absl::Status Contract(InferenceContext* c, const std::string& equation, ShapeHandle left, ShapeHandle right,
                      ShapeHandle* result) {
  const Strings terms = absl::StrSplit(equation, absl::ByAnyChar(",->"));
  if (terms.size() != 4) return absl::InvalidArgumentError("Bad equation " + equation);
  *result = c->UnknownShape();
  ShapeHandle batch = c->Scalar();
  std::map<char, ShapeHandle> sizes;
  for (auto [labels, shape] : {std::pair<std::string_view, ShapeHandle>(terms[0], left), {terms[1], right}}) {
    const bool leads = absl::ConsumePrefix(&labels, "...");
    if (absl::StrContains(labels, '.')) return absl::OkStatus();
    const int64_t count = labels.size();
    TF_RETURN_IF_ERROR(leads ? c->WithRankAtLeast(shape, count, &shape) : c->WithRank(shape, count, &shape));
    if (leads) {
      ShapeHandle leading = shape;
      if (count) TF_RETURN_IF_ERROR(c->Subshape(shape, 0, -count, &leading));
      TF_RETURN_IF_ERROR(BroadcastWith(c, leading, &batch));
    }
    for (int64_t i = 0; i < count; ++i) {
      const ShapeHandle size = c->Vector(c->Dim(shape, i - count));
      ShapeHandle& known = sizes.emplace(labels[i], size).first->second;
      TF_RETURN_IF_ERROR(absl::ascii_isdigit(labels[i]) ? BroadcastWith(c, size, &known)
                                                        : c->Merge(known, size, &known));
    }
  }
  std::string_view labels = terms[3];
  ShapeHandle shape = absl::ConsumePrefix(&labels, "...") ? batch : c->Scalar();
  for (char label : labels) {
    if (!sizes.count(label)) return absl::OkStatus();
    TF_RETURN_IF_ERROR(c->Concatenate(shape, sizes[label], &shape));
  }
  *result = shape;
  return absl::OkStatus();
}

absl::Status AssembledImage(InferenceContext* c, ShapeHandle* image) {
  const Ints repeats = Attr<Ints>(c, "repeats");
  *image = c->UnknownShape();
  if (!c->RankKnown(c->input(0))) return absl::OkStatus();
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 3, image));
  if (!repeats.empty()) TF_RETURN_IF_ERROR(c->WithRank(*image, repeats.size(), image));
  std::vector<DimensionHandle> dims;
  for (int axis = 0; axis < c->Rank(*image); ++axis) {
    const int64_t factor = repeats.empty() ? 1 : std::max<int64_t>(repeats[axis], 1);
    TF_RETURN_IF_ERROR(c->Multiply(c->Dim(*image, axis), factor, &dims.emplace_back()));
  }
  for (int part = 1; part < Attr<int>(c, "parts"); ++part) {
    ShapeHandle other;
    TF_RETURN_IF_ERROR(c->WithRank(c->input(part), dims.size(), &other));
    TF_RETURN_IF_ERROR(c->Add(dims.back(), c->Dim(other, -1), &dims.back()));
  }
  *image = c->MakeShape(dims);
  return absl::OkStatus();
}

// Slides a window, whose sizes lead `taps`, over `image`.
absl::Status Slide(InferenceContext* c, ShapeHandle taps, ShapeHandle* image) {
  const Ints strides = Attr<Ints>(c, "strides"), dilations = Attr<Ints>(c, "dilations"),
             pads = Attr<Ints>(c, "explicit_paddings");
  const size_t rank = strides.size();
  const auto padding = Attr<tensorflow::Padding>(c, "padding");
  if (rank < 3 || (!dilations.empty() && dilations.size() != rank) ||
      pads.size() != (padding == tensorflow::EXPLICIT ? 2 * rank : 0)) {
    return absl::InvalidArgumentError("strides, dilations and explicit_paddings must match the input's rank");
  }
  TF_RETURN_IF_ERROR(c->WithRank(*image, rank, image));
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(taps, rank - 2, &taps));
  for (size_t axis = 1; axis + 1 < rank; ++axis) {
    const int64_t before = pads.empty() ? 0 : pads[2 * axis], after = pads.empty() ? 0 : pads[2 * axis + 1];
    if (before < 0 || after < 0) return absl::InvalidArgumentError("explicit_paddings must not be negative");
    DimensionHandle size;
    TF_RETURN_IF_ERROR(GetWindowedOutputSizeFromDimsV2(c, c->Dim(*image, axis), c->Dim(taps, axis - 1),
                                                       dilations.empty() ? 1 : dilations[axis], strides[axis],
                                                       padding, before, after, &size));
    TF_RETURN_IF_ERROR(c->ReplaceDim(*image, axis, size, image));
  }
  return absl::OkStatus();
}

// The shape of each value of a program; see cc/operators/program.h.
absl::Status Evaluate(InferenceContext* c, std::vector<ShapeHandle>* values) {
  for (const std::string& line : Attr<Strings>(c, "program")) {
    const Strings words = absl::StrSplit(line, ' ');
    ShapeHandle shape = c->Scalar();
    for (size_t i = 1, operand; i < words.size(); ++i) {
      if (!absl::SimpleAtoi(words[i], &operand) || operand >= values->size())
        return absl::InvalidArgumentError("Bad operand in '" + line + "'");
      if (i == 1) shape = (*values)[operand];
      TF_RETURN_IF_ERROR(BroadcastWith(c, (*values)[operand], &shape));
    }
    values->push_back(shape);
  }
  return absl::OkStatus();
}

ShapeHandle Reduced(InferenceContext* c, ShapeHandle shape, const Ints& axes, bool keep_dims) {
  if (!c->RankKnown(shape)) return axes.empty() ? shape : c->UnknownShape();
  std::vector<DimensionHandle> dims;
  for (int axis = 0, rank = c->Rank(shape); axis < rank; ++axis) {
    const bool reduced = absl::c_linear_search(axes, axis) || absl::c_linear_search(axes, axis - rank);
    if (!reduced || keep_dims) dims.push_back(reduced ? c->MakeDim(1) : c->Dim(shape, axis));
  }
  return c->MakeShape(dims);
}

}  // namespace

void ForgetRequirements(InferenceContext* c) {
  auto clear = [](const auto& merges) { const_cast<std::decay_t<decltype(merges)>&>(merges).clear(); };
  clear(c->MergedShapes());
  clear(c->MergedDims());
}

ShapeHandle WithNewUnknownSizes(InferenceContext* c, ShapeHandle shape, absl::Span<const size_t> kept) {
  if (!c->RankKnown(shape)) return c->UnknownShape();
  std::vector<DimensionHandle> dims;
  for (int axis = 0; axis < c->Rank(shape); ++axis) {
    const DimensionHandle dim = c->Dim(shape, axis);
    dims.push_back(absl::c_linear_search(kept, dim.Handle()) ? dim : c->MakeDim(c->Value(dim)));
  }
  return c->MakeShape(dims);
}

absl::Status FirstInputShape(InferenceContext* c) { return Finish(c, c->input(0)); }

absl::Status EinsumShape(InferenceContext* c) {
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(Contract(c, Attr<std::string>(c, "equation"), c->input(0), c->input(1), &shape));
  return Finish(c, shape);
}

absl::Status MatMulShape(InferenceContext* c) {
  const std::string b = Attr<bool>(c, "transpose_b") ? ",nk" : ",kn";
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(Contract(c,
                              Attr<bool>(c, "transpose_a") ? "...km" + b + "->...mn" : "...k" + b + "->...n",
                              c->input(0), c->input(1), &shape));
  return Finish(c, shape);
}

absl::Status ProjectionsShape(InferenceContext* c) {
  const Strings equations = Attr<Strings>(c, "equations"), epilogues = Attr<Strings>(c, "epilogues");
  const size_t count = c->num_outputs();
  if (equations.size() != count || epilogues.size() != count)
    return absl::InvalidArgumentError("Each weight needs an equation and an epilogue");
  int arg = 1 + count;
  for (size_t i = 0; i < count; ++i) {
    ShapeHandle shape;
    TF_RETURN_IF_ERROR(Contract(c, equations[i], c->input(0), c->input(1 + i), &shape));
    TF_RETURN_IF_ERROR(Finish(c, shape, absl::StrSplit(epilogues[i], ' '), &arg, i));
  }
  return absl::OkStatus();
}

absl::Status AttentionShape(InferenceContext* c) {
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(Contract(c, Attr<std::string>(c, "scores_equation"), c->input(0), c->input(1), &shape));
  for (int arg = 3; arg < c->num_inputs(); ++arg) TF_RETURN_IF_ERROR(BroadcastWith(c, c->input(arg), &shape));
  TF_RETURN_IF_ERROR(Contract(c, Attr<std::string>(c, "output_equation"), shape, c->input(2), &shape));
  c->set_output(0, shape);
  return absl::OkStatus();
}

absl::Status AssembleShape(InferenceContext* c) {
  ShapeHandle image;
  TF_RETURN_IF_ERROR(AssembledImage(c, &image));
  c->set_output(0, image);
  return absl::OkStatus();
}

absl::Status ConvShape(InferenceContext* c) {
  ShapeHandle image, filter = c->input(std::max(1, Attr<int>(c, "parts")));
  TF_RETURN_IF_ERROR(AssembledImage(c, &image));
  TF_RETURN_IF_ERROR(Slide(c, filter, &image));
  TF_RETURN_IF_ERROR(c->WithRank(filter, c->Rank(image), &filter));
  DimensionHandle channels = c->Dim(filter, -1), groups;
  if (Attr<bool>(c, "depthwise")) TF_RETURN_IF_ERROR(c->Multiply(channels, c->Dim(filter, -2), &channels));
  TF_RETURN_IF_ERROR(c->Divide(c->Dim(image, -1), c->Dim(filter, -2), /*evenly_divisible=*/true, &groups));
  TF_RETURN_IF_ERROR(c->ReplaceDim(image, -1, channels, &image));
  return Finish(c, image);
}

absl::Status ConvTransposeShape(InferenceContext* c) {
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(2, &shape));
  if (c->RankKnown(shape) && c->Rank(shape) == 2) {
    shape = c->MakeShape({c->UnknownDim(), c->Dim(shape, 0), c->Dim(shape, 1), c->UnknownDim()});
  }
  TF_RETURN_IF_ERROR(c->WithRank(shape, Attr<Ints>(c, "strides").size(), &shape));
  return Finish(c, shape);
}

absl::Status PoolShape(InferenceContext* c) {
  const Ints sizes = Attr<Ints>(c, "ksize");
  std::vector<DimensionHandle> taps;
  for (size_t axis = 1; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 1) return absl::InvalidArgumentError("ksize must be positive");
    taps.push_back(c->MakeDim(sizes[axis]));
  }
  ShapeHandle image = c->input(0);
  TF_RETURN_IF_ERROR(Slide(c, c->MakeShape(taps), &image));
  c->set_output(0, image);
  return absl::OkStatus();
}

absl::Status SecondInputAsShape(InferenceContext* c) {
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(1, &shape));
  c->set_output(0, shape);
  return absl::OkStatus();
}

absl::Status CrossEntropyShape(InferenceContext* c) {
  ShapeHandle logits = c->input(0);
  if (Attr<tensorflow::DataType>(c, "Tlabels") == tensorflow::DT_FLOAT)
    TF_RETURN_IF_ERROR(BroadcastWith(c, c->input(1), &logits));
  TF_RETURN_IF_ERROR(c->WithRank(logits, 2, &logits));
  c->set_output(0, c->Vector(c->Dim(logits, 0)));
  c->set_output(1, logits);
  return absl::OkStatus();
}

absl::Status GivenShapes(InferenceContext* c) {
  if (Attr<std::vector<tensorflow::PartialTensorShape>>(c, "shapes").size() != size_t(c->num_outputs()))
    return absl::InvalidArgumentError("shapes must have one shape for each result");
  return tensorflow::shape_inference::ExplicitShapes(c);
}

absl::Status GatherShape(InferenceContext* c) {
  ShapeHandle shape;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 1, &shape));
  TF_RETURN_IF_ERROR(c->Subshape(shape, 1, &shape));
  TF_RETURN_IF_ERROR(c->Concatenate(c->input(1), shape, &shape));
  c->set_output(0, shape);
  return absl::OkStatus();
}

absl::Status ElementwiseShape(InferenceContext* c) {
  std::vector<ShapeHandle> values;
  for (int input = 0; input < c->num_inputs(); ++input) values.push_back(c->input(input));
  TF_RETURN_IF_ERROR(Evaluate(c, &values));
  const Ints results = Attr<Ints>(c, "results");
  const Strings reductions = Attr<Strings>(c, "reductions");
  for (int output = 0; output < c->num_outputs(); ++output) {
    if (int(results.size()) != c->num_outputs() || size_t(results[output]) >= values.size()) {
      return absl::InvalidArgumentError("results must name one value of the program for each output");
    }
    const Strings words = absl::StrSplit(size_t(output) < reductions.size() ? reductions[output] : "", ' ');
    Ints axes;
    for (size_t i = 1; i < words.size(); ++i) axes.push_back(std::atoi(words[i].c_str()));
    c->set_output(output, Reduced(c, values[results[output]], axes, absl::EndsWith(words[0], ":keep")));
  }
  return absl::OkStatus();
}

absl::Status ReduceShape(InferenceContext* c) {
  const int64_t rank = c->Rank(c->input(0));
  std::set<int64_t> seen;
  for (int64_t axis : c->RankKnown(c->input(0)) ? Attr<Ints>(c, "axes") : Ints()) {
    if (axis < -rank || axis >= rank || !seen.insert((axis + rank) % rank).second)
      return absl::InvalidArgumentError(absl::StrCat("Axis ", axis, " is out of range, or is listed twice"));
  }
  c->set_output(0, Reduced(c, c->input(0), Attr<Ints>(c, "axes"), Attr<bool>(c, "keep_dims")));
  return absl::OkStatus();
}

absl::Status VariableShape(InferenceContext* c) {
  const auto* known = c->input_handle_shapes_and_types(0);
  c->set_output(0, known && !known->empty() ? known->front().shape : c->UnknownShape());
  return absl::OkStatus();
}

absl::Status TransposeShape(InferenceContext* c) {
  const Ints perm = Attr<Ints>(c, "perm");
  ShapeHandle input;
  TF_RETURN_IF_ERROR(c->WithRank(c->input(0), perm.size(), &input));
  std::vector<DimensionHandle> dims;
  for (int64_t axis : perm) {
    if (size_t(axis) >= perm.size()) return absl::InvalidArgumentError("perm is not a permutation");
    dims.push_back(c->Dim(input, axis));
  }
  c->set_output(0, c->MakeShape(dims));
  return absl::OkStatus();
}

}  // namespace cpuopt
