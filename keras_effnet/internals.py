"""Every private name of another library that we use. `tests/test_internals.py` checks each one.

The libraries' objects are passed in, so that importing this module loads none of them.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from keras_effnet.overrides import process_wide

_TFMOT_SCHEDULES = "tensorflow_model_optimization.python.core.sparsity.keras.pruning_schedule"


def is_plain_graph(model: object) -> bool:
    """Whether calling a Keras model does nothing but run its layers as they are connected."""
    call = getattr(getattr(model, "call", None), "__qualname__", "")
    return call in ("Functional.call", "Sequential.call") and hasattr(model, "outputs")


def run_function(function: Any, x: Any, call: Callable[..., Any]) -> Any:
    """Run a `keras.Function`, with `call(layer, ...)` in place of calling each layer."""
    return function._run_through_graph(x, call_fn=call)


def logits_behind(scores: Any) -> Any:
    """What went into the softmax or sigmoid that gave `scores`, or else `scores`."""
    return getattr(scores, "_keras_logits", scores)


def all_layers(model: Any) -> list[Any]:
    """Those inside other layers too."""
    return model._flatten_layers()


def seed_states(model: Any) -> list[Any]:
    """The variables that the layers' random draws follow from."""
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


class AlreadyBuilt:
    """Keeps `fit` from building a model on a batch, which fails on several workers."""

    def _maybe_symbolic_build(self, *arguments: Any, **options: Any) -> None:
        pass


def pop_is_from_fit(options: dict[str, Any]) -> bool:
    """Whether `fit` called `evaluate` with `options`. Its cached batches are then not used."""
    return bool(options.pop("_use_cached_eval_dataset", False))


def variable_index(optimizer: Any, variable: Any) -> int:
    """Its place among the variables that `optimizer` was built for."""
    return optimizer._get_variable_index(variable)


def first_moments(adam: Any) -> list[Any]:
    return adam._momentums


def second_moments(adam_or_rmsprop: Any) -> list[Any]:
    return adam_or_rmsprop._velocities


def moving_averages(optimizer: Any) -> list[tuple[Any, Any]]:
    """Each variable with its average, for an optimiser with `use_ema`."""
    averages = optimizer._model_variables_moving_average
    return list(zip(optimizer._trainable_variables, averages, strict=True))


@cache
def tfmot_schedules() -> Any:
    """tfmot's module of schedules, without its package, which switches `tf.keras` to Keras 2."""
    if _TFMOT_SCHEDULES in sys.modules:
        return sys.modules[_TFMOT_SCHEDULES]
    package, *parts = _TFMOT_SCHEDULES.split(".")
    found: Any = find_spec(package)
    path = Path(found.origin).parent.joinpath(*parts).with_suffix(".py")
    spec: Any = spec_from_file_location(parts[-1], path)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@process_wide
def few_tfds_retries() -> Iterator[None]:
    """With no connection, TFDS would retry for minutes."""
    from tensorflow_datasets.core.download import downloader

    previous, downloader.MAX_RETRIES = downloader.MAX_RETRIES, 4
    try:
        yield
    finally:
        downloader.MAX_RETRIES = previous


def unread_file(image: Any) -> Any:
    """The open file of a Pillow image whose pixels are not loaded yet, or else None."""
    return image.fp if getattr(image, "tile", None) else None


def raw_mode(image: Any) -> str:
    """How an unloaded PNG or TIFF holds its pixels, such as "RGB;16B"."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def set_raw_mode(image: Any, mode: str) -> None:
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]
