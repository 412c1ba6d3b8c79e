"""One training step and one test step, the same on one device and on many."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from keras_effnet import internals
from keras_effnet.errors import UserError

# The weight average starts quick: its decay after n steps is at most (1 + n) / (10 + n).
_AVERAGE_WARMUP = 10


class Targets(NamedTuple):
    """In place of a batch's labels, for a student that also learns its teacher's features."""

    labels: Tensor
    features: Tensor


def _totals(losses: Tensor, labels: Tensor, scores: Tensor) -> Tensor:
    """The sum of the losses, the right answers and the images. Zero labels mark padding."""
    if not labels.shape.is_compatible_with(scores.shape):
        raise UserError(f"Labels must be one-hot, shaped {scores.shape}; got {labels.shape}.")
    real = tf.cast(tf.reduce_any(labels != 0, axis=1), tf.float32)
    right = tf.cast(tf.argmax(scores, axis=1) == tf.argmax(labels, axis=1), tf.float32)
    return tf.reduce_sum(tf.stack([losses, right, tf.ones_like(right)]) * real, axis=1)


def _relative_distances(found: Tensor, wanted: Tensor) -> Tensor:
    return tf.reduce_sum((found - wanted) ** 2, 1) / (tf.reduce_sum(wanted**2, 1) + 1e-6)


class Steps:
    """Runs `learner` with the optimiser and loss of the compiled `model` that it is part of.

    The layers change no variable themselves. Their random draws follow from the step, and their
    batch-norm statistics are averaged over a batch's parts, so two devices give the update that
    one does with `accumulation` 2. With a feature loss, `learner` also returns its features.
    """

    def __init__(
        self,
        model: keras.Model,
        learner: keras.Model,
        accumulation: int,
        average: float,
        xla: bool,
        feature_loss_weight: float,
    ) -> None:
        self._feature_loss_weight = feature_loss_weight
        self.strategy, self.optimizer = model.distribute_strategy, model.optimizer
        self._learner, self._accumulation, self._decay = learner, accumulation, average
        loss = keras.losses.get(model.loss)
        self._losses = loss.call if isinstance(loss, keras.losses.Loss) else loss
        self._trainable = model.trainable_variables
        self._statistics = [
            variable
            for layer in internals.all_layers(learner)
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
            for variable in (layer.moving_mean, layer.moving_variance)
        ]
        self._seeds = [(v, int(v.numpy()[0])) for v in internals.seed_states(learner)]
        self.averaged = [*self._trainable, *self._statistics] if average else []
        with self.strategy.scope():
            self.optimizer.build(self._trainable)
            self.averages = [keras.Variable(v.numpy(), trainable=False) for v in self.averaged]
        if xla:
            self._gradients = tf.function(self._gradients, jit_compile=True, autograph=False)  # type: ignore[method-assign]
            self._test = tf.function(self._test, jit_compile=True, autograph=False)  # type: ignore[method-assign]

    def _gradients(self, x: Tensor, labels: Any, draw: Tensor, parts: int) -> list[Any]:
        """One part's share of the gradients and of the new statistics, and its totals."""
        seeds = [(v, tf.stack([tf.constant(seed, tf.int64), draw])) for v, seed in self._seeds]
        with tf.GradientTape() as tape, keras.StatelessScope(seeds, collect_losses=True) as scope:
            scores, penalty = self._learner(x, training=True), 0.0
            if self._feature_loss_weight:
                (scores, features), (labels, taught) = scores, labels
                penalty = self._feature_loss_weight * _relative_distances(features, taught)
            losses = self._losses(labels, scores) + penalty + sum(self._learner.losses)
            share = self.optimizer.scale_loss(tf.reduce_mean(losses) / parts)
        return [
            tape.gradient(share, self._trainable, unconnected_gradients="zero"),
            [scope.get_current_value(v) / parts for v in self._statistics],
            _totals(losses, labels, scores),
        ]

    def _accumulated(self, x: Tensor, labels: Any, step: Tensor) -> list[Any]:
        replica, count = tf.distribute.get_replica_context(), self._accumulation
        parts = replica.num_replicas_in_sync * count
        first = step * parts + tf.cast(replica.replica_id_in_sync_group, tf.int64) * count
        if count == 1:
            return self._gradients(x, labels, first, parts)
        split = tf.nest.map_structure(lambda whole: tf.stack(tf.split(whole, count)), (x, labels))

        def add_part(index: Tensor, sums: list[Any]) -> tuple[Tensor, list[Any]]:
            images, targets = tf.nest.map_structure(lambda stacked: stacked[index], split)
            part = self._gradients(images, targets, first + index, parts)
            return index + 1, tf.nest.map_structure(tf.add, sums, part)

        zeros = [[tf.zeros(v.shape) for v in vs] for vs in (self._trainable, self._statistics)]
        start = tf.constant(0, tf.int64), [*zeros, tf.zeros(3)]
        return tf.while_loop(lambda i, _: i < count, add_part, start, parallel_iterations=1)[1]

    def on_replica(self, x: Tensor, labels: Any, step: Tensor) -> Tensor:
        """One replica's whole training step. Returns the totals over all replicas."""
        gradients, statistics, totals = self._accumulated(x, labels, step)
        replica = tf.distribute.get_replica_context()
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            # It looks for overflow in one replica's gradients, so spread any to them all.
            gradients[0] += replica.all_reduce("SUM", 0 * tf.linalg.global_norm(gradients))
        self.optimizer.apply(gradients, self._trainable)
        totals, *statistics = replica.all_reduce("SUM", [totals, *statistics])
        for variable, value in zip(self._statistics, statistics, strict=True):
            variable.assign(value)
        done = tf.cast(step + 1, tf.float32)
        rate = 1 - tf.minimum((1 + done) / (_AVERAGE_WARMUP + done), self._decay)
        for average, variable in zip(self.averages, self.averaged, strict=True):
            average.assign(average + rate * (variable - average))
        return totals

    def train(self, batch: Any, step: Tensor) -> Tensor:
        totals = self.strategy.run(self.on_replica, (*batch, step))
        return self.strategy.experimental_local_results(totals)[0]

    def _test(self, x: Tensor, labels: Tensor) -> Tensor:
        with keras.StatelessScope(list(zip(self.averaged, self.averages, strict=True))):
            scores = tf.nest.flatten(self._learner(x, training=False))[0]
        return _totals(self._losses(labels, scores), labels, scores)

    def test(self, batch: Any) -> Tensor:
        # Given a compiled function itself, a strategy would compile all replicas into one.
        totals = self.strategy.run(lambda x, labels: self._test(x, labels), batch)
        return self.strategy.reduce("SUM", totals, axis=None)
