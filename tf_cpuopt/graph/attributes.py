"""Node attributes as Python values."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, op_def_pb2
from tensorflow.python.framework import op_def_registry

_List = attr_value_pb2.AttrValue.ListValue
KEPT = "_grappler_do_not_remove"
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type"}


def op_definition(op: str) -> op_def_pb2.OpDef | None:
    return op_def_registry.get(op)


@functools.cache
def defaults(op: str) -> dict[str, Any]:
    definition = op_definition(op)
    assert definition is not None, f"{op} is not registered"
    return {a.name: decode(a.default_value) for a in definition.attr if a.HasField("default_value")}


def by_argument[Item](
    arguments: Sequence[op_def_pb2.OpDef.ArgDef], attrs: dict[str, Any], tensors: Sequence[Item]
) -> Iterator[tuple[op_def_pb2.OpDef.ArgDef, Sequence[Item]]]:
    """Deals a node's inputs or outputs out to its op's arguments, of which only the last has mixed types."""
    start = 0
    for argument in arguments:
        count = attrs[argument.number_attr] if argument.number_attr else 1
        yield argument, tensors[start : None if argument.type_list_attr else start + count]
        start += count


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def decode(attribute: attr_value_pb2.AttrValue) -> Any:
    """Strings become str and lists tuples. Types stay numbers, and tensors, shapes and functions protos."""
    kind = attribute.WhichOneof("value")
    if kind == "list":
        return tuple(_text(item) for _, items in attribute.list.ListFields() for item in items)
    return _text(getattr(attribute, kind)) if kind else ()


def encode(op: str, values: dict[str, Any]) -> dict[str, attr_value_pb2.AttrValue]:
    definition = op_definition(op)
    assert definition is not None, f"{op} is not registered"
    kinds = {attribute.name: attribute.type for attribute in definition.attr}
    kinds[KEPT] = "bool"
    return {name: _encode(kinds[name], value) for name, value in values.items()}


def _shape_proto(shape: Any) -> Any:
    if isinstance(shape, tuple):
        shape = [size if isinstance(size, int) else None for size in shape]
    return tf.TensorShape(shape).as_proto()


def _encode(kind: str, value: Any) -> attr_value_pb2.AttrValue:
    if kind == "tensor":
        return attr_value_pb2.AttrValue(tensor=tf.make_tensor_proto(value))
    if kind == "list(shape)":
        return attr_value_pb2.AttrValue(list=_List(shape=list(map(_shape_proto, value))))
    item = kind.removeprefix("list(").removesuffix(")")
    items = [v.encode() if item == "string" else v for v in ([value] if item == kind else value)]
    if item == kind:
        return attr_value_pb2.AttrValue(**{_FIELDS[item]: items[0]})
    return attr_value_pb2.AttrValue(list=_List(**{_FIELDS[item]: items}))
