"""The tf.data pipelines. Order and augmentation depend on the seed and the step alone."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.store import ImageSet
from keras_effnet.errors import StorageError, UserError
from keras_effnet.machine import CORES

# A rare class is repeated until it is drawn at least this share as often as the largest.
RAREST_SHARE = 1 / 3


class Shard(NamedTuple):
    """Worker `number` of `workers`, which feeds `devices` devices in turn."""

    number: int = 0
    workers: int = 1
    devices: int = 1


WHOLE = Shard()


def without_autotuning(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Its sleeping thread can delay the end of `fit` or `predict` by up to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.with_options(options)


@contextmanager
def plain_errors() -> Iterator[None]:
    """TensorFlow wraps an error that our reader raises inside a pipeline. This unwraps it."""
    try:
        yield
    except tf.errors.OpError as error:
        if not (found := re.search(r"\b(StorageError|UserError): (.+)", error.message)):
            raise
        raise (StorageError if found[1] == "StorageError" else UserError)(found[2]) from error


def _prefetched(batches: tf.data.Dataset, shard: Shard) -> tf.data.Dataset:
    return without_autotuning(batches.prefetch(2 * shard.devices))


def shortfalls(labels: np.ndarray) -> np.ndarray:
    """For each class, how many times too few images it has; 1 if it has enough."""
    counts = np.bincount(labels).clip(1)
    return np.maximum(1, RAREST_SHARE * counts.max() / counts)


def balanced_indices(labels: np.ndarray) -> np.ndarray:
    """Every index once, and those of rare classes more often."""
    repeats = np.round(shortfalls(labels))[labels]
    return np.repeat(np.arange(len(labels)), repeats.astype(int))


def training_batches(
    images: ImageSet,
    augment: Augmentation,
    batch_size: int,
    seed: int = 0,
    *,
    start: int = 0,
    shard: Shard = WHOLE,
    last_step: Callable[..., Any] | None = None,
) -> tf.data.Dataset:
    """Endless full batches of augmented images and one-hot labels, from step `start` on.

    A shard gets its own part of each of the same batches, as one smaller batch for each device.
    `last_step` may change each batch's images and labels, given those and their positions.
    """
    pool, encoded = balanced_indices(images.labels), images.is_encoded
    share = batch_size // shard.workers

    @lru_cache(maxsize=2)
    def order(cycle: int) -> np.ndarray:
        return np.random.default_rng([seed, cycle]).permutation(pool)

    def read(position: np.int64) -> tuple[np.ndarray | bytes, np.int32]:
        cycle, place = divmod(int(position), len(pool))
        index = order(cycle)[place]
        return images.encoded(index) if encoded else images.pixels(index), images.labels[index]

    def example(count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        position = count // share * batch_size + shard.number * share + count % share
        kinds = [tf.string if encoded else tf.uint8, tf.int32]
        source, label = tf.numpy_function(read, [position], kinds, stateful=False)
        source.set_shape(() if encoded else (None, None, 3))
        own_seed = tf.stack([tf.constant(seed, tf.int64), position])
        one_hot = tf.one_hot(tf.reshape(label, []), images.classes)
        return augment(source, own_seed), one_hot, own_seed

    # `Dataset.counter` would keep a traced graph for good.
    counts = tf.data.Dataset.range(start * share, np.iinfo("int64").max // batch_size)
    examples = counts.map(example, num_parallel_calls=CORES)
    batches = examples.batch(share // shard.devices, drop_remainder=True)
    batches = batches.map(lambda x, y, seeds: (*augment.mixed(x, y, seeds[0]), seeds[:, 1]))
    return _prefetched(batches.map(lambda *xs: last_step(*xs) if last_step else xs[:2]), shard)


def evaluation_batches(
    images: ImageSet, batch_size: int, shard: Shard | None = None
) -> tf.data.Dataset:
    """Each image once, in order, framed as `evaluate` and `predict` frame it.

    Shards get equally many full batches of `batch_size`, filled up with rows of zero labels.
    """
    size, rows, labels = images.store.framing.size, np.arange(len(images)), images.labels
    if shard:
        filler = -len(rows) % (batch_size * shard.workers * shard.devices)
        rows = np.pad(rows, (0, filler))[shard.number :: shard.workers]
        labels = np.pad(labels, (0, filler), constant_values=-1)[shard.number :: shard.workers]

    def batch(indices: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(images.crops, [indices], tf.uint8, stateful=False)
        pixels.set_shape((indices.shape[0], size, size, 3))
        return tf.cast(pixels, tf.float32), tf.one_hot(labels, images.classes)

    batches = tf.data.Dataset.from_tensor_slices((rows, labels)).batch(batch_size, bool(shard))
    return _prefetched(batches.map(batch, num_parallel_calls=min(CORES, 8)), shard or WHOLE)
