// The ops' names and attributes are a stored format: see docs/ops.md before changing one.

#include "cc/ops/shapes.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"

namespace cpuopt {

// `constant_inputs` lists the inputs whose buffers no one writes to while we refer to them. A node without a
// `format_version` has the first, for good: whoever makes a node gives it kFormatVersion.
#define CPUOPT_OP(name)                        \
  REGISTER_OP(name)                            \
      .Attr("algorithm: string = ''")          \
      .Attr("constant_inputs: list(int) = []") \
      .Attr("format_version: int = 1")

// Of an activation. The op computes in float32 either way.
#define FLOATS "{float, bfloat16}"
#define WITH_TYPE(name) Attr(name ": " FLOATS " = DT_FLOAT")

// The last inputs, and the attributes, of an op that ends in an epilogue.
#define WITH_STEPS(types)                   \
  Input("args: Targs")                      \
      .Attr("Targs: list(" types ") >= 0")  \
      .Attr("fused_ops: list(string) = []") \
      .Attr("epsilon: float = 0.0001")      \
      .Attr("leakyrelu_alpha: float = 0.2")
#define WITH_OUTPUT() Output("output: Tout").WITH_TYPE("T").WITH_TYPE("Tout")
#define WITH_EPILOGUE() WITH_STEPS(FLOATS).WITH_OUTPUT()

// The epilogue starts from the sums of (input - input_zero_point) * weight.
#define WITH_QUANTIZED_EPILOGUE()                \
  Input("input_zero_point: int32")               \
      .WITH_STEPS("{float}")                     \
      .Output("output: Tout")                    \
      .Attr("Tin: {int8, uint8}")                \
      .Attr("Tout: {float, int8, uint8, int32}") \
      .Attr("output_scale: float = 1")           \
      .Attr("output_zero_point: int = 0")

#define WITH_WINDOW()                                 \
  Attr("strides: list(int)")                          \
      .Attr("padding: {'SAME', 'VALID', 'EXPLICIT'}") \
      .Attr("explicit_paddings: list(int) = []")      \
      .Attr("dilations: list(int) = []")

// Of the multiplications; see cc/operators/contraction.h.
#define WITH_PRECISION() \
  Attr("precision: {'fp32', 'allow_bf16', 'bf16', 'int8'} = 'fp32'").Attr("input_range: list(float) = []")

#define ELEMENT_TYPES "{float, double, int32, int64, bool, int8, uint8}"
#define ALL_TYPES "{float, double, int32, int64, bool, int8, uint8, bfloat16}"

#define WITH_IMAGE(type) \
  Input("images: parts * " type).Attr("parts: int >= 1").Attr("repeats: list(int) = []")

// clang-format off
CPUOPT_OP("CpuoptFusedMatMul")
    .Input("a: T").Input("b: Tb").WITH_EPILOGUE().WITH_TYPE("Tb")
    .Attr("transpose_a: bool = false").Attr("transpose_b: bool = false")
    .WITH_PRECISION().SetShapeFn(Forward<MatMulShape>);

CPUOPT_OP("CpuoptEinsum")
    .Input("a: T").Input("b: Tb").WITH_EPILOGUE().WITH_TYPE("Tb")
    .Attr("equation: string")
    .WITH_PRECISION().SetShapeFn(Forward<EinsumShape>);

CPUOPT_OP("CpuoptProjections")
    .Input("x: T").Input("weights: count * float").Input("args: Targs")
    .Output("outputs: count * Tout").WITH_TYPE("T").WITH_TYPE("Tout")
    .Attr("count: int >= 1").Attr("Targs: list({float}) >= 0")
    .Attr("equations: list(string)").Attr("epilogues: list(string)")
    .WITH_PRECISION().SetShapeFn(Forward<ProjectionsShape>);

CPUOPT_OP("CpuoptAttention")
    .Input("query: T").Input("key: T").Input("value: T").Input("args: Targs").WITH_OUTPUT()
    .Attr("Targs: list(" ELEMENT_TYPES ") >= 0")
    .Attr("scores_equation: string").Attr("program: list(string) = []").Attr("output_equation: string")
    .SetShapeFn(Forward<AttentionShape>);

CPUOPT_OP("CpuoptFusedConv")
    .WITH_IMAGE("T").Input("filter: float").WITH_EPILOGUE()
    .WITH_WINDOW().Attr("depthwise: bool = false")
    .WITH_PRECISION().SetShapeFn(Forward<ConvShape>);

CPUOPT_OP("CpuoptFusedConvTranspose")
    .Input("image: T").Input("filter: float").Input("output_shape: Tshape").WITH_EPILOGUE()
    .WITH_WINDOW().Attr("depthwise: bool = false").Attr("Tshape: {int32, int64} = DT_INT32")
    .WITH_PRECISION().SetShapeFn(Forward<ConvTransposeShape>);

CPUOPT_OP("CpuoptConvFilterGrad")
    .Input("image: T").Input("filter_shape: Tshape").Input("gradient: Tb").Output("output: float")
    .WITH_TYPE("T").WITH_TYPE("Tb")
    .WITH_WINDOW().Attr("depthwise: bool = false").Attr("Tshape: {int32, int64} = DT_INT32")
    .WITH_PRECISION().SetShapeFn(Forward<SecondInputAsShape>);

CPUOPT_OP("CpuoptQuantizedMatMul")
    .Input("a: Tin").Input("b: int8").WITH_QUANTIZED_EPILOGUE()
    .Attr("transpose_b: bool = false")
    .SetShapeFn(Forward<MatMulShape>);

CPUOPT_OP("CpuoptQuantizedConv")
    .Input("image: Tin").Input("filter: int8").WITH_QUANTIZED_EPILOGUE()
    .WITH_WINDOW().Attr("depthwise: bool = false")
    .SetShapeFn(Forward<ConvShape>);

CPUOPT_OP("CpuoptChain")
    .Input("inputs: Tin").Output("outputs: Tout")
    .Attr("Tin: list(" FLOATS ")").Attr("Tout: list(" FLOATS ")").Attr("shapes: list(shape)")
    .Attr("steps: list(string)")
    .SetShapeFn(Forward<GivenShapes>);

CPUOPT_OP("CpuoptRegion")
    .Input("inputs: Tin").Output("outputs: Tout")
    .Attr("Tin: list(" ALL_TYPES ")").Attr("Tout: list(" ALL_TYPES ")").Attr("shapes: list(shape)")
    .Attr("steps: list(string)").Attr("results: list(int)").Attr("shape_inputs: list(int) = []")
    .SetShapeFn(Forward<GivenShapes>);

CPUOPT_OP("CpuoptRandomUniform")
    .Input("shape: Tshape").Output("output: float")
    .Attr("Tshape: {int32, int64}").Attr("seed: int = 0").Attr("seed2: int = 0")
    .SetIsStateful().SetShapeFn(tensorflow::shape_inference::RandomShape);

CPUOPT_OP("CpuoptStatelessUniform")
    .Input("shape: Tshape").Input("key: uint64").Input("counter: uint64").Output("output: float")
    .Attr("Tshape: {int32, int64}")
    .SetShapeFn(tensorflow::shape_inference::RandomShape);

CPUOPT_OP("CpuoptGather")
    .Input("table: float").Input("indices: Tindices").Output("output: float")
    .Attr("Tindices: {int32, int64}")
    .SetShapeFn(Forward<GatherShape>);

CPUOPT_OP("CpuoptAssemble")
    .WITH_IMAGE("float").Output("output: float")
    .SetShapeFn(Forward<AssembleShape>);

CPUOPT_OP("CpuoptPool")
    .Input("image: T").WITH_OUTPUT()
    .Attr("reduction: {'Max', 'Mean'}").Attr("ksize: list(int)").WITH_WINDOW()
    .Attr("pads_with_zeros: bool = false")
    .SetShapeFn(Forward<PoolShape>);

CPUOPT_OP("CpuoptPoolGrad")
    .Input("gradient: float").Input("image_shape: Tshape").Input("image: images * float")
    .Output("output: float")
    .Attr("reduction: {'Max', 'Mean'}").Attr("ksize: list(int)").WITH_WINDOW()
    .Attr("after_relu: bool = false").Attr("images: int >= 0").Attr("Tshape: {int32, int64} = DT_INT32")
    .SetShapeFn(Forward<SecondInputAsShape>);

CPUOPT_OP("CpuoptEpilogue")
    .Input("x: T").WITH_EPILOGUE()
    .SetShapeFn(Forward<FirstInputShape>);

CPUOPT_OP("CpuoptLayerNorm")
    .Input("x: summands * T").WITH_EPILOGUE()
    .Attr("summands: int >= 1").Attr("axes: int = 1").Attr("variance_epsilon: float")
    .Attr("center: bool = true")
    .SetShapeFn(Forward<FirstInputShape>);

CPUOPT_OP("CpuoptGroupNorm")
    .Input("x: T").WITH_EPILOGUE()
    .Attr("groups: int").Attr("variance_epsilon: float")
    .SetShapeFn(Forward<FirstInputShape>);

CPUOPT_OP("CpuoptSoftmax")
    .Input("logits: float").Output("output: float")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

CPUOPT_OP("CpuoptCrossEntropy")
    .Input("logits: float").Input("labels: Tlabels").Output("loss: float").Output("gradient: float")
    .Attr("Tlabels: {float, int32, int64}")
    .SetShapeFn(Forward<CrossEntropyShape>);

CPUOPT_OP("CpuoptReduce")
    .Input("x: float").Output("output: float")
    .Attr("reduction: {'Sum', 'Mean', 'Max', 'Min'}").Attr("axes: list(int)").Attr("keep_dims: bool = false")
    .SetShapeFn(Forward<ReduceShape>);

CPUOPT_OP("CpuoptTranspose")
    .Input("x: float").Output("output: float")
    .Attr("perm: list(int)")
    .SetShapeFn(Forward<TransposeShape>);

CPUOPT_OP("CpuoptElementwise")
    .Input("inputs: Tin").Output("outputs: Tout")
    .Attr("Tin: list(" ALL_TYPES ")").Attr("Tout: list(" ALL_TYPES ")")
    .Attr("program: list(string)").Attr("results: list(int)").Attr("reductions: list(string) = []")
    .SetShapeFn(Forward<ElementwiseShape>);

CPUOPT_OP("CpuoptUpdate")
    .Input("variables: count * resource").Input("inputs: Tin")
    .Attr("count: int >= 1").Attr("Tin: list(" ELEMENT_TYPES ") >= 0")
    .Attr("program: list(string)").Attr("results: list(int)").Attr("assigned: list(int)")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

REGISTER_OP("CpuoptReadWeight")
    .Input("resource: resource").Output("value: float")
    .SetShapeFn(Forward<VariableShape>);
// The same for 8-bit weights. It is never stored.
REGISTER_OP("_CpuoptReadBytes")
    .Input("resource: resource").Output("value: dtype").Attr("dtype: {int8, qint8}")
    .SetShapeFn(Forward<VariableShape>);
// clang-format on

}  // namespace cpuopt
