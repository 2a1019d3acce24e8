"""Nodes, the values between them, and the few edits that keep both sides of each edge in step."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, override

import numpy as np
from tensorflow.core.framework import node_def_pb2, types_pb2

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.sizes import Shape

FLOAT, INT32, INT64, BOOL = types_pb2.DT_FLOAT, types_pb2.DT_INT32, types_pb2.DT_INT64, types_pb2.DT_BOOL
BFLOAT16, HALF, DOUBLE = types_pb2.DT_BFLOAT16, types_pb2.DT_HALF, types_pb2.DT_DOUBLE
BYTES = types_pb2.DT_INT8, types_pb2.DT_QINT8  # of quantized weights
FLOATS = FLOAT, BFLOAT16  # the types of our ops' activations

_FLOW = ("Switch", "Merge", "Enter", "Exit", "NextIteration")
CONTROL_FLOW = frozenset({*_FLOW, *(f"Ref{op}" for op in _FLOW), "_SwitchN", "LoopCond", "ControlTrigger"})
# Their output is their first input under another shape.
VIEWS = frozenset({"Reshape", "ExpandDims", "Squeeze", "Identity"})

# Their input is known by name outside the graph.
EXITS = frozenset({"_Retval", "_Send", "_HostSend"})
# Any of these words in its name says that an op may wait for another part of the graph, or of another graph.
_WAITING = re.compile(
    "Collective|Dequeue|GetNext|MutexLock|Nccl|Peek|PyFunc|Recv|Take|Unstage|^(If|Case|While|StatefulPart)"
)


class Value:
    """One output of a node."""

    __slots__ = ("content", "dtype", "index", "node", "shape", "users")

    def __init__(self, node: Node, index: int, dtype: int, shape: Shape | None) -> None:
        self.node, self.index, self.dtype, self.shape = node, index, dtype, shape
        # The elements, if they are few and known. Those of an integer tensor are sizes, maybe unknown ones.
        self.content: np.ndarray | None = None
        self.users: dict[Node, None] = {}

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def ints(self) -> tuple[int, ...] | None:
        """The flattened content, if it is all known integers."""
        if self.content is None or not all(isinstance(item, int) for item in self.content.flat):
            return None
        return tuple(self.content.flat)

    @property
    def outlives_the_call(self) -> bool:
        """Whether its buffer may be returned or kept."""
        pending = [self]
        while pending:
            for user in pending.pop().users:
                if not user.is_pure:
                    return True
                pending += user.outputs if user.op in VIEWS else []
        return False

    def unviewed(self) -> Value:
        """The value that this one only reshapes."""
        value = self
        while value.node.op in VIEWS:
            value = value.node.inputs[0]
        return value

    @override
    def __repr__(self) -> str:
        return f"{self.node.name}:{self.index}"


class Node:
    def __init__(self, name: str, op: str, device: str, source: node_def_pb2.NodeDef | None = None) -> None:
        self.name, self.op, self.device = name, op, device
        self.source = source  # None for a node that a rule made
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.controls: dict[Node, None] = {}  # the nodes that must run before this one
        self.followers: dict[Node, None] = {}  # and the reverse
        self.foreign = ""  # why no rule may touch it, if none may
        self.rewired = False
        self.covers: list[Node] = []  # the user's nodes whose work this one has taken over

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        assert self.source is not None
        return {name: attributes.decode(value) for name, value in self.source.attr.items() if name[0] != "_"}

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_ours(self) -> bool:
        return self.op.startswith("Cpuopt")

    @property
    def closes_a_loop(self) -> bool:
        return self.op.endswith("NextIteration")

    @property
    def is_constant(self) -> bool:
        return self.op == "Const" or (self.source is not None and "_constant" in self.source.attr)

    @property
    def is_pure(self) -> bool:
        """Whether it need not run when nothing reads it."""
        return not self.foreign and (self.is_constant or (bool(self.outputs) and is_pure(self.op)))

    def typed_together(self) -> Iterator[tuple[str, bool, Sequence[Value]]]:
        """For each argument whose type is an attribute: that one's name, whether it is a list, the values."""
        definition = attributes.op_definition(self.op)
        assert definition is not None
        for arguments, values in (definition.input_arg, self.inputs), (definition.output_arg, self.outputs):
            for argument, group in attributes.by_argument(arguments, self.attrs, values):
                if name := argument.type_attr or argument.type_list_attr:
                    yield name, bool(argument.type_list_attr), group

    def take_types(self) -> None:
        """Sets the attributes that name the types of its inputs and outputs."""
        for name, is_list, values in self.typed_together():
            self.attrs[name] = tuple(value.dtype for value in values) if is_list else values[0].dtype

    def predecessors(self) -> list[Node]:
        return [*(value.node for value in self.inputs), *self.controls]

    def successors(self) -> list[Node]:
        return [*(user for value in self.outputs for user in value.users), *self.followers]

    @override
    def __repr__(self) -> str:
        return f"{self.name} = {self.op}{self.inputs}"


