"""The two families' tables, and the names that users give their members."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_effnet.architecture.description import Architecture, Block, Conventions, Framing
from keras_effnet.errors import UserError, require_choice, require_number
from keras_effnet.scaling import (
    BASE_SIZE,
    MAX_SIZE,
    MAX_WIDTH,
    MIN_SIZE,
    MIN_WIDTH,
    Scaling,
    table_scaling,
)


class Stage(NamedTuple):
    kernel: int
    expansion: int
    stride: int
    channels: int
    repeats: int
    # Squeeze-excite's width, as a share of the block's input. Only EfficientNet has it.
    squeeze: float = 0.25


EFFICIENTNET_STAGES = (
    Stage(kernel=3, expansion=1, stride=1, channels=16, repeats=1),
    Stage(kernel=3, expansion=6, stride=2, channels=24, repeats=2),
    Stage(kernel=5, expansion=6, stride=2, channels=40, repeats=2),
    Stage(kernel=3, expansion=6, stride=2, channels=80, repeats=3),
    Stage(kernel=5, expansion=6, stride=1, channels=112, repeats=3),
    Stage(kernel=5, expansion=6, stride=2, channels=192, repeats=4),
    Stage(kernel=3, expansion=6, stride=1, channels=320, repeats=1),
)
MOBILENET_STAGES = (
    Stage(kernel=3, expansion=1, stride=1, channels=64, repeats=1),
    Stage(kernel=3, expansion=1, stride=2, channels=128, repeats=2),
    Stage(kernel=3, expansion=1, stride=2, channels=256, repeats=2),
    Stage(kernel=3, expansion=1, stride=2, channels=512, repeats=6),
    Stage(kernel=3, expansion=1, stride=2, channels=1024, repeats=2),
)

# B0 to B7 as released.
WIDTHS = (1.0, 1.0, 1.1, 1.2, 1.4, 1.6, 1.8, 2.0)
DEPTHS = (1.0, 1.1, 1.2, 1.4, 1.8, 2.2, 2.6, 3.1)
SIZES = (224, 240, 260, 300, 380, 456, 528, 600)
DROPOUTS = (0.2, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.5)
LITE_SIZES = (224, 240, 260, 280, 300)

STOCHASTIC_DEPTH = 0.2
HALF_RANGE = Conventions(mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5))

NAMES = (
    *(f"efficientnet-b{phi}" for phi in range(len(SIZES))),
    *(f"efficientnet-lite{phi}" for phi in range(len(LITE_SIZES))),
    "efficientnet",
    "mobilenet-v1",
)


def paper_framing(size: int) -> Framing:
    """Both papers' evaluation crop."""
    return Framing(size=size, crop=size / (size + 32))


def _require_scaling(scaling: object, instead_of: str, given: bool) -> None:
    if not isinstance(scaling, Scaling):
        raise UserError(
            "scaling must be keras_effnet.Scaling(depth=, width=, resolution=) or "
            f"keras_effnet.compound_scaling(phi); got {scaling!r}."
        )
    if given:
        raise UserError(f"Give either scaling or {instead_of}, not both.")


def _rows(stages: list[Stage]) -> Iterator[tuple[str, int, Stage]]:
    """Each block's name, stage number and row. Only a stage's first block strides."""
    for number, stage in enumerate(stages, start=1):
        for index in range(1, stage.repeats + 1):
            row = stage if index == 1 else stage._replace(stride=1)
            yield f"block{number}_{index}", number, row


def _scaled(stages: tuple[Stage, ...], scaling: Scaling) -> list[Stage]:
    return [
        row._replace(channels=scaling.channels(row.channels), repeats=scaling.repeats(row.repeats))
        for row in stages
    ]


def released_scaling(phi: float, lite: bool = False) -> Scaling:
    """Row `phi` of the released table, interpolated or extended."""
    table = [
        Scaling(depth=DEPTHS[row], width=WIDTHS[row], resolution=size / BASE_SIZE)
        for row, size in enumerate(LITE_SIZES if lite else SIZES)
    ]
    return table_scaling(table, phi)


