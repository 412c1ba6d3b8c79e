"""Stands LiteRT in for a Keras model's body or frozen front, which is twice as fast on a CPU."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np
import tensorflow as tf

from keras_effnet.architecture.cost import parts_by_layer
from keras_effnet.architecture.description import STEM
from keras_effnet.architecture.wiring import output_layer
from keras_effnet.data.pipeline import without_autotuning
from keras_effnet.layers.cpu import is_only_device
from keras_effnet.modeling.checking import Altered, checkpoint_of
from keras_effnet.modeling.inspection import describe
from keras_effnet.runtime.runners import Runner, body_runner

# For each model: the size and the weights that it was folded for, and the result.
_folded: WeakKeyDictionary[keras.Model, tuple[int, list[np.ndarray], keras.Model | None]]
_folded = WeakKeyDictionary()


def can_fold(model: keras.Model) -> bool:
    """Whether `model` is one of ours that computes in float32 on one CPU, from RGB."""
    return (
        getattr(model, "may_fold", False)
        and is_only_device()
        and model.distribute_strategy.num_replicas_in_sync == 1
        and model.inputs[0].shape[-1] == 3
        and all(layer.dtype_policy.name == "float32" for layer in model.layers)
    )


def pooled_features(model: keras.Model) -> Runner:
    """From a batch of square images to what a classifier's `logits` layer takes."""
    if can_fold(model):
        with suppress(Altered):
            body = body_runner(checkpoint_of(model))
            return lambda images: body(images).mean(axis=(1, 2))
    pool = tf.function(keras.Model(model.input, model.get_layer("logits").input), autograph=False)
    return lambda images: pool(tf.cast(images, tf.float32)).numpy()


def _as_layer(body: Runner, shape: tuple[int, ...]) -> keras.Layer:
    def run(images: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(body, [images], tf.float32), (None, *shape))

    return keras.layers.Lambda(run, output_shape=shape, dtype="float32")


def _fold(model: keras.Model, size: int) -> keras.Model | None:
    """None if the layers no longer do what the description says, as after an edited config."""
    try:
        architecture = replace(describe(model).architecture.at_size(size), classes=0)
        body = body_runner(checkpoint_of(model, architecture))
        last_map = model.get_layer(output_layer(architecture)).output
        top = keras.Model(last_map, model.output)
    except ValueError:  # altered, or its top reaches past the last map
        return None
    shape = body(np.zeros((1, size, size, 3), "float32")).shape[1:]
    image = keras.Input((size, size, 3), dtype="float32", name=model.input.name)
    return keras.Model(image, top(_as_layer(body, shape)(image)), name=model.name)


def in_slices(x: Any, batch_size: int) -> Any:
    """An array as batches. Keras would copy the whole of it, and then wait for autotuning."""
    if not isinstance(x, np.ndarray) or not len(x):
        return x

    def read(start: np.int64) -> np.ndarray:
        return np.asarray(x[start : start + batch_size], "float32")

    def batch(start: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(read, [start], tf.float32), (None, *x.shape[1:]))

    return without_autotuning(tf.data.Dataset.range(0, len(x), batch_size).map(batch))


def folded_model(model: keras.Model, x: Any) -> keras.Model | None:
    """A model that predicts `x` as `model` now would, or None if there can be none."""
    if not can_fold(model) or model.run_eagerly or len(model.outputs) != 1:
        return None
    shape = x.shape if isinstance(x, np.ndarray | tf.Tensor) else model.inputs[0].shape
    if len(shape) != 4 or (size := shape[1]) is None or tuple(shape[2:]) != (size, 3):
        return None
    if not {*model.inputs[0].shape[1:3]} <= {size, None}:
        return None
    weights = model.get_weights()
    made_for, kept, folded = _folded.get(model, (0, [], None))
    if made_for and made_for != size:  # sizes that keep changing would never repay the folding
        return None
    if not made_for or not all(map(np.array_equal, weights, kept)):
        folded = _fold(model, size)
        _folded[model] = size, weights, folded
    return folded


def split_at_frozen(
    model: keras.Model, whole: keras.Model | None = None
) -> tuple[Runner | None, keras.Model]:
    """The frozen blocks folded into LiteRT, if they can be, and a model of the layers after.

    That model has the outputs of `whole`, which shares `model`'s layers.
    """
    whole = whole or model
    if not can_fold(model):
        return None, whole
    architecture = describe(model).architecture
    blocks, parts = architecture.blocks, parts_by_layer(architecture)
    first_learner = parts.get(next(layer.name for layer in model.layers if layer.trainable_weights))
    owner = first_learner.block if first_learner else None
    count = 0 if first_learner == STEM else len([*takewhile(lambda b: b.name != owner, blocks)])
    if count < 1:
        return None, whole
    front = replace(architecture, blocks=blocks[:count], head=0, classes=0)
    try:
        folded = body_runner(checkpoint_of(model, front))
        cut = model.get_layer(output_layer(front)).output
        plain, rest = keras.Model(model.input, cut), keras.Model(cut, whole.output)
    except ValueError:  # altered, or a later layer reaches past the cut
        return None, whole
    if plain.trainable_weights:
        return None, whole

    def run(images: np.ndarray) -> np.ndarray:
        return folded(images) if images.shape[1] == images.shape[2] else plain(images).numpy()

    return run, rest
