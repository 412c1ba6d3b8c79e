"""Limits on a model's cost, checked before it has any weights."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint, Weights
from keras_effnet.architecture.cost import Kind, cost, layers_of
from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.errors import UserError, require_choice, require_number
from keras_effnet.runtime.attachments import FINGERPRINT_SHARE
from keras_effnet.runtime.timing import side_by_side

LIMITS = ("multiply_adds", "parameters", "megabytes", "milliseconds")
# The most bytes that a .tflite file spends on a weight, an output channel and a layer.
_BYTES = {"float32": (4, 4, 700), "float16": (2, 2, 900), "int8": (1, 16, 900)}
_BYTES_A_CLASS_NAME, _BYTES_BESIDES = 64, 4000
# Each holds its weights, and more would take memory that grows with the trials.
_TIMED_TOGETHER = 16


def _stand_in(architecture: Architecture) -> Checkpoint:
    """With weights of the right shapes."""
    layers = (layer for layer in layers_of(architecture) if layer.kind)
    arrays = {x.name: [np.full(shape, 0.01, "float32") for shape in x.shapes] for x in layers}
    return Checkpoint(Description(architecture), Weights.of_layers(architecture, arrays))


def latencies_of(architectures: Sequence[Architecture], rounds: int = 5) -> list[float]:
    """Milliseconds for one image in float32 LiteRT, measured here and now."""
    starts = range(0, len(architectures), _TIMED_TOGETHER)
    groups = (architectures[start : start + _TIMED_TOGETHER] for start in starts)
    return [ms for group in groups for ms in side_by_side(*map(_stand_in, group), rounds=rounds)]


@cache
def latency_of(architecture: Architecture) -> float:
    """Measured once, so that a budget's verdict stands."""
    return latencies_of([architecture], rounds=3)[0]


def most_bytes(architecture: Architecture, precision: str) -> int:
    """A close upper bound on the size of the .tflite file."""
    a_weight, a_channel, a_layer = _BYTES[precision]
    total = _BYTES_BESIDES + _BYTES_A_CLASS_NAME * architecture.classes
    for layer in layers_of(architecture):
        for shape in layer.shapes[: 1 if layer.kind is Kind.NORM else None]:
            total += a_layer + int(np.prod(shape)) * (a_weight if shape[1:] else a_channel)
    return round(total * (1 + FINGERPRINT_SHARE))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that a model may cost; None is no limit.

    `megabytes` is the size of a .tflite file at `precision`. `milliseconds` is the float32
    file's latency for one image, as measured on this machine.
    """

    multiply_adds: float | None = None
    parameters: float | None = None
    megabytes: float | None = None
    milliseconds: float | None = None
    precision: str = "float32"

    def __post_init__(self) -> None:
        require_choice("The file's precision", self.precision, _BYTES)
        for name, limit in self.limits.items():
            require_number(f"The budget's {name}", limit, 1e-6, 1e15)

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in LIMITS if (limit := getattr(self, name)) is not None}

    def _spent(self, architecture: Architecture, name: str) -> float:
        if name == "megabytes":
            return most_bytes(architecture, self.precision) / 1e6
        if name == "milliseconds":
            return latency_of(architecture)
        return getattr(cost(architecture), name)

    def excess(self, architecture: Architecture, *, timed: bool = True) -> str | None:
        """The first limit that is broken, in words."""
        for name, limit in self.limits.items():
            is_checked = timed or name != "milliseconds"
            if is_checked and (spent := self._spent(architecture, name)) > limit:
                amount = f"{spent:,.0f}" if spent > 99 else f"{spent:.3g}"
                return f"{amount} {name.replace('_', '-')}, over {limit:,.12g}"
        return None

    def allows(self, architecture: Architecture) -> bool:
        return self.excess(architecture) is None

    def largest(self, architectures: Sequence[Architecture]) -> Architecture:
        """The one with the most multiply-adds that fits. Only a few are timed."""
        ranked = sorted(architectures, key=lambda architecture: cost(architecture).multiply_adds)
        counted = [a for a in ranked if not self.excess(a, timed=False)]
        if end := bisect.bisect(counted, False, key=lambda a: not self.allows(a)):
            return counted[end - 1]
        least = (counted or ranked)[0]
        raise UserError(
            f"No model fits the budget. The smallest, {least.name} at {least.framing.size} "
            f"pixels, has {self.excess(least)}."
        )
