"""An architecture's layers, their weights' shapes and their cost, known without building it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from keras_effnet.architecture.description import CLASSIFIER, Architecture, Part
from keras_effnet.architecture.wiring import Spec, body

Shape = tuple[int, ...]


class Kind(StrEnum):
    FULL = "full"
    POINTWISE = "pointwise"
    DEPTHWISE = "depthwise"
    NORM = "batch norm"
    GATE = "squeeze-excite"
    DENSE = "dense"


class Layer(NamedTuple):
    """Its kernels apply at so many `positions` of an image. With no weights, it has no kind."""

    name: str
    part: Part | None
    kind: Kind | None = None
    shapes: Sequence[Shape] = ()
    positions: int = 1


class _Map(NamedTuple):
    side: int
    channels: int


class _ShapeKit:
    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def _add(self, x: _Map, spec: Spec, kind: Kind, outputs: int, channels: int) -> _Map:
        part, side = spec.part, math.ceil(x.side / spec.stride)
        kernel = spec.kernel, spec.kernel, x.channels, outputs
        if spec.stride > 1:
            self.layers.append(Layer(part.pad, part))
        self.layers.append(Layer(part.convolution, part, kind, [kernel], side**2))
        self.layers.append(Layer(part.norm, part, Kind.NORM, [(channels,)] * 4))
        return _Map(side, channels)

    def convolution(self, x: _Map, spec: Spec) -> _Map:
        kind = Kind.POINTWISE if spec.kernel == 1 else Kind.FULL
        return self._add(x, spec, kind, spec.channels, spec.channels)

    def depthwise(self, x: _Map, spec: Spec) -> _Map:
        return self._add(x, spec, Kind.DEPTHWISE, 1, x.channels)

    def squeeze_excite(self, x: _Map, spec: Spec) -> _Map:
        wide, narrow = x.channels, spec.channels
        shapes = [(wide, narrow), (narrow,), (narrow, wide), (wide,)]
        self.layers.append(Layer(spec.part.name, spec.part, Kind.GATE, shapes))
        return x

    def shortcut(self, x: _Map, skipped: _Map, spec: Spec) -> _Map:
        self.layers += [Layer(name, spec.part) for name in (spec.part.drop, spec.part.name)]
        return x


def layers_of(architecture: Architecture) -> list[Layer]:
    """Each layer that a part may have, in order."""
    features = body(kit := _ShapeKit(), _Map(architecture.framing.size, 3), architecture).channels
    if classes := architecture.classes:
        shapes = [(features, classes), (classes,)]
        kit.layers.append(Layer(CLASSIFIER.name, CLASSIFIER, Kind.DENSE, shapes))
    return kit.layers


def parts_by_layer(architecture: Architecture) -> dict[str, Part]:
    """The block and role of each layer, by its name."""
    return {layer.name: layer.part for layer in layers_of(architecture) if layer.part}


@dataclass(frozen=True)
class LayerCost:
    """One layer's share. `kind` is the layer type, such as "depthwise"."""

    name: str
    kind: str
    parameters: int
    multiply_adds: int
    kernel_area: int
    part: Part | None

    @classmethod
    def of(cls, layer: Layer) -> "LayerCost":
        # A batch norm's last two weights are its statistics.
        sizes = [*map(math.prod, layer.shapes[: -2 if layer.kind is Kind.NORM else None])]
        kernels = sum(math.prod(shape) for shape in layer.shapes if shape[1:])
        work, area = kernels * layer.positions, math.prod(layer.shapes[0][:-2])
        return cls(layer.name, str(layer.kind), sum(sizes), work, area, layer.part)

    @property
    def stage(self) -> str:
        number = self.part.stage if self.part else None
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
            if layer.kind == Kind.DEPTHWISE:
                area = layer.kernel_area
            elif layer.kind == Kind.POINTWISE:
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


def count(layers: Iterable[Layer]) -> Cost:
    return Cost(tuple(LayerCost.of(layer) for layer in layers if layer.kind))


def cost(architecture: Architecture) -> Cost:
    return count(layers_of(architecture))
