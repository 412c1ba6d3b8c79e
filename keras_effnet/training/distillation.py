"""Distillation (Hinton et al., arXiv 1503.02531): a teacher's answers become the labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_effnet.architecture.checkpoint import Affine, Checkpoint
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.example import Example
from keras_effnet.data.sources import number_labels
from keras_effnet.data.splits import Splits
from keras_effnet.errors import UserError
from keras_effnet.files import replacing
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.folded import pooled_features
from keras_effnet.progress import note
from keras_effnet.runtime.runners import Runner
from keras_effnet.training.probe import start_from_probe
from keras_effnet.training.settings import Settings, training_size
from keras_effnet.training.steps import Targets

TEMPERATURE = 2.0
# Blends show more of the teacher's function than the training images alone.
TEACHING_MIXUP = 0.3
# A teacher's features hold far more than its answers to a few classes (Romero et al., FitNets).
FEATURE_LOSS_WEIGHT = 10.0


@dataclass(frozen=True)
class Teacher:
    """Sees at its own `size` the very crops that its `student` augmentation makes.

    The true label keeps `label_share` of each target. A student's own classifier should start at
    the same `temperature`, or its body is bent to get there.
    """

    features: Runner
    classifier: Affine
    size: int
    student: Augmentation
    temperature: float = TEMPERATURE
    label_share: float = 0.2
    gives_features: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint, splits: Splits, settings: Settings) -> "Teacher":
        """One that answers in the classes of `splits`."""
        names, student = splits.class_names, settings.augmentation
        framing = replace(checkpoint.architecture.framing, crop=splits.train.store.framing.crop)
        size = max(training_size(framing), student.size)
        examples = [Example("", np.empty(0), name, index) for index, name in enumerate(names)]
        try:
            known = checkpoint.description.labels if checkpoint.weights.classifier else ()
            outputs = number_labels(examples, known, "The data", by_index=len(known) == len(names))
        except UserError:
            note("The teacher has other classes, so it first gets a linear classifier for these.")
            checkpoint, outputs = checkpoint.with_new_head(len(names), names), np.arange(len(names))
        model = build(checkpoint, input_shape=(None, None, 3), dtype="float32", seed=settings.seed)
        if not checkpoint.weights.classifier:
            plain = replace(student, size=size, mixup=0.0, cutmix=0.0)
            start_from_probe(model, splits.train, plain, settings.seed)
        classifier = Affine(*(a[..., outputs] for a in model.get_layer("logits").get_weights()))
        gives_features = bool(settings.feature_loss_weight)
        return cls(pooled_features(model), classifier, size, student, gives_features=gives_features)

    def __call__(self, images: tf.Tensor, labels: tf.Tensor, positions: tf.Tensor) -> Any:
        """From a batch at the teacher's size to the student's, with soft labels."""
        kernel, bias = self.classifier
        features = tf.numpy_function(self.features, [images], tf.float32, stateful=False)
        features.set_shape((labels.shape[0], len(kernel)))
        soft = tf.nn.softmax((features @ kernel + bias) / self.temperature)
        labels = self.label_share * labels + (1 - self.label_share) * soft
        if self.student.size != self.size:
            images = self.student.resize(images)
        return images, Targets(labels, features) if self.gives_features else labels


class RecordedTeacher:
    """A `Teacher`'s targets, for each place in the stream of training images.

    Crops and blends follow from the seed and the position, so one recording teaches students
    of any size that have the same seed, batch size and mixing. In the file, each row of labels
    is followed by its features.
    """

    def __init__(self, path: Path, student: Checkpoint, settings: Settings) -> None:
        batches, self._classes = np.load(path, mmap_mode="r"), student.architecture.classes
        self._rows, self.size = batches.reshape(-1, batches.shape[-1]), settings.augmentation.size
        self._features = list(student.source_features if settings.feature_loss_weight else ())

    @staticmethod
    def steps(path: Path) -> int:
        return len(np.load(path, mmap_mode="r"))

    @staticmethod
    def record(path: Path, batches: tf.data.Dataset, steps: int) -> None:
        """Keep the targets of the first `steps` batches."""
        labels, features = batches.element_spec[1]
        with replacing(path) as draft:
            shape = steps, labels.shape[0], labels.shape[1] + features.shape[1]
            rows = np.lib.format.open_memmap(draft, "w+", "float16", shape)
            for step, (_, targets) in enumerate(batches.take(steps)):
                rows[step] = np.hstack(targets)
            del rows  # which closes the file

    def _targets(self, positions: np.ndarray) -> Targets:
        rows = self._rows.take(positions, axis=0, mode="clip")  # prefetching reads past the end
        labels, features = np.hsplit(rows.astype("float32"), [self._classes])
        return Targets(labels, features[:, self._features])

    def __call__(self, images: tf.Tensor, labels: tf.Tensor, positions: tf.Tensor) -> Any:
        soft, features = tf.numpy_function(
            self._targets, [positions], [tf.float32] * 2, stateful=False
        )
        soft.set_shape(labels.shape)
        features.set_shape((labels.shape[0], len(self._features)))
        return images, Targets(soft, features) if self._features else soft
