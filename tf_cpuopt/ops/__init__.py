"""The ops by hand. They take float32 tensors, have shape functions and gradients, and work eagerly too."""

from tf_cpuopt.ops import gradients as _gradients  # noqa: F401
from tf_cpuopt.ops.call import Algorithm, algorithms
from tf_cpuopt.ops.contractions import attention, batch_matmul, einsum, fused_matmul
from tf_cpuopt.ops.images import (
    avg_pool,
    channel_shuffle,
    fused_conv,
    fused_conv1d,
    fused_conv2d,
    fused_conv3d,
    fused_conv_transpose,
    fused_depthwise_conv2d,
    fused_separable_conv2d,
    global_avg_pool,
    global_max_pool,
    max_pool,
)
from tf_cpuopt.ops.norms import batch_norm, fused_instance_norm, group_norm, layer_norm, rms_norm, softmax
from tf_cpuopt.ops.tensors import (
    add,
    divide,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    not_equal,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
    subtract,
    transpose,
)

__all__ = ["Algorithm","add","algorithms","attention","avg_pool","batch_matmul","batch_norm","channel_shuffle","divide","einsum","equal","fused_conv","fused_conv1d","fused_conv2d","fused_conv3d","fused_conv_transpose","fused_depthwise_conv2d","fused_instance_norm","fused_matmul","fused_separable_conv2d","global_avg_pool","global_max_pool","greater","greater_equal","group_norm","layer_norm","less","less_equal","max_pool","maximum","minimum","multiply","not_equal","reduce_max","reduce_mean","reduce_min","reduce_sum","rms_norm","softmax","subtract","transpose",]
