"""What a search may vary, and the architecture that each choice stands for."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import (
    EFFICIENTNET_STAGES,
    efficientnet,
    mobilenet_v1,
    released_scaling,
)
from keras_effnet.errors import UserError, require_choice, require_number, require_whole
from keras_effnet.scaling import BASE_SIZE, MAX_SIZE, MIN_SIZE, Scaling, compound_scaling

Values = dict[str, Any]
_MOST_CANDIDATES = 2000
# How far from 2 the paper's own constants put alpha x beta² x gamma², rounded up.
_DOUBLING_TOLERANCE = 0.1


class Space:
    """A grid of `dimensions`. Subclass it, with `architecture`, for a space of your own.

    `family` is the model whose checkpoint the trials start from. `values` replaces the choices
    of some dimensions. With no `default_trials`, a search tries the whole grid.
    """

    name = "custom"
    family: Architecture = efficientnet()
    defaults: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    default_trials: int | None = None

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self.dimensions = dict(self.defaults)
        for name, given in (values or {}).items():
            require_choice(f"A dimension of the {self.name} space", name, self.defaults)
            is_several = isinstance(given, Iterable) and not isinstance(given, str)
            choices = tuple(dict.fromkeys(given if is_several else [given]))
            if not choices:
                raise UserError(f"Give {name} at least one value.")
            self.dimensions[name] = tuple(self._like_defaults(name, x) for x in choices)
            for choice in self.dimensions[name]:  # refuses those out of range
                self.architecture({x: all[0] for x, all in self.defaults.items()} | {name: choice})

    def _like_defaults(self, name: str, choice: Any) -> Any:
        """Keras Tuner wants one type in a dimension."""
        kind = type(self.defaults[name][0])
        if kind is not str:
            require_number(name, choice, -1e9, 1e9)
            if kind is int and choice != int(choice):
                raise UserError(f"{name} takes whole numbers; got {choice!r}.")
        return kind(choice)

    def architecture(self, values: Values) -> Architecture:
        raise NotImplementedError

    def completed(self, values: Values) -> Values | None:
        """With any values that follow from these, or None if they do not go together."""
        return values

    def candidates(self) -> list[Values]:
        """The whole grid."""
        if (count := math.prod(map(len, self.dimensions.values()))) > _MOST_CANDIDATES:
            raise UserError(f"The grid has {count:,} points; the limit is {_MOST_CANDIDATES:,}.")
        grid = itertools.product(*self.dimensions.values())
        points = (self.completed(dict(zip(self.dimensions, x, strict=True))) for x in grid)
        if not (found := [point for point in points if point]):
            raise UserError(f"No values of the {self.name} space go together.")
        return found

    def extremes(self) -> list[Values]:
        """Enough candidates to hold the smallest and the one with the largest input."""
        return self.candidates()


def _at_pixels(architecture: Architecture, resolution: int) -> Architecture:
    require_whole("resolution, the input side in pixels,", resolution, MIN_SIZE, MAX_SIZE)
    return architecture.at_size(resolution)


class MobileNetSpace(Space):
    """The MobileNet paper's grid."""

    name, family = "mobilenet", mobilenet_v1()
    defaults: ClassVar = {
        "alpha": (0.25, 0.5, 0.75, 1.0),
        "rho": tuple(size / BASE_SIZE for size in (128, 160, 192, 224)),
    }

    def architecture(self, values: Values) -> Architecture:
        return mobilenet_v1(values["alpha"], values["rho"])


class EfficientNetSpace(Space):
    """The depth and width of `phi`, its channels times `width`, at `resolution` pixels."""

    name, default_trials = "efficientnet", 8
    defaults: ClassVar = {
        "phi": (-4.0, -3.0, -2.0, -1.0, 0.0, 1.0, 3.0),
        "width": (0.5, 0.75, 1.0),
        "resolution": (64, 96, 128, 144, 160, 192, 224, 288),
    }

    def architecture(self, values: Values) -> Architecture:
        phi, width = values["phi"], Scaling(width=values["width"])
        scaled = (
            efficientnet(phi)
            if width.width == 1
            else efficientnet(scaling=released_scaling(phi) * width)
        )
        return _at_pixels(scaled, values["resolution"])


