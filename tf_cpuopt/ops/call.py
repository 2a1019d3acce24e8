"""Calls an op, or asks which algorithms it could use."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.ops import resource_variable_ops

from tf_cpuopt import native
from tf_cpuopt.graph import attributes
from tf_cpuopt.rules.activations import ACTIVATIONS

type Tensor = Any  # or anything that converts to one


_ACTIVATION_NAMES = {row.name.lower(): row.name for row in ACTIVATIONS}
_ACTIVATION_NAMES |= {"gelu": "GeluExact", "silu": "Swish"}


class Algorithm(NamedTuple):
    name: str
    scratch_bytes: int


class _Asked(Exception):  # noqa: N818
    """Carries the answer out of the function that `algorithms` was given."""


_asking: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def _not_converted[F](function: F) -> F:
    """AutoGraph has nothing to convert here, and warns about what it cannot read."""
    return cast(F, tf.autograph.experimental.do_not_convert(function))


def floats(value: Tensor) -> Tensor:
    """A variable stays one, so that `call` can tell that it is a weight."""
    if isinstance(value, tf.Variable):
        return value
    return tf.convert_to_tensor(value, None if _is_narrow(value) else tf.float32)


def _is_narrow(value: Tensor) -> bool:
    return str(getattr(getattr(value, "dtype", None), "name", "")) in ("bfloat16", "float16")


def _leased(value: Tensor) -> Tensor:
    """A variable's value, read so that packed copies may be cached from it. Anything else stays as it is."""
    if not isinstance(value, resource_variable_ops.ResourceVariable):
        return value
    if value.dtype == tf.float32:
        resource_variable_ops.variable_accessed(value)  # for a gradient tape
        return native.raw_ops.CpuoptReadWeight(resource=value.handle)
    if value.dtype in (tf.int8, tf.qint8):
        attrs = "dtype", value.dtype.as_datatype_enum
        return execute.execute(b"_CpuoptReadBytes", 1, [value.handle], attrs, context.context())[0]
    return value


def _call_widened(op: str, dtype: tf.DType | None, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """Computes in float32, and rounds the results to `dtype`."""
    if dtype == tf.bfloat16 and "precision" in attributes.defaults(op):
        attrs.setdefault("precision", "allow_bf16")
    if "Tout" in attrs and isinstance(attrs["Tout"], list):
        attrs["Tout"] = [tf.float32 if each == dtype else each for each in attrs["Tout"]]
    wide = tf.nest.map_structure(lambda x: tf.cast(x, tf.float32) if _is_narrow(x) else x, inputs)
    results = call(op, *wide, **attrs)
    return tf.nest.map_structure(
        lambda y: tf.cast(y, dtype) if dtype and y.dtype == tf.float32 else y, results
    )


@_not_converted
def call(op: str, *inputs: Tensor | list[Tensor], **attrs: Any) -> Any:
    flat = [item for group in inputs for item in (group if isinstance(group, list) else [group])]
    if any(map(_is_narrow, flat)):
        return _call_widened(op, flat[0].dtype if _is_narrow(flat[0]) else None, inputs, attrs)
    threads = _asking.get()
    attrs["format_version"] = native.configuration["format_version"]
    # In a graph, the remapper knows better which variables are only read.
    if tf.executing_eagerly() or threads:
        attrs["constant_inputs"] = [index for index, item in enumerate(flat) if isinstance(item, tf.Variable)]
    if tf.executing_eagerly():
        inputs = tuple([*map(_leased, x)] if isinstance(x, list) else _leased(x) for x in inputs)
    function = getattr(native.raw_ops, op)
    definition = attributes.op_definition(op)
    assert definition is not None
    names = (argument.name for argument in definition.input_arg)
    result = function(**dict(zip(names, inputs, strict=True)), **attrs)
    if threads:
        raise _Asked(_candidates((result[0] if isinstance(result, list) else result).op, threads))
    return result


def _candidates(operation: tf.Operation, threads: int) -> list[Algorithm]:
    attrs = {
        name: attributes.decode(value) for name, value in operation.node_def.attr.items() if name[0] != "_"
    }
    shapes = [
        tf.TensorShape(tf.get_static_value(x)) if x.dtype.is_integer and "Tshape" in attrs else x.shape
        for x in operation.inputs
    ]
    if not all(shape.is_fully_defined() for shape in shapes):
        raise ValueError(f"Algorithms depend on the whole shape of each input, and these are {shapes}")
    answer = native.candidates(
        operation.type, attrs, shapes, [x.dtype.as_datatype_enum for x in operation.inputs], threads
    )
    return list(map(Algorithm, answer["names"], answer["scratch_bytes"], strict=True))


def algorithms(
    op: Callable[..., Any], *inputs: Any, threads: int | None = None, **arguments: Any
) -> list[Algorithm]:
    """The algorithms that `op(*inputs, **arguments)` could use, the default first. Nothing is computed.

    An input may be a tf.TensorSpec. `algorithm=` makes the op use one of the names.
    """
    specs = {index: value for index, value in enumerate(inputs) if isinstance(value, tf.TensorSpec)}

    def traced(given: dict[int, Tensor]) -> None:
        op(*(given.get(index, value) for index, value in enumerate(inputs)), **arguments)

    token = _asking.set(threads or native.intra_op_threads())
    try:
        tf.function(traced, autograph=False).get_concrete_function(specs)
    except _Asked as asked:
        return list(asked.args[0])
    finally:
        _asking.reset(token)
    return []


@_not_converted
def epilogue(
    args: Sequence[Tensor] = (),
    fused_ops: Sequence[str] = (),
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
    num_args: int | None = None,
    **attrs: Any,
) -> tuple[list[Tensor], dict[str, Any]]:
    """The last input and the attributes of an op that ends in an epilogue.

    The steps are `fused_ops`, with operands from `args`, then `bias`, `residual` and `activation`.
    """
    if num_args not in (None, len(args)):
        raise ValueError(f"num_args is {num_args}, but {len(args)} args were given")
    named = {"BiasAdd": bias, "Add": residual}
    steps = [*fused_ops, *(name for name, value in named.items() if value is not None)]
    if activation is not None:
        if (key := activation.lower().replace("_", "")) not in _ACTIVATION_NAMES:
            raise ValueError(f"Unknown activation {activation!r}; use one of {', '.join(_ACTIVATION_NAMES)}")
        steps.append(_ACTIVATION_NAMES[key])
    operands = [*args, *(value for value in named.values() if value is not None)]
    return [floats(value) for value in operands], attrs | {"fused_ops": steps}
