"""Folds normalisation into the convolutions, giving the inference graph."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_effnet.architecture.checkpoint import Affine, Checkpoint
from keras_effnet.architecture.description import CLASSIFIER, Role
from keras_effnet.architecture.wiring import Spec, body
from keras_effnet.errors import UserError
from keras_effnet.runtime.graph import INPUT, LOGITS, Node, Op

# For some convolutions, a factor for each output channel. The next layers divide it out.
Gains = Mapping[str, np.ndarray]


class _FoldingKit:
    """Its feature maps are the nodes that make them."""

    def __init__(self, checkpoint: Checkpoint, gains: Gains) -> None:
        self.checkpoint, self.gains = checkpoint, gains
        self.conventions = conventions = checkpoint.architecture.conventions
        mean, deviation = 255 * np.array([conventions.mean, conventions.deviation], "float32")
        # The mean stays an operation, because the stem pads with zeros after it.
        centred = Node(
            name="centred",
            op=Op.OFFSET,
            inputs=(INPUT,),
            side=checkpoint.architecture.framing.size,
            channels=3,
            constant=-mean,
            gain=deviation,
            layer="pixels",
        )
        self.nodes = [centred]
        body(self, centred, checkpoint.architecture)

    def add(self, name: str, op: Op, x: Node, *others: Node, **fields: Any) -> Node:
        """A node that is like its input `x` but for `fields`."""
        like = {key: getattr(x, key) for key in ("side", "channels", "gain", "part")}
        inputs = tuple(node.name for node in (x, *others))
        self.nodes.append(Node(name=name, op=op, inputs=inputs, **like | fields))
        return self.nodes[-1]

    def ends(self, layer: str) -> Node:
        """Mark the last node as the output of a Keras layer."""
        self.nodes[-1] = replace(self.nodes[-1], layer=layer)
        return self.nodes[-1]

    def linear(self, x: Node, name: str, weights: Affine, spec: Spec) -> Node:
        """A kernel, its bias and its activation."""
        if spec.activation not in (None, "relu6", "swish"):
            raise UserError(
                f"The layer {name!r} has the activation {spec.activation!r}; only relu6 and swish "
                "fold."
            )
        (kernel, bias), is_depthwise = weights, spec.part.role is Role.DEPTHWISE
        gain, side, padding = self.gains.get(name, 1.0), math.ceil(x.side / spec.stride), "same"
        kernel = kernel.reshape((1,) * (4 - kernel.ndim) + kernel.shape) * gain
        kernel /= x.gain if is_depthwise else np.reshape(x.gain, (-1, 1))
        if spec.stride > 1 and self.conventions.padding == "symmetric":
            margin, padding, part = len(kernel) // 2, "valid", spec.part
            x = self.add(part.pad, Op.PAD, x, margin=margin, side=x.side + 2 * margin, part=part)
        y = self.add(
            name,
            Op.DEPTHWISE if is_depthwise else Op.CONVOLUTION,
            x,
            kernel=kernel.astype("float32"),
            bias=(bias * gain).astype("float32"),
            stride=spec.stride,
            padding=padding,
            relu6=spec.activation == "relu6",
            swish=spec.activation == "swish",
            side=side,
            channels=len(bias),
            gain=gain,
            part=spec.part,
        )
        return self._swish(y) if y.swish else y

    def _swish(self, y: Node) -> Node:
        """y · sigmoid(y / gain), which is swish times the gain."""
        original = y
        if y.name in self.gains:
            undo = (1 / self.gains[y.name]).astype("float32")
            original = self.add(f"{y.name}_rescale", Op.RESCALE, y, constant=undo, gain=1.0)
        gate = self.add(f"{y.name}_sigmoid", Op.SIGMOID, original)
        return self.add(f"{y.name}_swish", Op.MULTIPLY, y, gate)

    def convolution(self, x: Node, spec: Spec) -> Node:
        self.linear(x, spec.part.name, self.checkpoint.folded(spec.part), spec)
        return self.ends(spec.part.norm)

    depthwise = convolution

    def squeeze_excite(self, x: Node, spec: Spec) -> Node:
        name, weights = spec.part.name, self.checkpoint.weights.gates[spec.part]
        y = self.add(f"{name}_mean", Op.MEAN, x, side=1, part=spec.part)
        y = self.linear(y, f"{name}_reduce", weights.reduce, spec)
        y = self.linear(y, f"{name}_expand", weights.expand, Spec(spec.part))
        y = self.add(f"{name}_gate", Op.SIGMOID, y)
        return self.add(name, Op.MULTIPLY, x, y, layer=name, part=spec.part)

    def shortcut(self, x: Node, skipped: Node, spec: Spec) -> Node:
        return self.add(spec.part.name, Op.ADD, x, skipped, layer=spec.part.name, part=spec.part)


def fold_body(checkpoint: Checkpoint) -> list[Node]:
    """The graph from pixels to the last feature map."""
    return _FoldingKit(checkpoint, {}).nodes


def fold(checkpoint: Checkpoint, gains: Gains | None = None) -> list[Node]:
    """The graph of a classifier. `gains` change its tensors' scales, but not its logits."""
    kit = _FoldingKit(checkpoint, gains or {})
    x = kit.add("pool", Op.MEAN, kit.nodes[-1], side=1, layer="pool", part=CLASSIFIER)
    kit.linear(x, LOGITS, checkpoint.classifier, Spec(CLASSIFIER))
    kit.ends(CLASSIFIER.name)
    return kit.nodes
