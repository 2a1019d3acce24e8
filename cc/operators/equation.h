#pragma once

#include <map>
#include <string>

#include "cc/operators/problem.h"

namespace cpuopt {

// A two-operand einsum equation bound to shapes.
//
// A letter must have the same size wherever it stands. A digit, and each axis of an ellipsis, broadcasts.
// Only contractions are accepted: no label twice in one term, and none that only one term has.
class Equation {
 public:
  enum Term { kLeft, kRight, kOutput };

  Equation(const std::string& text, DimSpan left, DimSpan right);

  const std::string& labels(Term term) const { return labels_[term]; }
  bool Has(Term term, char label) const { return labels_[term].find(label) != std::string::npos; }
  int64_t Size(char label) const { return sizes_.at(label); }
  // Zero where the term lacks the label or broadcasts it.
  int64_t Stride(Term term, char label) const;
  const Dims& output_shape() const { return shapes_[kOutput]; }

 private:
  std::string labels_[3];
  Dims shapes_[3];
  std::map<char, int64_t> sizes_;
};

}  // namespace cpuopt
