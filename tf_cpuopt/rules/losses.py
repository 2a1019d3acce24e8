"""Softmax cross-entropy, whose stock ops give the loss and its gradient together."""

from tf_cpuopt.graph.ir import FLOAT, Graph
from tf_cpuopt.rewrite.builder import Builder

OPS = ("SparseSoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits")


def cross_entropy(graph: Graph) -> None:
    for node in [node for node in graph.nodes if node.op in OPS and not node.foreign]:
        logits, labels = node.inputs
        classes = (logits.shape or ())[1:]
        if logits.dtype == FLOAT and len(classes) == 1 and classes != (0,):
            b, like = Builder(graph, node), [(FLOAT, value.shape) for value in node.outputs]
            ours = b.node("CpuoptCrossEntropy", node.inputs, like, Tlabels=labels.dtype)
            b.commit(dict(zip(node.outputs, ours.outputs, strict=True)))
            graph.fired["cross_entropy"] += 1
