"""Ever stronger ways to int8, for as long as verification asks for another."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import keras
import tensorflow as tf

from keras_effnet.architecture.builder import build
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import plain_errors, training_batches
from keras_effnet.exporting.evidence import Evidence, Verdict
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.quantizing import Quantizer
from keras_effnet.exporting.runners import Runner
from keras_effnet.exporting.samples import Samples
from keras_effnet.exporting.simulation import simulation_of
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.progress import note
from keras_effnet.training.callbacks import Progress
from keras_effnet.training.optimizers import FusedAdamW

_BATCH_SIZE, _EPOCHS, _MOST_STEPS = 16, 4, 100
_LEARNING_RATE, _LABEL_SHARE = 1e-4, 0.1


def _retrained(model: Quantized, checkpoint: Checkpoint, samples: Samples) -> Quantized:
    """Quantization-aware training towards the float model's answers and, a little, any labels."""
    student = simulation_of(model, checkpoint.description)
    teacher = build(checkpoint.description, checkpoint.weights, dtype="float32")
    images, architecture = samples.fitting, checkpoint.architecture
    augment = Augmentation(size=architecture.framing.size, min_area=0.5, lighting=0.1, flip=False)

    def taught(pixels: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = _LABEL_SHARE if samples.labelled else 0
        return pixels, (1 - share) * teacher(pixels) + share * labels

    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * len(images) / _BATCH_SIZE))
    batches = training_batches(images, architecture.classes, augment, _BATCH_SIZE, 0).map(taught)
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    student.compile(FusedAdamW(schedule), "categorical_crossentropy")
    with plain_errors():
        student.fit(
            batches, steps_per_epoch=steps, callbacks=[Progress()], shuffle=False, verbose=0
        )
    return student.get_layer("int8").quantized()


class Remedies:
    """Iterating gives each method's name and its int8 model, the cheapest first."""

    def __init__(self, checkpoint: Checkpoint, samples: Samples) -> None:
        self._checkpoint, self._samples = checkpoint, samples
        self._quantizer = Quantizer(checkpoint, samples.calibration())

    def __iter__(self) -> Iterator[tuple[str, Quantized]]:
        yield "calibration", self._quantizer.quantize()
        yield "full equalisation", (model := self._quantizer.quantize(share=1))
        yield "quantization-aware training", _retrained(model, self._checkpoint, self._samples)

    def best(
        self, evidence: Evidence, written: Callable[[Quantized], Runner], max_drop: float
    ) -> tuple[str, Quantized, Verdict]:
        """The first method that does well on the validation images, or else the closest there.

        If that first one then fails its verification, the rest are tried too, and the validation
        images choose among them all.
        """
        tried, has_failed = [], False
        for method, model in self:
            tried.append((method, model, runner := written(model)))
            if not has_failed and evidence.for_choosing(runner) <= max_drop:
                if not evidence.wants_better(verdict := evidence.verdict(runner)):
                    return method, model, verdict
                has_failed = True
            note(f"After {method}, looking for a closer file.")
        method, model, runner = min(tried, key=lambda attempt: evidence.divergence(attempt[2]))
        return method, model, evidence.verdict(runner)

    def worst_layers(self, count: int = 5) -> str:
        """The tensors expected to cause the most error, with their shares of it."""
        errors = Counter(self._quantizer.errors)
        total = sum(errors.values()) or 1
        shares = (f"{name} ({error / total:.0%})" for name, error in errors.most_common(count))
        return f"The worst layers are {', '.join(shares)}. "
