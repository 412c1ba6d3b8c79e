"""How int8 stands for real numbers, by LiteRT's quantization specification."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from keras_effnet.runtime.graph import CONVOLUTIONS, Graph, Node, Op

KERNEL_LEVELS = 127
# Leaves room in the int32 accumulator for the products.
_BIAS_LEVELS = 2**29
# The least bias step, in output steps, so that an all-zero kernel still has a usable scale.
_LEAST_RATIO = 2**-24


class QuantParams(NamedTuple):
    """The 256 values (q - zero_point) x scale, for q from -128 to 127."""

    scale: float
    zero_point: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "QuantParams":
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32(max(high - low, 1e-4) / 255))
        return cls(scale, round(-128 - low / scale))

    @property
    def ends(self) -> tuple[float, float]:
        return (-128 - self.zero_point) * self.scale, (127 - self.zero_point) * self.scale

    def integers(self, values: np.ndarray) -> np.ndarray:
        return (np.round(values / self.scale) + self.zero_point).clip(-128, 127).astype("int8")


PIXEL_PARAMS, SIGMOID_PARAMS = QuantParams(1.0, -128), QuantParams(1 / 256, -128)


def constant_params(node: Node) -> QuantParams:
    """For an offset, whole pixel values; for a rescale, steps on which 1 falls exactly."""
    if node.op is Op.OFFSET:
        return QuantParams(1.0, 127)
    return QuantParams(1 / (255 // float(node.constant.max() - 1e-4)), -128)


@dataclass(frozen=True)
class Quantized:
    """A graph, `params` for each tensor, and a scale for each output channel of each kernel."""

    graph: Graph
    params: Mapping[str, QuantParams]
    kernel_scales: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, graph: Graph, params: Mapping[str, QuantParams]) -> "Quantized":
        scales = {}
        for node in graph:
            if node.op in CONVOLUTIONS:
                # A dead channel's tiny kernel must not make its bias overflow.
                room = np.abs(node.bias) * 4 / _BIAS_LEVELS + params[node.name].scale * _LEAST_RATIO
                needed = np.abs(node.kernel).max(axis=(0, 1, 2)) / KERNEL_LEVELS
                scales[node.name] = np.maximum(needed, room / params[node.inputs[0]].scale)
        return cls(graph, params, scales)

    def bias_scales(self, node: Node) -> np.ndarray:
        return self.kernel_scales[node.name] * self.params[node.inputs[0]].scale

    def integers(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's int8 kernel and int32 bias."""
        kernel = np.round(node.kernel / self.kernel_scales[node.name])
        bias = np.round(node.bias / self.bias_scales(node)).clip(-_BIAS_LEVELS, _BIAS_LEVELS)
        return kernel.clip(-KERNEL_LEVELS, KERNEL_LEVELS).astype("int8"), bias.astype("int32")

    def rounded(self, node: Node) -> Node:
        """The node with the very weights that the file will hold."""
        if node.op in CONVOLUTIONS:
            kernel, bias = (array.astype("float32") for array in self.integers(node))
            scales = self.kernel_scales[node.name]
            return replace(node, kernel=kernel * scales, bias=bias * self.bias_scales(node))
        if node.constant is None:
            return node
        params = constant_params(node)
        steps = params.integers(node.constant).astype("float32") - params.zero_point
        return replace(node, constant=steps * params.scale)
