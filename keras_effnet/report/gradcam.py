"""Grad-CAM (Selvaraju et al., arXiv 1610.02391): where a model looked."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from matplotlib import colormaps
from PIL import Image

from keras_effnet.classifier import Classifier, keras_inputs
from keras_effnet.errors import UserError

_LEAST_SIDE = 160


class GradCam:
    """Explains a classifier by its last feature map, which it finds itself."""

    def __init__(self, classifier: Classifier) -> None:
        if classifier.keras_model is None:
            raise UserError(
                "Grad-CAM needs a run or its model.keras, not an exported or int8 model."
            )
        model = classifier.keras_model()
        inputs: list[Any] = [getattr(layer, "input", None) for layer in model.layers]
        maps = [x for x in inputs if len(getattr(x, "shape", ())) == 4]
        if not maps or maps[-1].shape[-1] <= 4:
            raise UserError("Grad-CAM needs the model's pooling outside any nested model.")
        last = model.layers[-1]
        scores = last.input if isinstance(last, keras.layers.Activation) else model.outputs[0]
        self._features = keras.Model(model.inputs[0], maps[-1])
        self._head = keras.Model(maps[-1], scores)

    def heat(self, crop: np.ndarray, class_index: int) -> np.ndarray:
        """For one framed image, a coarse map from 0 to 1 of the evidence for a class."""
        features = tf.constant(
            self._features.predict_on_batch(keras_inputs(self._features, crop[None]))
        )
        with tf.GradientTape() as tape:
            tape.watch(features)
            score = self._head(features)[0, class_index]
        weights = np.asarray(tape.gradient(score, features)[0], "float32").mean(axis=(0, 1))
        evidence = np.maximum(np.asarray(features[0], "float32") @ weights, 0)
        return evidence / (evidence.max() or 1)

    def overlay(self, crop: np.ndarray, class_index: int) -> Image.Image:
        """The image with the evidence for a class painted over it."""
        size = (max(len(crop), _LEAST_SIDE),) * 2
        heat = Image.fromarray(self.heat(crop, class_index)).resize(size, Image.Resampling.BICUBIC)
        colours = colormaps["turbo"](np.asarray(heat).clip(0, 1), bytes=True)[..., :3]
        return Image.blend(Image.fromarray(crop).resize(size), Image.fromarray(colours), 0.45)
