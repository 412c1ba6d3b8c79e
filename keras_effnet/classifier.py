"""Classifies pictures with whatever a MODEL argument names, in the fastest way there is."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.special import softmax

from keras_effnet.architecture.builder import build, describe
from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.description import Description, Framing
from keras_effnet.data.decoding import centre_crop
from keras_effnet.data.example import Example
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.data.store import as_picture
from keras_effnet.errors import UserError
from keras_effnet.exporting.checking import Altered
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.litert import to_litert
from keras_effnet.exporting.runners import Runner, litert_runner, open_exported, parallel_runner
from keras_effnet.exporting.simulation import simulated_layer
from keras_effnet.layers.cpu import is_only_device
from keras_effnet.opening import ModelLike, classifier_checkpoint, is_name, open_model
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import MODEL_FILE

_BATCH_SIZE = 16
_LINEAR, _SIGMOID = keras.activations.linear, keras.activations.sigmoid
_LUMA = np.array([[0.299], [0.587], [0.114]], "float32")


class Answer(NamedTuple):
    example: Example
    crop: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True)
class Classifier:
    """`run` maps framed images to probabilities. `keras_model` is None for an exported file."""

    description: Description
    run: Runner
    keras_model: Callable[[], keras.Model] | None = None
    # The model has layers that its architecture does not describe, such as a user's own head.
    is_altered: bool = False

    @property
    def framing(self) -> Framing:
        return self.description.architecture.framing

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.description.labels

    def cost(self) -> Cost:
        if self.is_altered and self.keras_model:
            return cost(self.keras_model())
        return cost(self.description.architecture)

    def classify_pixels(self, pictures: Iterable[tuple[Example, np.ndarray]]) -> Iterator[Answer]:
        """An answer for each example and its decoded picture."""
        waiting = iter(pictures)
        while batch := list(islice(waiting, _BATCH_SIZE)):
            crops = np.stack([centre_crop(pixels, self.framing.size) for _, pixels in batch])
            yield from map(Answer, (example for example, _ in batch), crops, self.run(crops))

    def classify(
        self,
        examples: Sequence[Example],
        bad_files: list[BadFile],
        skipped: Fingerprints | None = None,
    ) -> Iterator[Answer]:
        """An answer for each example that is not `skipped`. Unreadable ones go to `bad_files`."""

        def wanted(example: Example, pixels: np.ndarray, size: tuple[int, int]) -> Any:
            is_skipped = skipped and as_picture(self.framing, example, pixels, size) in skipped
            return None if is_skipped else (example, pixels)

        pictures = read_each(examples, self.framing, wanted, bad_files, "Classifying")
        yield from self.classify_pixels(filter(None, pictures))
        if len(bad_files) == len(examples):
            raise UserError(f"No image could be read; {bad_files[0].path}: {bad_files[0].reason}.")


def keras_inputs(model: keras.Model, crops: np.ndarray) -> np.ndarray:
    """A batch of framed uint8 RGB images, as a Keras model takes it."""
    pixels = crops.astype("float32")
    return pixels @ _LUMA if model.inputs[0].shape[-1] == 1 else pixels


def _ending(model: keras.Model) -> Any:
    """The activation of the last layer that does anything, if it has one."""
    for layer in reversed(model.layers):
        if isinstance(layer, keras.Model):
            return _ending(layer)
        activation = getattr(layer, "activation", None)
        if not isinstance(layer, keras.layers.Activation) or activation is not _LINEAR:
            return activation
    return None


def keras_runner(model: keras.Model) -> Runner:
    """Runs a Keras model as it is, adding a softmax unless it gives probabilities."""
    ending = _ending(model)

    def run(crops: np.ndarray) -> np.ndarray:
        scores = np.asarray(model.predict_on_batch(keras_inputs(model, crops)), "float32")
        sum_to_one = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2)
        are_probabilities = ending is _SIGMOID or (ending is not _LINEAR and sum_to_one)
        return scores if are_probabilities else softmax(scores, axis=1)

    return run


def _from_checkpoint(checkpoint: Checkpoint, model: keras.Model | None = None) -> Classifier:
    @cache
    def keras_model() -> keras.Model:
        return model or build(checkpoint.description, checkpoint.weights, dtype="float32")

    on_cpu = is_only_device()
    run = parallel_runner(to_litert(fold(checkpoint))) if on_cpu else keras_runner(keras_model())
    return Classifier(checkpoint.description, run, keras_model)


def _from_altered(model: keras.Model) -> Classifier:
    description = describe(model)
    if not hasattr(model, "inputs"):
        raise UserError(
            f"The model {model.name!r} does not say what it takes. Call it on a keras.Input, and "
            "give keras.Model(that input, its output)."
        )
    _, height, width, channels = model.inputs[0].shape
    outputs = [output.shape for output in model.outputs]
    if len(outputs) != 1 or len(outputs[0]) != 2 or model.layers[-1].name == "features":
        raise UserError("The model has no classifier. Build it with include_top=True.")
    if height != width or channels not in (1, 3) or (classes := outputs[0][1]) < 2:
        raise UserError(
            "The model must take square gray or RGB images and have two or more classes; "
            f"it takes {(height, width, channels)} and has {outputs[0][1]}."
        )
    architecture = description.architecture
    names = description.class_names if classes == architecture.classes else ()
    architecture = replace(
        architecture.at_size(height or architecture.framing.size), classes=classes
    )
    return Classifier(Description(architecture, names), keras_runner(model), lambda: model, True)


def _open(model: ModelLike) -> Classifier:
    is_path = isinstance(model, str | os.PathLike) and not is_name(model)
    if is_path and (exported := open_exported(Path(model).expanduser())):
        return Classifier(*exported)
    opened = open_model(model)
    if isinstance(opened, Checkpoint):
        return _from_checkpoint(opened)
    description = describe(opened)
    if layer := simulated_layer(opened):
        return Classifier(description, litert_runner(to_litert(layer.quantized())))
    try:
        return _from_checkpoint(classifier_checkpoint(opened), opened)
    except Altered:
        return _from_altered(opened)


@lru_cache(maxsize=1)
def _open_again(model: str, version: object) -> Classifier:
    return _open(model)


def open_classifier(model: ModelLike) -> Classifier:
    """The last NAME or file stays open while unchanged, so calls in a loop cost only the images."""
    if not isinstance(model, str | os.PathLike):
        return _open(model)
    path = Path(model).expanduser()
    file = path / MODEL_FILE if path.is_dir() else path
    if is_name(model):
        return _open_again(str(model), None)
    if not file.is_file():
        return _open(model)
    status = file.stat()
    return _open_again(str(path.resolve()), (status.st_ino, status.st_size, status.st_ctime_ns))
