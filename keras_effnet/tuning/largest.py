"""The largest model of a family within a budget."""

from dataclasses import replace
from typing import Any, Unpack

import keras
import numpy as np

from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.errors import UserError, require_choice, require_whole
from keras_effnet.models import EfficientNet, MobileNetV1, ModelOptions
from keras_effnet.scaling import BASE_SIZE, MAX_PHI, MIN_PHI
from keras_effnet.tuning.budget import Budget

_PHIS = np.arange(10 * MIN_PHI, 10 * MAX_PHI + 1) / 10
_ALPHAS = np.arange(2, 129) / 32
# The MobileNet paper's grid has rho near the square root of alpha along its diagonal.
_SIZES = 16 * np.round(BASE_SIZE * np.sqrt(_ALPHAS) / 16)
_FAMILIES: dict[str, tuple[Any, Any, list[dict[str, Any]]]] = {
    "efficientnet": (efficientnet, EfficientNet, [{"phi": phi} for phi in _PHIS.tolist()]),
    "efficientnet-lite": (
        efficientnet,
        EfficientNet,
        [{"phi": phi, "lite": True} for phi in _PHIS.tolist()],
    ),
    "mobilenet-v1": (
        mobilenet_v1,
        MobileNetV1,
        [
            {"alpha": alpha, "rho": size / BASE_SIZE}
            for alpha, size in zip(_ALPHAS.tolist(), _SIZES.tolist(), strict=True)
        ],
    ),
}


def largest_model(family: str, budget: Budget, **options: Unpack[ModelOptions]) -> keras.Model:
    """The model of `family` with the most multiply-adds that `budget` allows.

    EfficientNet's phi goes in tenths. MobileNetV1's alpha goes in steps of 1/32, and rho follows.
    `options` are the constructors'; the classifier counts against the budget.
    """
    require_choice("family", family, _FAMILIES)
    if not isinstance(budget, Budget) or not budget.limits:
        raise UserError("Give a budget with a limit, such as keras_effnet.Budget(parameters=1e6).")
    if "input_shape" in options:
        raise UserError("largest_model chooses the input size. Leave input_shape out.")
    names = options.get("class_names")
    classes = options.get("classes") or (1000 if names is None else len(names))
    require_whole("classes", classes, 1, 1_000_000)
    describe, construct, members = _FAMILIES[family]
    arguments: dict[Architecture, dict[str, Any]] = {
        replace(describe(**member), classes=classes): member for member in members
    }
    found = budget.largest(list(arguments))
    size = found.framing.size
    return construct(
        **arguments[found], **{**options, "classes": classes}, input_shape=(size, size, 3)
    )
