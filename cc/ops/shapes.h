#pragma once

#include "tensorflow/core/framework/shape_inference.h"

namespace cpuopt {

// Shape functions. They infer what is known before a call; the planners check the rest.
using ShapeFunction = absl::Status(tensorflow::shape_inference::InferenceContext*);

ShapeFunction AssembleShape, AttentionShape, ConvShape, ConvTransposeShape, CrossEntropyShape, EinsumShape,
    ElementwiseShape, FirstInputShape, MatMulShape, PoolShape, GatherShape, GivenShapes, SecondInputAsShape,
    ProjectionsShape, ReduceShape, TransposeShape, VariableShape;

// Grappler applies what a shape function requires of a size to every tensor that shares it, also where the
// node is in a branch that is not taken. This keeps it from doing so.
void ForgetRequirements(tensorflow::shape_inference::InferenceContext* c);

// `shape`, in which each unknown size is a new one unless its handle is among `kept`.
tensorflow::shape_inference::ShapeHandle WithNewUnknownSizes(tensorflow::shape_inference::InferenceContext* c,
                                                             tensorflow::shape_inference::ShapeHandle shape,
                                                             absl::Span<const size_t> kept);

template <ShapeFunction* kFunction>
absl::Status Forward(tensorflow::shape_inference::InferenceContext* c) {
  const absl::Status status = kFunction(c);
  ForgetRequirements(c);
  return status;
}

}  // namespace cpuopt
