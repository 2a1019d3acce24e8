#include "cc/operators/equation.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace cpuopt {
namespace {

// Labels outside ASCII cannot clash with the equation's own.
constexpr int kMostEllipsisAxes = 127;

void ExpandEllipsis(std::string& labels, int axes) {
  std::string expansion;
  for (int axis = axes; axis > 0; --axis) expansion += char(128 + axis);
  labels.replace(labels.find("..."), 3, expansion);
}

}  // namespace

Equation::Equation(const std::string& text, DimSpan left, DimSpan right) {
  const std::vector<std::string> sides = absl::StrSplit(text, "->");
  const std::vector<std::string> operands = absl::StrSplit(sides[0], ',');
  Require(sides.size() == 2 && operands.size() == 2, "Expected an equation like 'ab,bc->ac', not '", text,
          "'");
  labels_[kLeft] = operands[0], labels_[kRight] = operands[1], labels_[kOutput] = sides[1];
  shapes_[kLeft].assign(left.begin(), left.end()), shapes_[kRight].assign(right.begin(), right.end());

  int ellipsis_axes = 0;
  for (Term term : {kLeft, kRight}) {
    std::string& labels = labels_[term];
    const Dims& shape = shapes_[term];
    if (const int axes = int(shape.size()) - (int(labels.size()) - 3);
        labels.find("...") != std::string::npos && axes >= 0 && axes <= kMostEllipsisAxes) {
      ExpandEllipsis(labels, axes);
      ellipsis_axes = std::max(ellipsis_axes, axes);
    }
    Require(labels.size() == shape.size(), "Shape ", ToString(shape), " does not have the rank of '",
            operands[term], "'");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = sizes_.emplace(labels[axis], shape[axis]).first->second;
      const bool broadcasts = !absl::ascii_isalpha(labels[axis]);
      if (broadcasts && size == 1) size = shape[axis];
      Require(size == shape[axis] || (broadcasts && shape[axis] == 1),
              "Matrix size-incompatible: In[0]: ", ToString(left), ", In[1]: ", ToString(right), " in '",
              text, "'");
    }
  }
  if (labels_[kOutput].find("...") != std::string::npos) ExpandEllipsis(labels_[kOutput], ellipsis_axes);

  for (const std::string& labels : labels_) {
    for (char label : labels) {
      const bool valid = absl::ascii_isalnum(label) || !absl::ascii_isascii(label);
      const int terms = Has(kLeft, label) + Has(kRight, label) + Has(kOutput, label);
      const bool sums_a_broadcast = !absl::ascii_isalpha(label) && !Has(kOutput, label);
      Require(
          valid && terms >= 2 && !sums_a_broadcast && std::count(labels.begin(), labels.end(), label) == 1,
          "'", text, "' is not a contraction");
    }
  }
  for (char label : labels_[kOutput]) shapes_[kOutput].push_back(Size(label));
}

int64_t Equation::Stride(Term term, char label) const {
  const size_t axis = labels_[term].find(label);
  if (axis == std::string::npos || shapes_[term][axis] == 1) return 0;
  return Product(absl::MakeSpan(shapes_[term]).subspan(axis + 1));
}

}  // namespace cpuopt
