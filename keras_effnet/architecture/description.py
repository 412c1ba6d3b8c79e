"""Frozen, JSON-serialisable descriptions of networks, and the names of their parts."""

import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

import msgspec

from keras_effnet.errors import UserError, require_choice, require_number, require_whole
from keras_effnet.files import FORMAT_VERSION, require_known_format, to_json
from keras_effnet.scaling import MAX_SIZE, MIN_SIZE


class Role(StrEnum):
    STEM = "stem"
    EXPAND = "expand"
    DEPTHWISE = "depthwise"
    GATE = "se"
    PROJECT = "project"
    SHORTCUT = "add"
    HEAD = "head"
    CLASSIFIER = "logits"


class Part(NamedTuple):
    """A convolution with its batch norm, a squeeze-excite gate, a shortcut or the classifier.

    Layer names follow from it, and are never parsed. `stage` is 0 for the stem, and None after the
    last block.
    """

    role: Role
    block: str = ""
    stage: int | None = None

    @property
    def name(self) -> str:
        return f"{self.block}_{self.role}" if self.block else self.role.value

    @property
    def convolution(self) -> str:
        return f"{self.name}_conv"

    @property
    def norm(self) -> str:
        return f"{self.name}_norm"

    @property
    def pad(self) -> str:
        return f"{self.name}_pad"

    @property
    def drop(self) -> str:
        return f"{self.block}_drop"

    def sibling(self, role: Role) -> "Part":
        """Another part of the same block."""
        return self._replace(role=role)


STEM, HEAD, CLASSIFIER = Part(Role.STEM, stage=0), Part(Role.HEAD), Part(Role.CLASSIFIER)


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """What a set of weights assumes beyond its shapes. The defaults are EfficientNet's."""

    padding: str = "same"
    epsilon: float = 1e-3
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        require_choice("padding", self.padding, ("same", "symmetric"))
        require_number("epsilon", self.epsilon, 1e-12, 1)
        for name in ("mean", "deviation"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        if len(self.mean) != 3 or len(self.deviation) != 3 or min(self.deviation) <= 0:
            raise UserError("mean and deviation take three numbers each, the deviations above 0.")


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How a picture becomes an input: a centre square, `crop` of its short side, at `size`."""

    size: int
    crop: float
    interpolation: str = "bicubic"

    def __post_init__(self) -> None:
        require_whole("size", self.size, MIN_SIZE, MAX_SIZE)
        require_number("crop", self.crop, 0.1, 1)
        require_choice("interpolation", self.interpolation, ("bicubic", "bilinear"))
        object.__setattr__(self, "size", int(self.size))

    @property
    def short_side(self) -> int:
        """The short side that a picture is resized to before the centre is cut out."""
        return int(self.size / self.crop + 1e-6)


@dataclass(frozen=True, kw_only=True)
class Block:
    """An inverted bottleneck with exact channel counts; 0 leaves a part out."""

    name: str
    stage: int
    kernel: int
    stride: int
    channels: int
    expanded: int = 0
    squeezed: int = 0
    shortcut: bool = False
    activate_output: bool = False
    separable: bool = True
    drop_rate: float = field(default=0.0, compare=False)

    def part(self, role: Role) -> Part:
        return Part(role, self.name, self.stage)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything that the builder needs. `classes` 0 means no classifier."""

    name: str
    stem: int
    blocks: tuple[Block, ...]
    head: int
    activation: str
    dropout: float
    framing: Framing
    conventions: Conventions
    classes: int = 1000

    @property
    def stages(self) -> dict[int, list[Block]]:
        return {n: list(blocks) for n, blocks in groupby(self.blocks, lambda block: block.stage)}

    def has_body_of(self, other: "Architecture") -> bool:
        """Whether the two share all their weights but the classifier's."""
        parts = ("stem", "blocks", "head", "activation")
        return all(getattr(self, part) == getattr(other, part) for part in parts)

    def at_size(self, size: int) -> "Architecture":
        """The same network and crop for another input side."""
        return replace(self, framing=replace(self.framing, size=size))


@dataclass(frozen=True)
class Description:
    """What travels inside a model file. `class_names` is empty if the outputs have none."""

    architecture: Architecture
    class_names: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names, or else the class indices as text."""
        return self.class_names or tuple(map(str, range(self.architecture.classes)))

    def to_json(self) -> str:
        return to_json({"format_version": FORMAT_VERSION, **vars(self)})

    @classmethod
    def from_json(cls, text: str) -> "Description":
        stored = json.loads(text)
        require_known_format(stored["format_version"], "This model")
        try:
            return msgspec.convert(stored, cls, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"The model's description is damaged: {error}") from error
