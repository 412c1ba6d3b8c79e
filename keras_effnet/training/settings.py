"""Training settings: the defaults that follow from the data, and the papers' for ImageNet."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import Architecture, Framing
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.splits import Splits
from keras_effnet.errors import UserError, require_choice, require_number, require_whole
from keras_effnet.scaling import BASE_SIZE

_RATE_PER_IMAGE = 0.016 / 256
_WARMUP_EPOCHS = 5
# The images at 224 pixels that one device takes at once. Larger models take fewer.
_PART_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class Staircase:
    factor: float
    every_epochs: float


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that decides a run besides its model and data.

    Args:
        pretrained, probe: With both, the new classifier starts from a linear probe.
        optimizer: "adamw", or "rmsprop", for which `weight_decay` is an L2 penalty.
        staircase: The rate's decay. With none, it follows a cosine.
        average: The decay of a moving average of the weights, or 0.
        calibrated: Whether the model gets fresh statistics, its best crop and a temperature.
        feature_loss_weight: As in `Trainer`.
        zero_init_residual: Whether blocks with a shortcut start by adding nothing.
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
    feature_loss_weight: float = 0.0
    zero_init_residual: bool = False

    def __post_init__(self) -> None:
        require_choice("optimizer", self.optimizer, ("adamw", "rmsprop"))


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


def for_data(start: Checkpoint, splits: Splits) -> Checkpoint:
    """`start` at the data's framing, under a new classifier unless it has the data's classes."""
    start, names = start.with_framing(splits.framing), splits.class_names
    knows_them = start.description.class_names == names
    return start if knows_them else start.with_new_head(len(names), names)


def default_settings(
    start: Checkpoint, splits: Splits, choices: Choices | None = None, replicas: int = 1
) -> Settings:
    """The settings of `train`. The fewer the images, the more epochs."""
    start, choices, images = for_data(start, splits), choices or Choices(), len(splits.train)
    architecture, framing = start.architecture, splits.framing
    pretrained, inherited = bool(start.weights), bool(start.inherited_from)
    parts = replicas * choices.accumulation
    batch_size = _batch_size(images, pretrained, choices.batch_size, parts)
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
        probe=not start.weights.classifier,
        zero_init_residual=not pretrained,
        accumulation=choices.accumulation,
        seed=choices.seed,
    )


class _Paper(NamedTuple):
    epochs: int
    batch_size: int
    staircase: Staircase
    decays_depthwise: bool
    rand_augment: float


_PAPERS = {
    # Tan and Le (arXiv 1905.11946), with RandAugment.
    "efficientnet": _Paper(350, 2048, Staircase(factor=0.97, every_epochs=2.4), True, 9.0),
    # Howard et al. (arXiv 1704.04861), with the figures that it omits from Model Garden.
    "mobilenet": _Paper(500, 4096, Staircase(factor=0.94, every_epochs=2.5), False, 0.0),
}


def _accumulation(architecture: Architecture, batch_size: int, replicas: int) -> int:
    """The fewest parts that bring a device's share of a batch down to about `_PART_SIZE`."""
    share = batch_size // replicas
    most = max(8, _PART_SIZE * (BASE_SIZE / architecture.framing.size) ** 3)
    return next(n for n in range(math.ceil(share / most), share + 1) if share % n == 0)


def paper_settings(
    paper: str,
    architecture: Architecture,
    images: int,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    accumulation: int | None = None,
    replicas: int = 1,
) -> Settings:
    """The settings of the "efficientnet" or the "mobilenet" paper, for so many training images."""
    require_choice("paper", paper, _PAPERS)
    own = _PAPERS[paper]
    epochs = own.epochs if epochs is None else epochs
    batch_size = own.batch_size if batch_size is None else batch_size
    require_whole("epochs", epochs, 1, 100_000)
    require_whole("batch_size", batch_size, 2, 65_536)
    require_even_parts(batch_size, replicas * (accumulation or 1))
    return Settings(
        epochs=epochs,
        steps_per_epoch=max(1, images // batch_size),
        batch_size=batch_size,
        accumulation=accumulation or _accumulation(architecture, batch_size, replicas),
        learning_rate=_RATE_PER_IMAGE * batch_size,
        warmup_share=min(_WARMUP_EPOCHS / epochs, 0.5),
        staircase=own.staircase,
        optimizer="rmsprop",
        weight_decay=1e-5,
        decays_depthwise=own.decays_depthwise,
        label_smoothing=0.1,
        average=0.9999,
        augmentation=Augmentation(
            size=architecture.framing.size,
            paper_crop=True,
            min_area=0.08,
            flip=True,
            rand_augment=own.rand_augment,
        ),
        frozen_stages=0,
        frozen_statistics=False,
        pretrained=False,
        calibrated=False,
        seed=0,
    )
