"""Opens the trainable model that a MODEL argument names."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import keras

from keras_effnet.architecture.builder import describe, weights_by_layer
from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.families import NAMES, named
from keras_effnet.errors import UserError
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import (
    MODEL_FILE,
    PathLike,
    load_keras_file,
    locate,
    read_checkpoint,
    starting_point,
)

ModelLike: TypeAlias = PathLike | keras.Model
_OWN_LAYER = re.compile(r"(stem|head|block\d+_\d+)_\w+|image|pixels|pool|dropout|logits")


def is_name(model: ModelLike) -> bool:
    """Whether `model` is a NAME. A run folder may not share its spelling."""
    if not isinstance(model, str) or model not in NAMES:
        return False
    if Path(model, MODEL_FILE).exists():
        raise UserError(f"{model} is a model's name and a run here. Write ./{model} for the run.")
    return True


def open_model(model: ModelLike) -> keras.Model | Checkpoint:
    """A run, `.keras` file or Keras model as a model; published weights as they are."""
    if not isinstance(model, str | os.PathLike):
        return model
    if is_name(model):
        return starting_point(named(str(model)), "imagenet")
    if not str(model).startswith("hf://") and not Path(model).expanduser().exists():
        raise UserError(
            f"There is no model {str(model)!r}. Give a run folder, a model file or one of "
            f"{', '.join(NAMES)}."
        )
    path = locate(model)
    return load_keras_file(path) if path.suffix == ".keras" else read_checkpoint(path)


def unaltered_checkpoint(model: keras.Model) -> Checkpoint | None:
    """The weights of a square RGB classifier that is still as the builder made it, or None."""
    description = describe(model)
    *inner, last = model.layers
    size = description.architecture.framing.size
    is_unaltered = (
        description.architecture.classes > 1
        and model.inputs[0].shape[1:] in ((size, size, 3), (None, None, 3))
        and len(model.outputs) == 1
        and last.name == "predictions"
        and getattr(last, "activation", None)
        in (keras.activations.softmax, keras.activations.linear)
        and all(_OWN_LAYER.fullmatch(layer.name) for layer in inner)
        and cost(model) == cost(description.architecture)
    )
    return Checkpoint(description, weights_by_layer(model)) if is_unaltered else None
