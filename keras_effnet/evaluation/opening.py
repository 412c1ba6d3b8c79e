"""Opens whatever a MODEL argument names."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint, Provenance
from keras_effnet.architecture.description import Description
from keras_effnet.architecture.families import NAMES, named
from keras_effnet.errors import UserError
from keras_effnet.files import PathLike
from keras_effnet.modeling.checking import Altered, checkpoint_of
from keras_effnet.modeling.inspection import describe
from keras_effnet.modeling.simulation import simulated_layer
from keras_effnet.pretrained import loader
from keras_effnet.runs import MODEL_FILE
from keras_effnet.runtime.attachments import attached_description
from keras_effnet.runtime.quantized import Quantized
from keras_effnet.runtime.runners import DEFAULT_THREADS, Runner, open_exported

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


@dataclass(frozen=True)
class Opened:
    """One of: a Keras model, published weights, or an exported file that is ready to run."""

    description: Description
    path: Path | None = None
    keras_model: keras.Model | None = None
    published: Checkpoint | None = None
    exported: Runner | None = None

    def int8(self) -> Quantized | None:
        """What a quantization-aware model computes."""
        layer = self.keras_model and simulated_layer(self.keras_model)
        return layer.quantized() if layer else None

    def provenance(self) -> Provenance:
        return loader.provenance_of(self.path) if self.path else Provenance()

    def checkpoint(self, job: str = "Export") -> Checkpoint:
        """The classifier's weights, or the reason why `job` cannot have them."""
        if self.exported:
            raise UserError(f"{job} takes a run or its model.keras; {self.path} was exported.")
        try:
            found = self.published or checkpoint_of(self.keras_model, as_classifier=True)
        except Altered as error:
            raise UserError(
                f"{error} {job} takes a square RGB classifier as EfficientNet, MobileNetV1 or "
                "train made it: for your own classes, build it with classes= or class_names=. A "
                "model with other layers or inputs can use Keras's own model.export()."
            ) from error
        return self.published or replace(found, provenance=self.provenance())


def _open_file(path: Path) -> Opened:
    if path.suffix.lower() != ".keras":
        published = loader.read_checkpoint(path)
        return Opened(published.description, path, published=published)
    model = loader.load_keras_file(path)
    if description := attached_description(path):
        return Opened(description, path, exported=lambda x: model.predict_on_batch(np.float32(x)))
    return Opened(describe(model), path, model)


def open_model(model: ModelLike, threads: int = DEFAULT_THREADS) -> Opened:
    """A Keras model, a NAME, a run, a checkpoint, or a file that runs on so many `threads`."""
    if not isinstance(model, str | os.PathLike):
        return Opened(describe(model), keras_model=model)
    if is_name(model):
        published = loader.starting_point(named(str(model)), "imagenet")
        return Opened(published.description, published=published)
    path = Path(model).expanduser()
    if not (path.exists() or is_published(model)):
        raise UserError(
            f"There is no model {str(model)!r}. Give a run folder, a model file or one of "
            f"{', '.join(NAMES)}."
        )
    if exported := open_exported(path, threads):
        return Opened(exported[0], path, exported=exported[1])
    return _open_file(loader.locate(model))
