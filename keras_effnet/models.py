"""The two public constructors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import keras

from keras_effnet.architecture.description import Architecture, Conventions
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.errors import UserError, require_choice, require_whole
from keras_effnet.files import PathLike
from keras_effnet.modeling.builder import build
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.scaling import MAX_SIZE, MIN_SIZE, Scaling


class ModelOptions(TypedDict, total=False):
    """The keyword arguments that both constructors take; `_model` documents them."""

    weights: PathLike | None
    include_top: bool
    pooling: str | None
    classes: int | None
    class_names: Sequence[str] | None
    input_shape: Sequence[int | None] | None
    classifier_activation: Any
    conventions: Conventions | None
    dtype: str | None
    seed: int | None


def EfficientNet(
    phi: float | None = None,
    *,
    scaling: Scaling | None = None,
    lite: bool = False,
    **options: Unpack[ModelOptions],
) -> keras.Model:
    """EfficientNet for RGB pixels from 0 to 255.

    Args:
        phi: 0 (the default) to 7 are B0 to B7; any other number from -10 to 10 interpolates
            or extends their table.
        scaling: In place of `phi`, any depth, width and resolution.
        lite: The Lite variant, with ReLU6 and no squeeze-excite.
        options: `weights`, `include_top`, `classes` and the rest of `ModelOptions`.
    """
    return _model(efficientnet(phi, scaling=scaling, lite=lite), scaling is not None, **options)


def MobileNetV1(
    alpha: float | None = None,
    rho: float | None = None,
    *,
    scaling: Scaling | None = None,
    shallow: bool = False,
    separable: bool = True,
    **options: Unpack[ModelOptions],
) -> keras.Model:
    """MobileNetV1 for RGB pixels from 0 to 255.

    Args:
        alpha: Multiplier of the channels; 1 by default.
        rho: Multiplier of the 224-pixel input side; by default 1, or a checkpoint's own.
        scaling: In place of `alpha` and `rho`, any depth, width and resolution.
        shallow: Leave out the five repeated 512-channel blocks.
        separable: False gives the paper's baseline with full convolutions.
        options: `weights`, `include_top`, `classes` and the rest of `ModelOptions`.
    """
    architecture = mobilenet_v1(alpha, rho, scaling=scaling, shallow=shallow, separable=separable)
    return _model(architecture, rho is not None or scaling is not None, **options)


def _check_input_shape(shape: Any, pretrained: bool) -> None:
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise UserError(f"input_shape must be (height, width, channels); got {shape!r}.")
    for side in shape[:2]:
        if side is not None:
            require_whole("Each side of input_shape", side, MIN_SIZE, MAX_SIZE)
    require_whole("The channels of input_shape", shape[2], 1, 1024)
    if pretrained:
        require_choice("With weights, the channels of input_shape", shape[2], (1, 3))


def _model(
    architecture: Architecture,
    size_was_chosen: bool,
    *,
    weights: PathLike | None = None,
    include_top: bool = True,
    pooling: str | None = None,
    classes: int | None = None,
    class_names: Sequence[str] | None = None,
    input_shape: Sequence[int | None] | None = None,
    classifier_activation: Any = "softmax",
    conventions: Conventions | None = None,
    dtype: str | None = None,
    seed: int | None = None,
) -> keras.Model:
    """Check the shared options, find the weights and build.

    `classes` defaults to the checkpoint's, or 1,000; another number, or other `class_names`,
    gets a new classifier. `conventions` default to the checkpoint's, or the paper's. The rest
    mean what they do in `keras.applications`.
    """
    require_choice("pooling", pooling, (None, "avg", "max"))
    names = tuple(map(str, () if class_names is None else class_names))
    if classes is not None:
        require_whole("classes", classes, 1, 1_000_000)
        if names and classes != len(names):
            raise UserError(f"classes is {classes}, but there are {len(names)} class_names.")
    if input_shape is not None:
        _check_input_shape(input_shape, pretrained=weights is not None)

    start = starting_point(architecture, weights)
    wanted = int(classes or len(names) or start.architecture.classes or 1000) if include_top else 0
    if wanted != start.architecture.classes or names not in ((), start.description.class_names):
        start = start.with_new_head(wanted, names)

    final = start.architecture
    if conventions is not None:
        if weights is not None and conventions != final.conventions:
            raise UserError(f"These weights need {final.conventions}; leave conventions out.")
        final = replace(final, conventions=conventions)
    if input_shape is not None and input_shape[0] and input_shape[0] == input_shape[1]:
        final = final.at_size(input_shape[0])
    elif size_was_chosen:
        final = final.at_size(architecture.framing.size)
    elif input_shape is None and not include_top:
        input_shape = (None, None, 3)
    return build(
        start.with_architecture(final),
        input_shape=input_shape,
        pooling=pooling,
        classifier_activation=classifier_activation,
        dtype=dtype,
        seed=seed,
    )
