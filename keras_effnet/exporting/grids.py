"""How int8 stands for real numbers, by LiteRT's quantization specification."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_effnet.exporting.graph import CONVOLUTIONS, Graph, Node
from keras_effnet.layers.dispatch import Tensor

KERNEL_LEVELS = 127
# Leaves room in the int32 accumulator for the products.
_BIAS_LEVELS = 2**29
# The least bias step, in output steps, so that an all-zero kernel still has a usable scale.
_LEAST_RATIO = 2**-24


class Grid(NamedTuple):
    """The 256 values (q - zero) x step, for q from -128 to 127."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32(max(high - low, 1e-4) / 255))
        return cls(step, round(-128 - low / step))

    @property
    def ends(self) -> tuple[float, float]:
        return (-128 - self.zero) * self.step, (127 - self.zero) * self.step

    def integers(self, values: np.ndarray) -> np.ndarray:
        return (np.round(values / self.step) + self.zero).clip(-128, 127).astype("int8")

    def snap(self, x: Tensor) -> Tensor:
        """The nearest value on the grid. The gradient passes where nothing was cut off."""
        return rounded(ops.clip(x, *self.ends) * (1 / self.step)) * self.step


PIXEL_GRID, SIGMOID_GRID = Grid(1.0, -128), Grid(1 / 256, -128)


def rounded(x: Tensor) -> Tensor:
    """Rounding with a straight-through gradient."""
    return x + ops.stop_gradient(ops.round(x) - x)


def constant_grid(node: Node) -> Grid:
    """For an offset, whole pixel values; for a rescale, steps on which 1 falls exactly."""
    if node.op == "offset":
        return Grid(1.0, 127)
    return Grid(1 / (255 // float(node.constant.max() - 1e-4)), -128)


@dataclass(frozen=True)
class Quantized:
    """A graph, a grid for each tensor, and a step for each output channel of each kernel."""

    graph: Graph
    grids: Mapping[str, Grid]
    kernel_steps: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, graph: Graph, grids: Mapping[str, Grid]) -> "Quantized":
        steps = {}
        for node in graph:
            if node.op in CONVOLUTIONS:
                # A dead channel's tiny kernel must not make its bias overflow.
                room = np.abs(node.bias) * 4 / _BIAS_LEVELS + grids[node.name].step * _LEAST_RATIO
                needed = np.abs(node.kernel).max(axis=(0, 1, 2)) / KERNEL_LEVELS
                steps[node.name] = np.maximum(needed, room / grids[node.inputs[0]].step)
        return cls(graph, grids, steps)

    def bias_steps(self, node: Node) -> np.ndarray:
        return self.kernel_steps[node.name] * self.grids[node.inputs[0]].step

    def integers(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's int8 kernel and int32 bias."""
        kernel = np.round(node.kernel / self.kernel_steps[node.name])
        bias = np.round(node.bias / self.bias_steps(node)).clip(-_BIAS_LEVELS, _BIAS_LEVELS)
        return kernel.clip(-KERNEL_LEVELS, KERNEL_LEVELS).astype("int8"), bias.astype("int32")

    def snapped(self, node: Node) -> Node:
        """The node with the very weights that the file will hold."""
        if node.op in CONVOLUTIONS:
            kernel, bias = (array.astype("float32") for array in self.integers(node))
            steps = self.kernel_steps[node.name]
            return replace(node, kernel=kernel * steps, bias=bias * self.bias_steps(node))
        if node.constant is None:
            return node
        return replace(node, constant=np.asarray(constant_grid(node).snap(node.constant)))