class CompoundSpace(Space):
    """A small baseline, scaled by alpha, beta and gamma to the power phi.

    gamma is whatever makes alpha x beta² x gamma² equal 2.
    """

    name = "compound"
    baseline = Scaling(depth=0.5, width=0.5, resolution=96 / BASE_SIZE)
    defaults: ClassVar = {
        "alpha": (1.0, 1.2, 1.4, 2.0),
        "beta": (1.0, 1.1, 1.2, 1.4),
        "phi": (1.0, 2.0, 3.0),
    }

    def _gamma(self, values: Values) -> float:
        for name in ("alpha", "beta"):
            require_number(name, values[name], 1, 2)
        return round(math.sqrt(max(1, 2 / values["alpha"] / values["beta"] ** 2)), 2)

    def completed(self, values: Values) -> Values | None:
        gamma = self._gamma(values)
        growth = values["alpha"] * (values["beta"] * gamma) ** 2
        return {**values, "gamma": gamma} if abs(growth - 2) < _DOUBLING_TOLERANCE else None

    def architecture(self, values: Values) -> Architecture:
        constants = {"alpha": values["alpha"], "beta": values["beta"], "gamma": self._gamma(values)}
        return efficientnet(scaling=self.baseline * compound_scaling(values["phi"], **constants))


_STAGE_CHOICES = {
    "kernel": (3, 5),
    "expansion": (3, 6),
    "squeeze": (0.0, 0.25),
    "width": (0.75, 1.0, 1.25),
    "repeats": (-1, 0, 1),
}


class ArchitectureSpace(Space):
    """The space that B0 came from. `width` multiplies B0's, and `repeats` is added to B0's."""

    name, default_trials = "architecture", 12
    defaults: ClassVar = {
        **{
            f"stage{number}_{part}": choices
            for number, stage in enumerate(EFFICIENTNET_STAGES, start=1)
            for part, choices in _STAGE_CHOICES.items()
            if part != "expansion" or stage.expansion > 1
        },
        "resolution": (64, 96, 128, 160, 192, 224),
    }

    def architecture(self, values: Values) -> Architecture:
        stages = []
        for number, stage in enumerate(EFFICIENTNET_STAGES, start=1):
            kernel, expansion, squeeze, width, repeats = (
                values.get(f"stage{number}_{part}", 1) for part in _STAGE_CHOICES
            )
            require_choice("kernel", kernel, (3, 5, 7))
            require_whole("expansion", expansion, min(2, stage.expansion), 8)
            require_number("squeeze", squeeze, 0, 1)
            require_whole("repeats", repeats, -4, 8)
            stages.append(
                stage._replace(
                    kernel=kernel,
                    expansion=expansion,
                    squeeze=squeeze,
                    channels=Scaling(width=width).channels(stage.channels),
                    repeats=max(1, stage.repeats + repeats),
                )
            )
        found = replace(efficientnet(baseline=tuple(stages)), name="efficientnet-searched")
        return _at_pixels(found, values["resolution"])

    def extremes(self) -> list[Values]:
        """At each resolution, the least of everything and the choices nearest to B0's."""
        b0: Values = {
            f"stage{number}_{part}": value
            for number, stage in enumerate(EFFICIENTNET_STAGES, start=1)
            for part, value in {**stage._asdict(), "width": 1, "repeats": 0}.items()
        }
        least = {name: min(choices) for name, choices in self.dimensions.items()}
        nearest = {
            name: min(choices, key=lambda choice: abs(choice - b0.get(name, 0)))
            for name, choices in self.dimensions.items()
        }
        sizes = sorted(self.dimensions["resolution"])
        return [{**shape, "resolution": size} for shape in (least, nearest) for size in sizes]


SPACES = {
    space.name: space
    for space in (EfficientNetSpace, MobileNetSpace, CompoundSpace, ArchitectureSpace)
}


def space_of(space: str | Space, values: Mapping[str, Any] | None) -> Space:
    if isinstance(space, Space):
        return type(space)({**space.dimensions, **values}) if values else space
    require_choice("space", space, SPACES)
    return SPACES[space](values)
