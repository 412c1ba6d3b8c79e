"""Starts the classifier from a linear probe, so that early gradients spare the body."""

import keras
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import training_batches
from keras_effnet.data.store import ImageSet
from keras_effnet.modeling.folded import pooled_features
from keras_effnet.overrides import ignoring
from keras_effnet.progress import progress

_MOST_IMAGES = 2500
_BATCH_SIZE = 16


def start_from_probe(
    model: keras.Model, images: ImageSet, augment: Augmentation, seed: int
) -> None:
    """Fit the `logits` layer to the pooled features of a sample of the training images."""
    head = model.get_layer("logits")
    pool = pooled_features(model)
    steps = -(-min(len(images), _MOST_IMAGES) // _BATCH_SIZE)
    batches = training_batches(images, augment, _BATCH_SIZE, seed).take(steps)
    rows = [
        (pool(pixels.numpy()), np.argmax(labels, axis=1))
        for pixels, labels in progress(batches, "Fitting the classifier", total=steps, unit="step")
    ]
    features, labels = map(np.concatenate, zip(*rows, strict=True))
    centre = features.mean(axis=0)
    spread = float(np.sqrt(features.var(axis=0).mean()))
    if len(set(labels)) < 2 or not spread > 0:
        return
    with ignoring(ConvergenceWarning), ignoring(message="The number of unique classes"):
        probe = LogisticRegression(C=0.003, class_weight="balanced", max_iter=60)
        probe.fit((features - centre) / spread, labels)
    slopes, offsets = probe.coef_ / spread, probe.intercept_
    if len(probe.classes_) == 2:  # scikit-learn gives one row, for the second class
        slopes, offsets = np.vstack([-slopes, slopes]) / 2, np.hstack([-offsets, offsets]) / 2
    kernel, bias = head.get_weights()
    kernel[:, probe.classes_], bias[probe.classes_] = slopes.T, offsets - slopes @ centre
    head.set_weights([kernel, bias])
