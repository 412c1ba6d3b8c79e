"""`Trainer`: Keras's `fit` around our steps."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_effnet import internals
from keras_effnet.errors import UserError, require_number, require_whole
from keras_effnet.modeling.folded import split_at_frozen
from keras_effnet.training.steps import Steps


def _logs(totals: np.ndarray) -> dict[str, float]:
    loss, right, images = map(float, totals)
    return {"accuracy": right / max(images, 1), "loss": loss / max(images, 1)}


class Trainer(internals.AlreadyBuilt, keras.Model):
    """Trains a compiled classifier in place, through `fit` on batches of (images, one-hot labels).

    Unlike the model's own `fit`, it works on several workers, and accumulates gradients and uses
    XLA under any strategy. Each image size gets a step of its own. It reports loss and accuracy.

    Args:
        model: Compiled, under the strategy's scope if there is one, with its freezing done.
        accumulation: Parts to take each batch in, so that it fits in memory.
        average: Decay of a moving average of the weights and the batch-norm statistics, or 0.
            It is what gets validated, and `adopt_average` puts it into the model.
        xla: Whether to compile the forward and backward passes.
        steps_per_execution: Steps to run between returns to Python, given `steps_per_epoch`.
        feature_loss_weight: If not 0, each training batch has a pair (labels, a teacher's
            features). This weighs the features' relative squared distance from `pool`'s output.
    """

    steps_per_execution: int
    train_function: Any
    test_function: Any

    def __init__(
        self,
        model: keras.Model,
        *,
        accumulation: int = 1,
        average: float = 0.0,
        xla: bool = False,
        steps_per_execution: int = 1,
        feature_loss_weight: float = 0.0,
    ) -> None:
        super().__init__()
        if getattr(model, "optimizer", None) is None:
            raise UserError("Compile the model, with an optimiser and a loss, before Trainer.")
        require_whole("accumulation", accumulation, 1, 65_536)
        require_number("average", average, 0, 1)
        self.model = model
        whole, can_split = model, steps_per_execution == 1
        if feature_loss_weight:
            whole = keras.Model(model.input, [model.output, model.get_layer("pool").output])
        self._front, learner = split_at_frozen(model, whole) if can_split else (None, whole)
        self.steps = Steps(model, learner, accumulation, average, xla, feature_loss_weight)
        self.compile(None, steps_per_execution=steps_per_execution, jit_compile=False)
        self.built = True
        # The steps taken, and this epoch's totals. A resumed run sets both.
        self.step, self.totals = 0, np.zeros(3)
        self._steps_per_epoch: int | None = None
        self._done_before = 0

    @property
    def distribute_strategy(self) -> tf.distribute.Strategy:
        return self.steps.strategy

    @property
    def metrics(self) -> list[keras.Metric]:
        return []

    def call(self, inputs: Any) -> Any:
        return self.model(inputs)

    def fit(self, *arguments: Any, steps_per_epoch: int | None = None, **options: Any) -> Any:
        """Keras's `fit`. With `steps_per_epoch`, it goes on from `self.step`, even in mid-epoch."""
        self._steps_per_epoch = steps_per_epoch
        if steps_per_epoch:
            options.setdefault("initial_epoch", self.step // steps_per_epoch)
        elif self.steps_per_execution > 1:
            raise UserError("steps_per_execution above 1 needs steps_per_epoch.")
        self._done_before = self.step % steps_per_epoch if steps_per_epoch else 0
        options.setdefault("shuffle", isinstance(options.get("x", *arguments[:1]), np.ndarray))
        self._refold()
        return super().fit(*arguments, steps_per_epoch=steps_per_epoch, **options)

    def evaluate(self, *arguments: Any, **options: Any) -> Any:
        """Keras's `evaluate`, a step at a time. Rows whose labels are all zero do not count."""
        if not internals.pop_is_from_fit(options):
            self._refold()
        together, self.steps_per_execution = self.steps_per_execution, 1
        try:
            return super().evaluate(*arguments, **options)
        finally:
            self.steps_per_execution = together

    def _refold(self) -> None:
        """Frozen weights too may have been loaded since."""
        if self._front:
            if not (front := split_at_frozen(self.model)[0]):
                raise UserError("The model's frozen layers have changed. Make a new Trainer.")
            self._front = front

    def reset_metrics(self) -> None:
        if not self._done_before:
            self.totals = np.zeros(3)

    def _next(self, batches: Iterator[Any]) -> Any:
        images, labels = next(batches)
        return (tf.constant(self._front(images.numpy())) if self._front else images), labels

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        one_step = tf.function(self.steps.train, autograph=False)

        @tf.function(autograph=False)
        def several_steps(batches: Iterator[Any], first: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
            def advance(step: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                return step + 1, totals + self.steps.train(next(batches), step)

            start = first, tf.zeros(3)
            return tf.while_loop(lambda s, _: s < end, advance, start, parallel_iterations=1)[1]

        def execute(batches: Iterator[Any]) -> dict[str, float]:
            count = self.steps_per_execution
            skipped = min(count, self._done_before)
            self._done_before -= skipped
            count -= skipped
            if epoch := self._steps_per_epoch:
                count = min(count, epoch - self.step % epoch)
            first, end = (tf.constant(n, tf.int64) for n in (self.step, self.step + count))
            if self.steps_per_execution > 1:
                self.totals += several_steps(batches, first, end).numpy()
            elif count:
                self.totals += one_step(self._next(batches), first).numpy()
            self.step += count
            return _logs(self.totals)

        self.train_function = execute

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is not None and not force:
            return
        one_step = tf.function(self.steps.test, autograph=False, reduce_retracing=True)

        def execute(batches: Iterator[Any]) -> dict[str, float]:
            self.totals += one_step(self._next(batches)).numpy()
            return _logs(self.totals)

        self.test_function = execute

    def adopt_average(self) -> None:
        """Give the model the averaged weights, if there are any."""
        for variable, average in zip(self.steps.averaged, self.steps.averages, strict=True):
            variable.assign(average.numpy())
