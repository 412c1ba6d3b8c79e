"""`info`: what a model is and what it costs."""

from typing import Any

from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.families import named
from keras_effnet.errors import UserError
from keras_effnet.evaluation.opening import ModelLike, is_name, open_model
from keras_effnet.modeling.inspection import model_cost
from keras_effnet.modeling.simulation import simulated_layer


def _totals(part: Cost) -> dict[str, int]:
    return {"parameters": part.parameters, "multiply_adds": part.multiply_adds}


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
        opened = open_model(model)
        architecture, own = opened.description.architecture, opened.keras_model
        total = model_cost(own if own and not simulated_layer(own) else architecture)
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
