"""Opens the trainable model that a MODEL argument names."""

import os
from pathlib import Path
from typing import TypeAlias

import keras

from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.families import NAMES, named
from keras_effnet.errors import UserError
from keras_effnet.exporting.checking import Altered, checkpoint_of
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


def is_name(model: ModelLike) -> bool:
    """Whether `model` is a NAME. A run folder may not share its spelling."""
    if not isinstance(model, str) or model not in NAMES:
        return False
    if Path(model, MODEL_FILE).exists():
        raise UserError(f"{model} is a model's name and a run here. Write ./{model} for the run.")
    return True


def model_path(model: ModelLike) -> Path | None:
    """A run's model file, or the file or folder that `model` names, if it is on the disk."""
    if not isinstance(model, str | os.PathLike) or is_name(model):
        return None
    path = Path(model).expanduser()
    return next((found for found in (path / MODEL_FILE, path) if found.exists()), None)


def is_published(model: ModelLike) -> bool:
    """Whether `model` names a checkpoint from the hub."""
    return isinstance(model, str) and (is_name(model) or model.startswith("hf://"))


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


def classifier_checkpoint(model: keras.Model) -> Checkpoint:
    """The weights of a square RGB classifier that computes what the builder made it to.

    Raises Altered for any other model.
    """
    architecture = describe(model).architecture
    size, inputs = architecture.framing.size, getattr(model, "inputs", [])
    if [x.shape[1:] for x in inputs] not in ([(size, size, 3)], [(None, None, 3)]):
        raise Altered(f"The model's input is not one RGB image of {size} by {size} pixels.")
    if len(model.outputs) != 1 or architecture.classes < 2:
        raise Altered(f"The layer {model.layers[-1].name!r} is not the builder's classifier.")
    return checkpoint_of(model, as_classifier=True)
