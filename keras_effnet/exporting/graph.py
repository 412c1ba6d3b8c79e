"""The inference graph that every exported format and the int8 simulation share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras import ops

from keras_effnet.layers.dispatch import Tensor

INPUT, LOGITS = "image", "logits"
CONVOLUTIONS = ("convolution", "depthwise")


@dataclass(frozen=True, kw_only=True)
class Node:
    """One operation and the square, channels-last tensor `name` that it makes.

    `op` is one of CONVOLUTIONS (with `kernel`, `bias`, `stride`, `padding` and `relu6`), "pad"
    (by `margin`), "offset" or "rescale" (by `constant`), "sigmoid", "multiply", "add", "mean".
    """

    name: str
    op: str
    inputs: Sequence[str]
    side: int
    channels: int
    stride: int = 1
    padding: str = "same"
    margin: int = 0
    relu6: bool = False
    kernel: Any = field(default=None, repr=False)
    bias: Any = field(default=None, repr=False)
    constant: Any = field(default=None, repr=False)
    # Each channel holds its value in the original model times this.
    gain: np.ndarray | float = field(default=1.0, repr=False)
    # The Keras layer whose output this is, if there is one.
    layer: str = field(default="", repr=False)


# In order of execution, from INPUT to LOGITS.
Graph = Sequence[Node]


def apply(node: Node, x: Tensor, other: Tensor = None) -> Tensor:
    """A node's operation on a batch, before any ReLU6."""
    match node.op:
        case "convolution":
            return ops.conv(x, node.kernel, node.stride, node.padding, "channels_last") + node.bias
        case "depthwise":
            kernel = ops.swapaxes(node.kernel, 2, 3)
            y = ops.depthwise_conv(x, kernel, node.stride, node.padding, "channels_last")
            return y + node.bias
        case "pad":
            return ops.pad(x, [(0, 0), (node.margin,) * 2, (node.margin,) * 2, (0, 0)])
        case "offset":
            return x + node.constant
        case "rescale":
            return x * node.constant
        case "sigmoid":
            return ops.sigmoid(x)
        case "multiply":
            return x * other
        case "add":
            return x + other
        case _:
            return ops.mean(x, axis=(1, 2), keepdims=True)


def compute(node: Node, *inputs: Tensor) -> Tensor:
    """A node's tensor for a batch."""
    y = apply(node, *inputs)
    return ops.relu6(y) if node.relu6 else y


def run(graph: Graph, images: Tensor, step: Callable[..., Tensor] = compute) -> Tensor:
    """The logits of a float batch. `step` stands in for `compute`, to watch or change it."""
    last_use = {name: node.name for node in graph for name in node.inputs}
    tensors = {INPUT: images}
    for node in graph:
        tensors[node.name] = step(node, *(tensors[name] for name in node.inputs))
        tensors = {name: x for name, x in tensors.items() if last_use.get(name) != node.name}
    return tensors[LOGITS][:, 0, 0]
