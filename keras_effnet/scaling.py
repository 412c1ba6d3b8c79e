"""Compound scaling and the rounding rules of the EfficientNet paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_effnet.errors import require_number

BASE_SIZE = 224
MIN_SIZE, MAX_SIZE = 8, 4096
MIN_PHI, MAX_PHI = -10, 10
MIN_WIDTH, MAX_WIDTH = 0.01, 8


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Multipliers of a baseline's block repeats, channels and 224-pixel input side."""

    depth: float = 1.0
    width: float = 1.0
    resolution: float = 1.0

    def __post_init__(self) -> None:
        require_number("depth", self.depth, 0.01, 10)
        require_number("width", self.width, MIN_WIDTH, MAX_WIDTH)
        require_number("resolution", self.resolution, MIN_SIZE / BASE_SIZE, MAX_SIZE / BASE_SIZE)

    @property
    def size(self) -> int:
        """The input side in pixels."""
        return round(BASE_SIZE * self.resolution)

    def channels(self, base: int) -> int:
        """Scale to the nearest multiple of 8, going one higher if that lost over 10%."""
        exact = base * self.width
        rounded = max(8, int(exact + 4) // 8 * 8)
        return rounded + 8 if rounded < 0.9 * exact else rounded

    def repeats(self, base: int) -> int:
        """Scale and round up, ignoring floating-point dust."""
        return math.ceil(round(base * self.depth, 9))

    def __mul__(self, other: "Scaling") -> "Scaling":
        return Scaling(**{name: own * getattr(other, name) for name, own in vars(self).items()})


def compound_scaling(
    phi: float, *, alpha: float = 1.2, beta: float = 1.1, gamma: float = 1.15
) -> Scaling:
    """The paper's formula: depth alpha^phi, width beta^phi, resolution gamma^phi."""
    require_number("phi", phi, MIN_PHI, MAX_PHI)
    for name, constant in {"alpha": alpha, "beta": beta, "gamma": gamma}.items():
        require_number(name, constant, 1, 10)
    return Scaling(depth=alpha**phi, width=beta**phi, resolution=gamma**phi)


def table_scaling(table: Sequence[Scaling], phi: float) -> Scaling:
    """Row `phi` of a published table: linear between rows, the formula beyond its ends."""
    require_number("phi", phi, MIN_PHI, MAX_PHI)
    columns = {name: [getattr(row, name) for row in table] for name in vars(table[0])}
    within = Scaling(**{x: float(np.interp(phi, range(len(table)), columns[x])) for x in columns})
    return within * compound_scaling(phi - min(max(phi, 0), len(table) - 1))
