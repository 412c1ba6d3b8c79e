"""The largest model of a family within a budget."""

import math
from dataclasses import replace
from typing import Any, Unpack

import keras

from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.errors import UserError, require_choice, require_whole
from keras_effnet.models import EfficientNet, MobileNetV1, ModelOptions
from keras_effnet.scaling import BASE_SIZE, MAX_PHI, MIN_PHI
from keras_effnet.tuning.budget import Budget

_PHIS = [{"phi": tenths / 10} for tenths in range(10 * MIN_PHI, 10 * MAX_PHI + 1)]
# The MobileNet paper's grid has rho near the square root of alpha along its diagonal.
_ALPHAS = [
    {"alpha": n / 32, "rho": 16 * round(BASE_SIZE * math.sqrt(n / 32) / 16) / BASE_SIZE}
    for n in range(2, 129)
]
_FAMILIES: dict[str, tuple[Any, Any, list[dict[str, Any]]]] = {
    "efficientnet": (efficientnet, EfficientNet, _PHIS),
    "efficientnet-lite": (efficientnet, EfficientNet, [{**phi, "lite": True} for phi in _PHIS]),
    "mobilenet-v1": (mobilenet_v1, MobileNetV1, _ALPHAS),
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
    architecture_of, construct, members = _FAMILIES[family]
    arguments: dict[Architecture, dict[str, Any]] = {
        replace(architecture_of(**member), classes=classes): member for member in members
    }
    found = budget.largest(list(arguments))
    size = found.framing.size
    return construct(
        **arguments[found], **{**options, "classes": classes}, input_shape=(size, size, 3)
    )