def efficientnet(
    phi: float | None = None,
    *,
    scaling: Scaling | None = None,
    lite: bool = False,
    baseline: tuple[Stage, ...] = EFFICIENTNET_STAGES,
) -> Architecture:
    """EfficientNet at `phi` in the released table, or at any `scaling` of B0."""
    if scaling is None:
        phi = 0 if phi is None else phi
        scaling = released_scaling(phi, lite)
        name = f"efficientnet-{'lite' if lite else 'b'}{phi:g}"
        dropouts = DROPOUTS[: len(LITE_SIZES if lite else SIZES)]
        dropout = float(np.interp(phi, range(len(dropouts)), dropouts))
    else:
        _require_scaling(scaling, "phi", phi is not None)
        name = f"efficientnet{'-lite' * lite}-d{scaling.depth:.3g}-w{scaling.width:.3g}"
        dropout = DROPOUTS[max(0, sum(width <= scaling.width + 1e-9 for width in WIDTHS) - 1)]

    stages = _scaled(baseline, scaling)
    if lite:
        stages[0], stages[-1] = stages[0]._replace(repeats=1), stages[-1]._replace(repeats=1)
    ends = Scaling() if lite else scaling
    stem = inputs = ends.channels(32)
    rows = list(_rows(stages))
    blocks = []
    for index, (block_name, number, row) in enumerate(rows):
        shortcut = row.stride == 1 and inputs == row.channels
        blocks.append(
            Block(
                name=block_name,
                stage=number,
                kernel=row.kernel,
                stride=row.stride,
                channels=row.channels,
                expanded=0 if row.expansion == 1 else inputs * row.expansion,
                squeezed=0 if lite else int(inputs * row.squeeze),
                shortcut=shortcut,
                drop_rate=STOCHASTIC_DEPTH * index / len(rows) if shortcut else 0.0,
            )
        )
        inputs = row.channels
    return Architecture(
        name=name,
        stem=stem,
        blocks=tuple(blocks),
        head=ends.channels(1280),
        activation="relu6" if lite else "swish",
        dropout=dropout,
        framing=paper_framing(scaling.size),
        conventions=HALF_RANGE if lite else Conventions(),
    )


def mobilenet_v1(
    alpha: float | None = None,
    rho: float | None = None,
    *,
    scaling: Scaling | None = None,
    shallow: bool = False,
    separable: bool = True,
) -> Architecture:
    """MobileNetV1 at width `alpha` and resolution `rho`, or at any `scaling`."""
    if scaling is None:
        alpha, rho = 1.0 if alpha is None else alpha, 1.0 if rho is None else rho
        require_number("alpha", alpha, MIN_WIDTH, MAX_WIDTH)
        require_number("rho", rho, MIN_SIZE / BASE_SIZE, MAX_SIZE / BASE_SIZE)
        scaling = Scaling(width=alpha, resolution=rho)
    else:
        _require_scaling(scaling, "alpha and rho", alpha is not None or rho is not None)

    stages = _scaled(MOBILENET_STAGES, scaling)
    if shallow:
        stages[3] = stages[3]._replace(repeats=1)
    blocks = tuple(
        Block(
            name=name,
            stage=number,
            kernel=row.kernel,
            stride=row.stride,
            channels=row.channels,
            activate_output=True,
            separable=separable,
        )
        for name, number, row in _rows(stages)
    )
    variant = f"-d{scaling.depth:.3g}" * (scaling.depth != 1)
    variant += "-shallow" * shallow + "-full" * (not separable)
    return Architecture(
        name=f"mobilenet-v1-{scaling.width:.3g}{variant}",
        stem=scaling.channels(32),
        blocks=blocks,
        head=0,
        activation="relu6",
        dropout=0.2,
        framing=paper_framing(scaling.size),
        conventions=HALF_RANGE,
    )


def named(
    name: str | None,
    *,
    phi: float | None = None,
    alpha: float | None = None,
    rho: float | None = None,
) -> Architecture:
    """The architecture for a command's NAME. With none, the options choose the family."""
    for_mobilenet = alpha is not None or rho is not None
    name = name or ("mobilenet-v1" if for_mobilenet else "efficientnet")
    require_choice("model", name, NAMES)
    if phi is not None and name != "efficientnet":
        raise UserError(f"phi goes with the model 'efficientnet', not with {name!r}.")
    if name == "mobilenet-v1":
        return mobilenet_v1(alpha, rho)
    if for_mobilenet:
        raise UserError(f"alpha and rho go with the model 'mobilenet-v1', not with {name!r}.")
    return efficientnet(phi if name == "efficientnet" else int(name[-1]), lite="lite" in name)
