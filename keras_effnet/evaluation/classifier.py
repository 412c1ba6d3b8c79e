"""Classifies pictures with whatever a MODEL argument names, in the fastest way there is."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy.special import softmax

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.architecture.description import Description, Framing
from keras_effnet.data.example import Example
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.framing import centre_crop
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.data.store import ImageSet, as_picture
from keras_effnet.errors import UserError
from keras_effnet.evaluation.opening import ModelLike, is_name, model_path, open_model
from keras_effnet.layers.cpu import is_only_device
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.checking import Altered, checkpoint_of
from keras_effnet.modeling.inspection import describe, model_cost
from keras_effnet.progress import progress
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.runners import Runner, litert_runner, parallel_runner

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
            return model_cost(self.keras_model())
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


def answers(
    runner: Runner, images: ImageSet, activity: str, view: Callable[[int], Any] | None = None
) -> np.ndarray:
    """A row of outputs for each image, or for the `view` of each row."""
    rows = range(len(images))
    starts = progress(rows[::_BATCH_SIZE], activity, unit="step")
    batches = (rows[start : start + _BATCH_SIZE] for start in starts)
    return np.concatenate(
        [runner(np.stack([*map(view, x)]) if view else images.crops(x)) for x in batches]
    )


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


def classifier_of(checkpoint: Checkpoint, model: keras.Model | None = None) -> Classifier:
    """`model`, if it is given, must be the one that `checkpoint` describes."""

    @cache
    def keras_model() -> keras.Model:
        return model or build(checkpoint, dtype="float32")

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
    size = height or architecture.framing.size
    architecture = replace(architecture.at_size(size), classes=classes)
    return Classifier(Description(architecture, names), keras_runner(model), lambda: model, True)


def _open(model: ModelLike) -> Classifier:
    opened = open_model(model)
    if opened.published:
        return classifier_of(opened.published)
    if int8 := opened.int8():
        return Classifier(opened.description, litert_runner(to_litert(int8)))
    if opened.exported:
        return Classifier(opened.description, opened.exported)
    own = opened.keras_model
    try:
        return classifier_of(checkpoint_of(own, as_classifier=True), own)
    except Altered:
        return _from_altered(own)


@lru_cache(maxsize=1)
def _open_again(model: str, version: object) -> Classifier:
    return _open(model)


def open_classifier(model: ModelLike) -> Classifier:
    """The last NAME or file stays open while unchanged, so calls in a loop cost only the images."""
    if is_name(model):
        return _open_again(str(model), None)
    if (file := model_path(model)) is None or not file.is_file():
        return _open(model)
    status = file.stat()
    return _open_again(str(file.absolute()), (status.st_ino, status.st_size, status.st_ctime_ns))