@functools.cache
def _may_wait(op: str) -> bool:
    return bool(_WAITING.search(op))


@functools.cache
def is_pure(op: str) -> bool:
    definition = attributes.op_definition(op)
    if definition is None or definition.is_stateful or op in CONTROL_FLOW or op.startswith("Placeholder"):
        return False
    return not any(argument.is_ref for argument in definition.input_arg)


class Graph:
    def __init__(self) -> None:
        self.nodes: dict[Node, None] = {}
        self.original_names: set[str] = set()
        self.has_control_flow = False
        self.is_stored = False  # whether it is rewritten ahead of time, and so may hold no internal op
        self.fired: Counter[str] = Counter()
        self.reasons: dict[Node, str] = {}  # why a rule that came close declined a node
        self.precision = "fp32"  # the value that ops which multiply get for their attribute of this name
        self.kept: Mapping[str, str] = {}  # but for those with these names, which get these values
        self.reduced: list[str] = []  # and the names of those that got it
        self.on_replacement: Callable[[Value, Value], None] = lambda old, new: None  # for the verifier
        self.edits = 0  # grows whenever nodes or edges are added, moved or removed
        self._serial = itertools.count()

    def new_name(self, near: str) -> str:
        names = (f"{near.partition('/cpuopt_')[0]}/cpuopt_{serial}" for serial in self._serial)
        return next(name for name in names if name not in self.original_names)

    def add(self, node: Node) -> None:
        self.edits += 1
        self.nodes[node] = None
        for value in node.inputs:
            value.users[node] = None
        for control in node.controls:
            control.followers[node] = None

    def remove(self, node: Node) -> None:
        self.edits += 1
        del self.nodes[node]
        for value in node.inputs:
            value.users.pop(node, None)
        for control in node.controls:
            del control.followers[node]

    def redirect(self, old: Value, new: Value, users: Iterable[Node]) -> None:
        self.edits += 1
        for user in list(users):
            user.inputs = [new if value is old else value for value in user.inputs]
            user.rewired = True
            del old.users[user]
            new.users[user] = None

    def add_controls(self, node: Node, controls: Iterable[Node]) -> None:
        self.edits += 1
        for control in controls:
            node.controls[control] = control.followers[node] = None
            node.rewired = True

    def remove_control(self, node: Node, control: Node) -> None:
        self.edits += 1
        del node.controls[control], control.followers[node]
        node.rewired = True

    def move_followers(self, old: Node, new: Node) -> None:
        for follower in old.followers:
            del follower.controls[old]
            self.add_controls(follower, [new])
        old.followers = {}

    def prune(self, candidates: Sequence[Node]) -> list[Node]:
        """Removes the candidates that nothing needs, then what only they needed. Returns all of those."""
        removed, pending = [], list(candidates)
        while pending:
            node = pending.pop()
            needed = node.followers or any(value.users for value in node.outputs)
            if not needed and node in self.nodes and node.is_pure:
                self.remove(node)
                removed.append(node)
                pending += [value.node for value in node.inputs]
        return removed

    def gates(self, order: Sequence[Node], waits: bool = False) -> dict[Node, frozenset[object]]:
        """The branches that must be taken for each node to run. Nodes with equal gates run together.

        With `waits`, so is a queue or the like before a node, since that may be waiting for the others.
        """
        gates: dict[Node, frozenset[object]] = {}
        for node in order:
            parts = [gates.get(control, frozenset()) for control in node.controls]
            if waits and _may_wait(node.op):
                parts.append(frozenset({node}))
            for value in node.inputs:
                taken = {(value.node.inputs[1], value.index)} if "Switch" in value.node.op else set()
                parts.append(gates[value.node] | taken if value.node in gates else frozenset())
            if node.op.endswith("Merge") and not any(value.node.closes_a_loop for value in node.inputs):
                gates[node] = frozenset.intersection(*parts)
            else:
                gates[node] = frozenset().union(*parts)
        return gates

    def in_order(self) -> list[Node]:
        """Producers first. The edges that close a loop do not count."""
        order: list[Node] = []
        placed: dict[Node, bool] = {}
        for start in self.nodes:
            stack = [start]
            while stack:
                node = stack[-1]
                if node not in placed:
                    placed[node] = False
                    stack += [p for p in node.predecessors() if p not in placed and not p.closes_a_loop]
                    continue
                stack.pop()
                if not placed[node]:
                    placed[node] = True
                    order.append(node)
        return order
