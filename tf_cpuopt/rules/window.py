"""The attributes that convolutions and pooling share, in their channels-last form."""

from collections.abc import Sequence
from typing import Any

from tf_cpuopt.graph.ir import Node, Value
from tf_cpuopt.rewrite.pattern import Name, op
from tf_cpuopt.rewrite.rule import known, require
from tf_cpuopt.rules.layout import to_channels_last

_x, _paddings = Name("x"), Name("paddings")
ZERO_PADDED = op.Pad(_x, _paddings).shared() | op.PadV2(_x, _paddings, 0).shared()


def window_of(attrs: dict[str, Any]) -> dict[str, Any]:
    """From the attributes of a stock node."""
    perm = to_channels_last(attrs["data_format"])
    window = {"padding": attrs["padding"]}
    for name in ("strides", "dilations", "ksize"):
        if name in attrs:
            require(len(attrs[name]) == len(perm) and min(attrs[name]) > 0, f"its {name} are not valid")
            window[name] = tuple(attrs[name][axis] for axis in perm)
            require(window[name][0] == window[name][-1] == 1, f"its {name} span the batch or the channels")
    if attrs.get("padding_list"):  # a Pad that Grappler has fused
        require(attrs["padding"] == "VALID", "it is padded twice")
        window["padding"] = "EXPLICIT"
    if pads := attrs.get("explicit_paddings") or attrs.get("padding_list"):
        require(len(pads) == 2 * len(perm))
        window["explicit_paddings"] = tuple(pads[2 * axis + side] for axis in perm for side in (0, 1))
    return window


def with_more_padding(node: Node, pads: Sequence[int]) -> dict[str, Any]:
    require(node.attrs["padding"] != "SAME" and len(pads) == 2 * len(node.attrs["strides"]))
    require(min(pads) >= 0 and not any([*pads[:2], *pads[-2:]]))
    own = node.attrs["explicit_paddings"] or (0,) * len(pads)
    require(len(own) == len(pads) and min(own) >= 0)
    return {"padding": "EXPLICIT", "explicit_paddings": tuple(map(sum, zip(own, pads, strict=True)))}


def pads_of(paddings: Value) -> tuple[int, ...]:
    require(known(paddings.shape)[1:] == (2,))
    return known(paddings.ints, "the padding")
