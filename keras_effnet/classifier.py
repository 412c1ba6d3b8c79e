"""Opens whatever a MODEL argument names, and classifies pictures with it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from scipy.special import softmax

from keras_effnet.architecture.builder import build, describe
from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.families import NAMES, named
from keras_effnet.data.decoding import centre_crop
from keras_effnet.data.example import Example
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.errors import UserError
from keras_effnet.pretrained.loader import (
    PathLike,
    load_keras_file,
    locate,
    read_checkpoint,
    starting_point,
)

ModelLike: TypeAlias = PathLike | keras.Model
_BATCH_SIZE = 16
_LUMA = np.array([[0.299], [0.587], [0.114]], "float32")


class Answer(NamedTuple):
    example: Example
    crop: np.ndarray
    probabilities: np.ndarray


def is_name(model: ModelLike) -> bool:
    """Whether `model` is a NAME. A run folder may not share its spelling."""
    if not isinstance(model, str) or model not in NAMES:
        return False
    if (Path(model) / "model.keras").exists():
        raise UserError(f"{model} is a model's name and a run here. Write ./{model} for the run.")
    return True


def open_model(model: ModelLike) -> keras.Model:
    """A run folder, `.keras` file, checkpoint, NAME or Keras model, as a Keras model."""
    if not isinstance(model, str | os.PathLike):
        return model
    if is_name(model):
        checkpoint = starting_point(named(str(model)), "imagenet")
    elif not str(model).startswith("hf://") and not Path(model).expanduser().exists():
        raise UserError(
            f"There is no model {str(model)!r}. Give a run folder, a model file or one of "
            f"{', '.join(NAMES)}."
        )
    elif (path := locate(model)).suffix == ".keras":
        return load_keras_file(path)
    else:
        checkpoint = read_checkpoint(path)
    return build(checkpoint.description, checkpoint.weights, dtype="float32")


class Classifier:
    """A model with the framing and class names that it carries."""

    def __init__(self, model: ModelLike) -> None:
        self.model = open_model(model)
        self.description = describe(self.model)
        _, height, width, self._channels = self.model.inputs[0].shape
        outputs = [output.shape for output in self.model.outputs]
        if len(outputs) != 1 or len(outputs[0]) != 2 or self.model.layers[-1].name == "features":
            raise UserError("The model has no classifier. Build it with include_top=True.")
        if height != width or self._channels not in (1, 3) or outputs[0][1] < 2:
            raise UserError(
                "The model must take square gray or RGB images and have two or more classes; "
                f"it takes {(height, width, self._channels)} and has {outputs[0][1]}."
            )
        framing, names = self.description.architecture.framing, self.description.class_names
        self.framing = replace(framing, size=height or framing.size)
        classes = outputs[0][1]
        self.class_names = names if len(names) == classes else tuple(map(str, range(classes)))

    def keras_model(self) -> keras.Model:
        return self.model

    def cost(self) -> Cost:
        return cost(self.model)

    def inputs(self, crops: np.ndarray) -> np.ndarray:
        """A batch of framed uint8 RGB images, as the model takes it."""
        pixels = crops.astype("float32")
        return pixels @ _LUMA if self._channels == 1 else pixels

    def probabilities(self, crops: np.ndarray) -> np.ndarray:
        """Class probabilities for a batch of framed uint8 RGB images."""
        scores = self.model.predict_on_batch(self.inputs(crops))
        are_logits = scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=1e-2)
        return np.asarray(softmax(scores, axis=1) if are_logits else scores, "float32")

    def classify_pixels(self, pictures: Iterable[tuple[Example, np.ndarray]]) -> Iterator[Answer]:
        """An answer for each example and its decoded picture."""
        waiting = iter(pictures)
        while batch := list(islice(waiting, _BATCH_SIZE)):
            crops = np.stack([centre_crop(pixels, self.framing.size) for _, pixels in batch])
            yield from map(Answer, (e for e, _ in batch), crops, self.probabilities(crops))

    def classify(self, examples: Sequence[Example], bad_files: list[BadFile]) -> Iterator[Answer]:
        """An answer for each readable example; the others go to `bad_files`."""
        yield from self.classify_pixels(
            read_each(examples, self.framing, lambda e, p, _: (e, p), bad_files, "Classifying")
        )
        if len(bad_files) == len(examples):
            raise UserError(f"No image could be read; {bad_files[0].path}: {bad_files[0].reason}.")
