"""Training settings, and the defaults that follow from the data."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_effnet.architecture.description import Architecture, Framing
from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.decoding import header_size, pillow_settings
from keras_effnet.data.example import Example
from keras_effnet.errors import UserError, require_number, require_whole

# Pretrained layers expect large subjects, so thumbnails are enlarged this much; else half of it.
_MAX_ENLARGEMENT = 4
_MIN_DEFAULT_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class Staircase:
    factor: float
    every_epochs: float


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run besides its model and data.

    `optimizer` is "adamw", or "rmsprop", for which `weight_decay` is an L2 penalty. The rate
    follows a cosine unless there is a `staircase`. `average` is the decay of a weight average.
    A `calibrated` model gets fresh statistics, its best crop and a temperature at the end.
    With `probe`, a pretrained model's classifier starts from a linear probe.
    `imitation` is `Trainer`'s. With `silent_branches`, shortcut blocks start by adding nothing.
    """

    epochs: int
    steps_per_epoch: int
    batch_size: int
    learning_rate: float
    augmentation: Augmentation
    frozen_stages: int
    frozen_statistics: bool
    pretrained: bool
    seed: int
    frozen_depthwise: bool = False
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    warmup_share: float = 0.1
    optimizer: str = "adamw"
    staircase: Staircase | None = None
    decays_depthwise: bool = True
    accumulation: int = 1
    average: float = 0.0
    calibrated: bool = True
    probe: bool = True
    distilled: bool = False
    imitation: float = 0.0
    silent_branches: bool = False


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The settings that a user may fix. None leaves one to the defaults."""

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    frozen_stages: int | None = None
    accumulation: int = 1
    flip: bool = False
    rand_augment: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "epochs": (1, 100_000),
            "batch_size": (2, 65_536),
            "frozen_stages": (0, 7),
            "accumulation": (1, 32_768),
            "seed": (0, 2**31 - 1),
        }
        for name, (low, high) in limits.items():
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), low, high)
        for name in ("rand_augment", "mixup", "cutmix"):
            require_number(name, getattr(self, name), 0, 10)
        if self.learning_rate is not None:
            require_number("learning_rate", self.learning_rate, 1e-8, 1)


def require_even_parts(batch_size: int, parts: int) -> None:
    """Batch norm needs two images or more in each part of a batch."""
    if batch_size % parts or batch_size < 2 * parts:
        raise UserError(
            f"A batch is taken in {parts} parts (devices times accumulation), so batch_size must "
            f"be a multiple of {parts}, and at least {2 * parts}; got {batch_size}."
        )


@pillow_settings()
def default_framing(
    framing: Framing, examples: Sequence[Example], size: int | None, *, pretrained: bool = True
) -> Framing:
    """Photos get the model's own size; thumbnails get a smaller one and keep their edges."""
    sources = [example.source for example in examples[:: max(1, len(examples) // 100)]]
    shapes = [s.shape[:2] if isinstance(s, np.ndarray) else header_size(s) for s in sources]
    typical = statistics.median([min(shape) for shape in shapes if shape] or [framing.size])
    if framing.crop == 1:  # an earlier run's choice, which this data may not share
        framing = replace(framing, crop=paper_framing(framing.size).crop)
    if typical < _MIN_DEFAULT_SIZE:
        enlargement = _MAX_ENLARGEMENT if pretrained else _MAX_ENLARGEMENT / 2
        enough = max(_MIN_DEFAULT_SIZE, 32 * math.ceil(enlargement * typical / 32))
        framing = replace(framing, size=min(framing.size, enough), crop=1.0)
    return framing if size is None else replace(framing, size=size)


def training_size(framing: Framing) -> int:
    """Random crops enlarge a photo's subject, so a smaller size matches the evaluation's."""
    if framing.crop == 1 or framing.size <= 128:
        return framing.size
    step = 32 if framing.size >= 224 else 16
    return step * round(framing.size * 0.85 / step)


def _batch_size(images: int, pretrained: bool, chosen: int | None, parts: int) -> int:
    if chosen:
        require_even_parts(chosen, parts)
    usual = 16 if images < 10_000 else 32 if pretrained else 128
    size = min(chosen or max(usual, 8 * parts), images)
    return max(size // parts, 2) * parts


def default_settings(
    images: int,
    architecture: Architecture,
    *,
    pretrained: bool,
    inherited: bool = False,
    choices: Choices | None = None,
    replicas: int = 1,
) -> Settings:
    """Settings for `images` training images: the fewer they are, the more epochs."""
    choices, framing = choices or Choices(), architecture.framing
    batch_size = _batch_size(
        images, pretrained, choices.batch_size, replicas * choices.accumulation
    )
    epochs = round(np.clip(315 / math.sqrt(images), 3, 20)) * (1 + inherited)
    if not pretrained:
        epochs = round(np.clip(1900 / math.sqrt(images), 8, 100))
    is_photo = framing.crop < 1
    is_intact = pretrained and not inherited
    frozen_stages = 3 if is_intact and is_photo else 0
    if choices.frozen_stages is not None:
        frozen_stages = choices.frozen_stages
    # ImageNet's statistics suit photos, and keeping them generalises best. ReLU6 networks are
    # left out: a dead channel's variance is near 0, and would magnify any update.
    frozen_statistics = is_intact and is_photo and architecture.activation == "swish"
    rate = 4e-4 if frozen_statistics else 6e-4 if is_intact else 1e-3 if pretrained else 3e-3
    return Settings(
        epochs=choices.epochs or epochs,
        steps_per_epoch=math.ceil(images / batch_size),
        batch_size=batch_size,
        learning_rate=choices.learning_rate or rate * math.sqrt(batch_size / 16),
        augmentation=Augmentation(
            size=training_size(framing),
            min_area=0.15 if is_photo else 0.75,
            lighting=0.2,
            flip=choices.flip,
            rand_augment=choices.rand_augment,
            mixup=choices.mixup,
            cutmix=choices.cutmix,
        ),
        frozen_stages=frozen_stages,
        frozen_statistics=frozen_statistics,
        # They have 4% of the weights, and their gradients take 12% of a step.
        frozen_depthwise=frozen_statistics and frozen_stages > 0,
        pretrained=pretrained,
        silent_branches=not pretrained,
        accumulation=choices.accumulation,
        seed=choices.seed,
    )
