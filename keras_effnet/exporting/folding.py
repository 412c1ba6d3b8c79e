"""Folds normalisation into the convolutions, giving the inference graph."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_effnet.architecture.network import body
from keras_effnet.errors import UserError
from keras_effnet.exporting.graph import INPUT, LOGITS, Node
from keras_effnet.pretrained.checkpoint import Checkpoint

# For some convolutions, a factor for each output channel. The next layers divide it out.
Gains = Mapping[str, np.ndarray]


class _FoldingKit:
    """Its feature maps are the nodes that make them."""

    def __init__(self, checkpoint: Checkpoint, gains: Gains) -> None:
        self.weights, self.gains = checkpoint.weights, gains
        self.conventions = checkpoint.architecture.conventions
        self.nodes: list[Node] = []

    def add(self, name: str, op: str, x: Node, *others: Node, **fields: Any) -> Node:
        like_input: dict[str, Any] = {"side": x.side, "channels": x.channels, "gain": x.gain}
        inputs = tuple(node.name for node in (x, *others))
        self.nodes.append(Node(name=name, op=op, inputs=inputs, **like_input | fields))
        return self.nodes[-1]

    def ends(self, layer: str) -> Node:
        """Mark the last node as the output of a Keras layer."""
        self.nodes[-1] = replace(self.nodes[-1], layer=layer)
        return self.nodes[-1]

    def linear(
        self,
        x: Node,
        name: str,
        kernel: np.ndarray,
        bias: np.ndarray,
        activation: str | None = None,
        stride: int = 1,
        op: str = "convolution",
    ) -> Node:
        """A kernel whose last axis is the output channel, its bias and its activation."""
        if activation not in (None, "relu6", "swish"):
            raise UserError(
                f"The layer {name!r} has the activation {activation!r}; only relu6 and swish fold."
            )
        gain, side, padding = self.gains.get(name, 1.0), math.ceil(x.side / stride), "same"
        kernel = kernel.reshape((1,) * (4 - kernel.ndim) + kernel.shape) * gain
        kernel /= x.gain if op == "depthwise" else np.reshape(x.gain, (-1, 1))
        if stride > 1 and self.conventions.padding == "symmetric":
            margin, padding = len(kernel) // 2, "valid"
            x = self.add(f"{name}_pad", "pad", x, margin=margin, side=x.side + 2 * margin)
        y = self.add(
            name,
            op,
            x,
            kernel=kernel.astype("float32"),
            bias=(bias * gain).astype("float32"),
            stride=stride,
            padding=padding,
            relu6=activation == "relu6",
            side=side,
            channels=len(bias),
            gain=gain,
        )
        return self._swish(y) if activation == "swish" else y

    def _swish(self, y: Node) -> Node:
        """y · sigmoid(y / gain), which is swish times the gain."""
        original = y
        if y.name in self.gains:
            undo = (1 / self.gains[y.name]).astype("float32")
            original = self.add(f"{y.name}_rescale", "rescale", y, constant=undo, gain=1.0)
        gate = self.add(f"{y.name}_sigmoid", "sigmoid", original)
        return self.add(f"{y.name}_swish", "multiply", y, gate)

    def _folded(self, name: str, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gamma, beta, mean, variance = self.weights[f"{name}_norm"]
        scale = gamma / np.sqrt(variance + self.conventions.epsilon)
        return kernel * scale, beta - mean * scale

    def convolution(
        self, x: Node, name: str, channels: int, kernel: int, stride: int, activation: str | None
    ) -> Node:
        folded = self._folded(name, self.weights[f"{name}_conv"][0])
        self.linear(x, name, *folded, activation, stride)
        return self.ends(f"{name}_norm")

    def depthwise(self, x: Node, name: str, kernel: int, stride: int, activation: str) -> Node:
        folded = self._folded(name, self.weights[f"{name}_conv"][0].swapaxes(2, 3))
        self.linear(x, name, *folded, activation, stride, "depthwise")
        return self.ends(f"{name}_norm")

    def squeeze_excite(self, x: Node, name: str, hidden: int, activation: str) -> Node:
        reduce_kernel, reduce_bias, expand_kernel, expand_bias = self.weights[name]
        y = self.add(f"{name}_mean", "mean", x, side=1)
        y = self.linear(y, f"{name}_reduce", reduce_kernel, reduce_bias, activation)
        y = self.linear(y, f"{name}_expand", expand_kernel, expand_bias)
        return self.add(name, "multiply", x, self.add(f"{name}_gate", "sigmoid", y), layer=name)

    def shortcut(self, x: Node, skipped: Node, name: str, drop_rate: float) -> Node:
        return self.add(f"{name}_add", "add", x, skipped, layer=f"{name}_add")


def _fold_body(checkpoint: Checkpoint, gains: Gains | None = None) -> _FoldingKit:
    architecture, kit = checkpoint.architecture, _FoldingKit(checkpoint, gains or {})
    mean, deviation = 255 * np.array([kit.conventions.mean, kit.conventions.deviation], "float32")
    image = Node(name=INPUT, op="", inputs=(), side=architecture.framing.size, channels=3)
    # The mean stays an operation, because the stem pads with zeros after it.
    x = kit.add("centred", "offset", image, constant=-mean, gain=deviation, layer="pixels")
    body(kit, x, architecture)
    return kit


def fold_body(checkpoint: Checkpoint) -> list[Node]:
    """The graph from pixels to the last feature map."""
    return _fold_body(checkpoint).nodes


def fold(checkpoint: Checkpoint, gains: Gains | None = None) -> list[Node]:
    """The graph of a classifier. `gains` change its tensors' scales, but not its logits."""
    kit = _fold_body(checkpoint, gains)
    x = kit.add("pool", "mean", kit.nodes[-1], side=1, layer="pool")
    kernel, bias = checkpoint.weights["logits"]
    kit.linear(x, LOGITS, kernel, bias)
    kit.ends("logits")
    return kit.nodes
