#pragma once

#include "tensorflow/core/framework/shape_inference.h"

namespace cpuopt {

// Shape functions. They infer what is known before a call; the planners check the rest.
using ShapeFunction = absl::Status(tensorflow::shape_inference::InferenceContext*);

ShapeFunction AssembleShape, AttentionShape, ConvShape, ConvTransposeShape, CrossEntropyShape, EinsumShape,
    ElementwiseShape, FirstInputShape, MatMulShape, PoolShape, GatherShape, GivenShapes, SecondInputAsShape,
    ProjectionsShape, ReduceShape, TransposeShape, VariableShape;

}  // namespace cpuopt
