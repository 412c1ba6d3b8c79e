"""Last adjustments: batch-norm statistics, rare classes, the crop, and a temperature."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_effnet.architecture.description import Framing
from keras_effnet.data.pipeline import shortfalls
from keras_effnet.data.store import ImageSet
from keras_effnet.evaluation.classifier import answers
from keras_effnet.layers import StochasticDepth
from keras_effnet.modeling.folded import pooled_features

_MOST_IMAGES = 2000
_MOST_OF_MARGIN = 0.6
_TEMPERATURES = (0.1, 10.0)


def refresh_statistics(model: keras.Model, batches: tf.data.Dataset) -> None:
    """Set each trainable batch norm's statistics to those of the (images, labels) `batches`.

    Moving averages trail the weights, badly so in a short run, and describe augmented images
    and dropped blocks. These describe what the model will see. Batches must mix the classes.
    """
    layers = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    norms = [layer for layer in layers if layer.trainable]
    if not norms:
        return
    drops = [layer for layer in model.layers if isinstance(layer, StochasticDepth)]
    switched_off = [(norm, "momentum") for norm in norms] + [(drop, "rate") for drop in drops]
    previous = [getattr(layer, name) for layer, name in switched_off]

    @tf.function(autograph=False)
    def batch_moments(images: tf.Tensor) -> Any:
        with keras.StatelessScope():
            model(images, training=True)
            return [tf.stack([n.moving_mean.value, n.moving_variance.value]) for n in norms]

    try:
        for layer, name in switched_off:
            setattr(layer, name, 0.0)
        results = [(len(images), batch_moments(images)) for images, _ in batches]
    finally:
        for (layer, name), value in zip(switched_off, previous, strict=True):
            setattr(layer, name, value)
    sizes = [size for size, _ in results]
    for index, norm in enumerate(norms):
        means, variances = np.stack([moments[index] for _, moments in results], axis=1)
        mean = np.average(means, axis=0, weights=sizes)
        norm.moving_mean.assign(mean)
        norm.moving_variance.assign(np.average(variances + (means - mean) ** 2, 0, sizes))


def _runners_up(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's best class other than its label."""
    return np.where(np.arange(logits.shape[1]) == labels[:, None], -np.inf, logits).argmax(axis=1)


def _mean_margin(logits: np.ndarray, labels: np.ndarray) -> float:
    """Steadier than accuracy or loss, which on a small set hang on a few mistakes."""
    rows = np.arange(len(labels))
    return float(np.mean(logits[rows, labels] - logits[rows, _runners_up(logits, labels)]))


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits under which `labels` are most likely (arXiv 1706.04599).

    As in Platt's method, n images are taken to hide about one more mistake, on the runner-up:
    otherwise a few images, all of them right, would push every probability to 1.
    """
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 2)
    runners_up = _runners_up(logits, labels)

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits.astype("float64") / np.exp(log_temperature), axis=1)
        return -float(np.mean((1 - doubt) * logs[rows, labels] + doubt * logs[rows, runners_up]))

    found = minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(found.x))


def rare_class_offsets(labels: np.ndarray, label_smoothing: float) -> np.ndarray:
    """A head start in the logits for each rare class (after Menon et al., arXiv 2007.07314).

    Repeating its few images only gets them memorised. The offset stays well under the margin
    that label smoothing trains towards, so that it cannot overturn a sure answer.
    """
    offsets = np.log(np.floor(shortfalls(labels)))
    margin = np.log1p(len(offsets) * (1 - label_smoothing) / max(label_smoothing, 1e-3))
    return np.minimum(offsets, _MOST_OF_MARGIN * margin).astype("float32")


def calibrate(model: keras.Model, validation: ImageSet) -> tuple[Framing, float]:
    """The framing that separates the validation classes best, and its temperature.

    The usual crop suits a subject in the middle, and the whole side suits one that may be anywhere.
    """
    kernel, bias = model.get_layer("logits").get_weights()
    pool, sample = pooled_features(model), validation.sample(_MOST_IMAGES, seed=0)
    usual = validation.store.framing
    fits = {}
    for framing in dict.fromkeys([usual, replace(usual, crop=1.0)]):
        images = sample.reframed(framing)
        fits[framing] = answers(pool, images, "Calibrating") @ kernel + bias, images.labels
    best = max(fits, key=lambda framing: _mean_margin(*fits[framing]))
    return best, best_temperature(*fits[best])
