"""Computes an inference graph with Keras's operations, which have gradients."""

from collections.abc import Callable
from typing import assert_never

from keras import ops

from keras_effnet.layers.dispatch import Tensor
from keras_effnet.runtime.graph import INPUT, LOGITS, Graph, Node, Op


def apply(node: Node, x: Tensor, other: Tensor = None) -> Tensor:
    """A node's operation on a batch, before any ReLU6."""
    match node.op:
        case Op.CONVOLUTION:
            return ops.conv(x, node.kernel, node.stride, node.padding, "channels_last") + node.bias
        case Op.DEPTHWISE:
            kernel = ops.swapaxes(node.kernel, 2, 3)
            y = ops.depthwise_conv(x, kernel, node.stride, node.padding, "channels_last")
            return y + node.bias
        case Op.PAD:
            return ops.pad(x, [(0, 0), (node.margin,) * 2, (node.margin,) * 2, (0, 0)])
        case Op.OFFSET:
            return x + node.constant
        case Op.RESCALE:
            return x * node.constant
        case Op.SIGMOID:
            return ops.sigmoid(x)
        case Op.MULTIPLY:
            return x * other
        case Op.ADD:
            return x + other
        case Op.MEAN:
            return ops.mean(x, axis=(1, 2), keepdims=True)
    assert_never(node.op)


def compute(node: Node, *inputs: Tensor) -> Tensor:
    """A node's tensor for a batch."""
    y = apply(node, *inputs)
    return ops.relu6(y) if node.relu6 else y


def run_graph(graph: Graph, images: Tensor, step: Callable[..., Tensor] = compute) -> Tensor:
    """The logits of a float batch. `step` stands in for `compute`, to note or change it."""
    last_use = {name: node.name for node in graph for name in node.inputs}
    tensors = {INPUT: images}
    for node in graph:
        tensors[node.name] = step(node, *(tensors[name] for name in node.inputs))
        tensors = {name: x for name, x in tensors.items() if last_use.get(name) != node.name}
    return tensors[LOGITS][:, 0, 0]
