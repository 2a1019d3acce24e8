"""Makes new nodes, and swaps them in without losing a control edge or a value that is still needed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_cpuopt.graph import attributes
from tf_cpuopt.graph.contents import content_of
from tf_cpuopt.graph.ir import CONTROL_FLOW, EXITS, FLOAT, INT32, VIEWS, Graph, Node, Value
from tf_cpuopt.graph.sizes import Shape

# What a control edge means to control flow differs.
_KEEP_THEIR_INPUT = CONTROL_FLOW | EXITS


class Builder:
    """One attempt to replace `root`. The graph does not change until `commit`."""

    def __init__(self, graph: Graph, root: Node) -> None:
        self.graph, self.root = graph, root
        self.made: list[Node] = []

    @property
    def shape(self) -> Shape | None:
        """That of the value being replaced."""
        return self.root.output.shape

    def node(
        self, op: str, inputs: Sequence[Value], like: Iterable[tuple[int, Shape | None]], **attrs: Any
    ) -> Node:
        node = Node(self.graph.new_name(self.root.name), op, self.root.device)
        node.attrs = {**attributes.defaults(op), **attrs}
        node.inputs = list(inputs)
        node.outputs = [Value(node, index, dtype, shape) for index, (dtype, shape) in enumerate(like)]
        if node.is_ours:
            node.take_types()
        for value in node.outputs if op != "Const" else ():
            value.content = content_of(value)
        self.made.append(node)
        return node

    def op(
        self, op: str, inputs: Sequence[Value], shape: Shape | None, dtype: int = FLOAT, **attrs: Any
    ) -> Value:
        return self.node(op, inputs, [(dtype, shape)], **attrs).output

    def like(self, node: Node, inputs: Sequence[Value], shape: Shape | None, **changes: Any) -> Value:
        """A copy of a node with one output."""
        return self.op(node.op, inputs, shape, node.output.dtype, **{**node.attrs, **changes})

    def constant(self, content: Any, dtype: int = INT32) -> Value:
        array = np.asarray(content, tf.as_dtype(dtype).as_numpy_dtype)
        value = self.op("Const", [], array.shape, dtype, value=array)
        value.node.attrs["dtype"] = dtype
        value.content = content_of(value)
        return value

    def reshape(self, x: Value, shape: tuple[int, ...]) -> Value:
        while x.node.op in VIEWS and not x.node.controls:
            x = x.node.inputs[0]
        if x.shape == shape:
            return x
        return self.op("Reshape", [x, self.constant(shape)], shape, x.dtype, T=x.dtype)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Cancels or merges with a transpose that made `x`, and reuses one that already reads it."""
        perm = tuple(perm)
        if x.node.op == "CpuoptTranspose" and not x.node.controls and len(x.node.attrs["perm"]) == len(perm):
            x, perm = x.node.inputs[0], tuple(x.node.attrs["perm"][axis] for axis in perm)
        if perm == tuple(range(len(perm))) and x.rank == len(perm):
            return x
        existing = self.existing_transpose(x, perm)
        return existing or self.op("CpuoptTranspose", [x], permuted(x.shape, perm), perm=perm)

    def existing_transpose(self, x: Value, perm: tuple[int, ...]) -> Value | None:
        for user in x.users:
            same = user.op == "CpuoptTranspose" and user.attrs["perm"] == perm and user is not self.root
            if same and not user.controls and user.device == self.root.device:
                return user.output
        return None

    def gather(self, vector: Value, indices: Sequence[int]) -> Value:
        inputs = [vector, self.constant(indices), self.constant(0)]
        types = {"Tparams": vector.dtype, "Tindices": INT32, "Taxis": INT32}
        return self.op("GatherV2", inputs, (len(indices),), vector.dtype, **types)

    def _passed_on(self, existing: Value, old: Value) -> Value:
        """Where `old` was a copy that someone keeps, a later write to either must not reach the other."""
        copies = old.dtype == FLOAT and old.node.op not in VIEWS and old.outlives_the_call
        op = "Snapshot" if copies and not existing.unviewed().node.is_ours else "Identity"
        return self.op(op, [existing], existing.shape, old.dtype, T=old.dtype)

    def commit(self, replacements: Mapping[Value, Value], bypassed: Iterable[Node] = ()) -> list[Node]:
        """Gives the users of each key its value instead. Returns the new nodes, producers first.

        The new nodes wait for whatever the replaced and the bypassed ones waited for.
        """
        graph = self.graph
        replacements = {
            old: new if new.node in self.made else self._passed_on(new, old)
            for old, new in replacements.items()
        }
        replaced = [old.node for old in replacements]
        for node in self.made:
            graph.add(node)
        for old, new in replacements.items():
            graph.on_replacement(old, new)
            new.shape = old.shape if old.shape is not None else new.shape
            new.content = new.content if old.content is None else old.content
            graph.redirect(old, new, old.users)
            graph.move_followers(old.node, new.node)
        last = next(reversed(replacements.values())).node
        removed = graph.prune([*self.made, *replaced])
        made = [node for node in self.made if node in graph.nodes]

        if len(replacements) == 1 and self.root not in graph.nodes:
            last.name = self.root.name
        heir = max(
            made,
            key=lambda node: (node.is_ours and node.op != "CpuoptTranspose", node.op == self.root.op),
            default=last,
        )
        heir.covers += [
            covered for node in removed[::-1] for covered in ([node] if node.source else node.covers)
        ]
        controls = [c for node in (*removed, *bypassed) for c in node.controls if c in graph.nodes]
        for node in made:
            if node.inputs:
                graph.add_controls(node, controls)
            elif graph.has_control_flow:
                # Only an edge puts a node inside a loop or a branch.
                sources = (v.node for reader in made for v in reader.inputs if v.node not in made)
                graph.add_controls(node, [next(sources, None) or self.root.predecessors()[0]])
        return [node for node in made if not (node.op == "Identity" and bypass(graph, node))]


def bypass(graph: Graph, node: Node) -> bool:
    """Lets users read the inputs of a node that only passes them on. Returns whether the node is gone."""
    for source, value in zip(node.inputs, node.outputs, strict=True):
        if source.dtype != value.dtype or source.node.device != node.device:
            continue
        # Grappler ties what it makes of a Switch's reader to the first output, whichever one that reads.
        if "Switch" in source.node.op:
            continue
        users = [user for user in value.users if user.op not in _KEEP_THEIR_INPUT]
        for user in users:
            graph.add_controls(user, node.controls)
        graph.redirect(value, source, users)
    return bool(graph.prune([node]))


def retire(graph: Graph, node: Node, heir: Node) -> None:
    """Removes a node whose work `heir` does, and whose outputs nothing reads any more."""
    if not node.is_pure:
        # A function knows the nodes that it must run by their names.
        marker = Builder(graph, node).node("NoOp", [], [])
        marker.name = node.name
        graph.add(marker)
        graph.add_controls(marker, [heir])
    graph.move_followers(node, heir)
    graph.remove(node)


def permuted(shape: Shape | None, perm: Sequence[int]) -> Shape | None:
    return tuple(shape[axis] for axis in perm) if shape is not None and len(shape) == len(perm) else None


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
