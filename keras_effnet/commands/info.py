"""`info`: what a model is and what it costs."""

import os
from pathlib import Path
from typing import Any

from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.architecture.families import named
from keras_effnet.errors import UserError
from keras_effnet.exporting.runners import open_exported
from keras_effnet.exporting.simulation import simulated_layer
from keras_effnet.opening import ModelLike, is_name, open_model
from keras_effnet.pretrained.checkpoint import Checkpoint


def _totals(part: Cost) -> dict[str, int]:
    return {"parameters": part.parameters, "multiply_adds": part.multiply_adds}


def _saved(model: ModelLike) -> tuple[Architecture, Cost]:
    if isinstance(model, str | os.PathLike) and (
        exported := open_exported(Path(model).expanduser())
    ):
        return exported[0].architecture, cost(exported[0].architecture)
    opened = open_model(model)
    if isinstance(opened, Checkpoint):
        return opened.architecture, cost(opened.architecture)
    architecture = describe(opened).architecture
    return architecture, cost(architecture if simulated_layer(opened) else opened)


def info(
    model: ModelLike,
    *,
    phi: float | None = None,
    alpha: float | None = None,
    rho: float | None = None,
    size: int | None = None,
) -> dict[str, Any]:
    """Parameters and multiply-adds by layer type and stage. A NAME needs no download."""
    if is_name(model):
        architecture = named(str(model), phi=phi, alpha=alpha, rho=rho)
        architecture = architecture if size is None else architecture.at_size(size)
        total = cost(architecture)
    elif any(option is not None for option in (phi, alpha, rho, size)):
        raise UserError("phi, alpha, rho and size go with a model's name, not with a saved model.")
    else:
        architecture, total = _saved(model)
    return {
        "model": architecture.name,
        **vars(architecture.framing),
        "classes": architecture.classes,
        **_totals(total),
        "full_convolution_multiply_adds": total.full_convolution_multiply_adds,
        "saving": total.saving,
        "by_type": {name: _totals(part) for name, part in total.by_type.items()},
        "by_stage": {name: _totals(part) for name, part in total.by_stage.items()},
    }
