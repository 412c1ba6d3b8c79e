"""Parameters and multiply-adds, counted from an architecture or from a built model."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import keras

from keras_effnet import layers
from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.network import body, stage_number
from keras_effnet.errors import UserError


@dataclass(frozen=True)
class LayerCost:
    """One layer's share. `kind` is the layer type, such as "depthwise"."""

    name: str
    kind: str
    parameters: int
    multiply_adds: int = 0
    kernel_area: int = 1

    @property
    def stage(self) -> str:
        number = stage_number(self.name)
        return {0: "stem", None: "head"}.get(number, f"stage {number}")


@dataclass(frozen=True)
class Cost:
    """The cost of one image. Parameters are those that training can change."""

    layers: tuple[LayerCost, ...]

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @property
    def by_type(self) -> dict[str, "Cost"]:
        return self._grouped(lambda layer: layer.kind)

    @property
    def by_stage(self) -> dict[str, "Cost"]:
        return self._grouped(lambda layer: layer.stage)

    @property
    def full_convolution_multiply_adds(self) -> int:
        """The multiply-adds if each depthwise layer and the 1x1 after it were one convolution."""
        total, area = 0, 1
        for layer in self.layers:
            if layer.kind == "depthwise":
                area = layer.kernel_area
            elif layer.kind == "pointwise":
                total, area = total + layer.multiply_adds * area, 1
            else:
                total += layer.multiply_adds
        return total

    @property
    def saving(self) -> float:
        """How many times more multiply-adds full convolutions would take."""
        return self.full_convolution_multiply_adds / max(self.multiply_adds, 1)

    def _grouped(self, key: Callable[[LayerCost], str]) -> dict[str, "Cost"]:
        groups = defaultdict(list)
        for layer in self.layers:
            groups[key(layer)].append(layer)
        return {name: Cost(tuple(group)) for name, group in groups.items()}

    def __repr__(self) -> str:
        return f"Cost(parameters={self.parameters:_}, multiply_adds={self.multiply_adds:_})"


class _Shape(NamedTuple):
    side: int
    channels: int


class _CountingKit:
    """Passes shapes through the network's wiring and notes what each part would cost."""

    def __init__(self) -> None:
        self.layers: list[LayerCost] = []

    def _add(self, name: str, kind: str, inputs: int, kernel: int, output: _Shape) -> _Shape:
        size = kernel**2 * inputs * output.channels
        self.layers.append(LayerCost(f"{name}_conv", kind, size, size * output.side**2, kernel**2))
        self.layers.append(LayerCost(f"{name}_norm", "batch norm", 2 * output.channels))
        return output

    def convolution(
        self, x: _Shape, name: str, channels: int, kernel: int, stride: int, activation: str | None
    ) -> _Shape:
        output = _Shape(math.ceil(x.side / stride), channels)
        return self._add(name, "pointwise" if kernel == 1 else "full", x.channels, kernel, output)

    def depthwise(self, x: _Shape, name: str, kernel: int, stride: int, activation: str) -> _Shape:
        output = _Shape(math.ceil(x.side / stride), x.channels)
        return self._add(name, "depthwise", 1, kernel, output)

    def squeeze_excite(self, x: _Shape, name: str, hidden: int, activation: str) -> _Shape:
        size = 2 * hidden * x.channels
        self.layers.append(LayerCost(name, "squeeze-excite", size + hidden + x.channels, size))
        return x

    def shortcut(self, x: _Shape, skipped: _Shape, name: str, drop_rate: float) -> _Shape:
        return x


def _count_architecture(architecture: Architecture) -> list[LayerCost]:
    kit = _CountingKit()
    features = body(kit, _Shape(architecture.framing.size, 3), architecture).channels
    if classes := architecture.classes:
        kit.layers.append(
            LayerCost("logits", "dense", (features + 1) * classes, features * classes)
        )
    return kit.layers


def _count_layers(model: keras.Model) -> Iterator[LayerCost]:
    """Counts the layers really there, so that a user's own head or cut is included."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _count_layers(layer)
            continue
        fixed = re.compile("moving_|conventions")
        parameters = sum(math.prod(w.shape) for w in layer.weights if not fixed.match(w.name))
        if isinstance(layer, layers.SqueezeExcite):
            size = 2 * math.prod(layer.reduce_kernel.shape)
            yield LayerCost(layer.name, "squeeze-excite", parameters, size)
        elif isinstance(layer, keras.layers.BatchNormalization):
            yield LayerCost(layer.name, "batch norm", parameters)
        elif isinstance(
            layer, keras.layers.Conv2D | keras.layers.DepthwiseConv2D | keras.layers.Dense
        ):
            yield _count_kernel(layer, parameters)
        elif parameters:
            raise UserError(f"cost cannot count the {type(layer).__name__} layer {layer.name!r}.")


def _count_kernel(layer: keras.Layer, parameters: int) -> LayerCost:
    positions = layer.output.shape[1:-1]
    if None in positions:
        raise UserError("cost needs the input size: build the model with a full input_shape.")
    area = math.prod(layer.kernel.shape[:-2])
    if isinstance(layer, keras.layers.Conv2D):
        kind = "pointwise" if area == 1 else "full"
    else:
        kind = "dense" if isinstance(layer, keras.layers.Dense) else "depthwise"
    return LayerCost(layer.name, kind, parameters, math.prod(layer.kernel.shape + positions), area)


def cost(model: keras.Model | Architecture) -> Cost:
    """Count a model or an architecture. One built for any size is counted at its usual size."""
    if isinstance(model, Architecture):
        return Cost(tuple(_count_architecture(model)))
    if None in model.inputs[0].shape[1:]:
        architecture = describe(model).architecture
        if model.name == architecture.name:
            return cost(architecture)
    return Cost(tuple(_count_layers(model)))
