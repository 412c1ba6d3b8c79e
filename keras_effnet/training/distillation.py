"""Distillation (Hinton et al., arXiv 1503.02531): a teacher's answers become the labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_effnet.architecture.builder import build
from keras_effnet.data.example import Example
from keras_effnet.data.sources import number_labels
from keras_effnet.data.splits import Splits
from keras_effnet.errors import UserError
from keras_effnet.exporting.twin import pooled_features
from keras_effnet.files import replacing
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.progress import note
from keras_effnet.training.probe import start_from_probe
from keras_effnet.training.settings import Settings, training_size

_TEMPERATURE, _LABEL_SHARE = 2.0, 0.2
# Blends show more of the teacher's function than the training images alone.
TEACHING_MIXUP = 0.3
# A teacher's features hold far more than its answers to a few classes (Romero et al., FitNets).
IMITATION = 10.0


def softened(student: Checkpoint) -> Checkpoint:
    """A trained classifier at the labels' temperature, or its body would be bent to get there."""
    logits = [array / _TEMPERATURE for array in student.weights["logits"]]
    return replace(student, weights={**student.weights, "logits": logits})


class Teacher:
    """Sees the very crops that its student does, at its own `size`.

    For `settings` with imitation, its pooled features follow each label.
    """

    def __init__(self, checkpoint: Checkpoint, splits: Splits, settings: Settings) -> None:
        names, self._settings = splits.class_names, settings
        framing = replace(checkpoint.architecture.framing, crop=splits.train.store.framing.crop)
        self.size = max(training_size(framing), settings.augmentation.size)
        examples = [Example("", np.empty(0), name, index) for index, name in enumerate(names)]
        try:
            known = checkpoint.description.labels if "logits" in checkpoint.weights else ()
            outputs = number_labels(examples, known, "The data", by_index=len(known) == len(names))
        except UserError:
            note("The teacher has other classes, so it first gets a linear classifier for these.")
            checkpoint, outputs = checkpoint.with_new_head(len(names), names), None
        options: dict[str, Any] = {
            "input_shape": (None, None, 3),
            "dtype": "float32",
            "seed": settings.seed,
        }
        model = build(checkpoint.description, checkpoint.weights, **options)
        if outputs is None:
            augment = replace(settings.augmentation, size=self.size, mixup=0.0, cutmix=0.0)
            start_from_probe(model, splits.train, augment, settings.seed)
        self._features = pooled_features(model)
        self._head = [
            a if outputs is None else a[..., outputs]
            for a in model.get_layer("logits").get_weights()
        ]

    def __call__(self, images: tf.Tensor, labels: tf.Tensor, positions: tf.Tensor) -> Any:
        """From a batch at the teacher's size to the student's, with soft labels."""
        kernel, bias = self._head
        features = tf.numpy_function(self._features, [images], tf.float32, stateful=False)
        features.set_shape((labels.shape[0], len(kernel)))
        answers = tf.nn.softmax((features @ kernel + bias) / _TEMPERATURE)
        labels = _LABEL_SHARE * labels + (1 - _LABEL_SHARE) * answers
        if self._settings.imitation:
            labels = tf.concat([labels, features], axis=1)
        size = self._settings.augmentation.size
        if size != self.size:
            images = tf.image.resize(images, (size, size))
        return images, labels


class RecordedTeacher:
    """A `Teacher`'s labels and features, a row for each place in the stream of training images.

    Crops and blends follow from the seed and the position, so one recording teaches students
    of any size that have the same seed, batch size and mixing.
    """

    def __init__(self, path: Path, student: Checkpoint, settings: Settings) -> None:
        batches, classes = np.load(path, mmap_mode="r"), student.architecture.classes
        self._rows, self.size = batches.reshape(-1, batches.shape[-1]), settings.augmentation.size
        features = student.inherited_features if settings.imitation else ()
        self._columns = np.r_[:classes, classes + np.array(features, int)]

    @staticmethod
    def steps(path: Path) -> int:
        return len(np.load(path, mmap_mode="r"))

    @staticmethod
    def record(path: Path, batches: tf.data.Dataset, steps: int) -> None:
        """Keep the labels of the first `steps` batches."""
        with replacing(path) as draft:
            shape = steps, *batches.element_spec[1].shape
            rows = np.lib.format.open_memmap(draft, "w+", "float16", shape)
            for step, (_, labels) in enumerate(batches.take(steps)):
                rows[step] = labels
            del rows  # which closes the file

    def _labels(self, positions: np.ndarray) -> np.ndarray:
        # Prefetching reads past the last step.
        return self._rows.take(positions, axis=0, mode="clip")[:, self._columns].astype("float32")

    def __call__(self, images: tf.Tensor, labels: tf.Tensor, positions: tf.Tensor) -> Any:
        recorded = tf.numpy_function(self._labels, [positions], tf.float32, stateful=False)
        return images, tf.ensure_shape(recorded, (labels.shape[0], len(self._columns)))
