"""The inference graph that every exported format and the int8 simulation share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from keras_effnet.architecture.description import Part

INPUT, LOGITS = "image", "logits"


class Op(StrEnum):
    """The comments name the fields of `Node` that each one uses."""

    CONVOLUTION = "convolution"  # kernel, bias, stride, padding, relu6
    DEPTHWISE = "depthwise"  # the same
    PAD = "pad"  # margin
    OFFSET = "offset"  # constant
    RESCALE = "rescale"  # constant
    SIGMOID = "sigmoid"
    MULTIPLY = "multiply"
    ADD = "add"
    MEAN = "mean"


CONVOLUTIONS = (Op.CONVOLUTION, Op.DEPTHWISE)


@dataclass(frozen=True, kw_only=True)
class Node:
    """One operation and the square, channels-last tensor `name` that it makes."""

    name: str
    op: Op
    inputs: Sequence[str]
    side: int
    channels: int
    stride: int = 1
    padding: str = "same"
    margin: int = 0
    relu6: bool = False
    kernel: Any = None
    bias: Any = None
    constant: Any = None
    # Each channel holds its value in the original model times this.
    gain: np.ndarray | float = 1.0
    # The Keras layer whose output this is, if there is one.
    layer: str = ""
    part: Part | None = None
    # Whether the nodes after this convolution make its swish.
    swish: bool = False


# In order of execution, from INPUT to LOGITS.
Graph = Sequence[Node]
