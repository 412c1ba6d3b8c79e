"""Grad-CAM (Selvaraju et al., arXiv 1610.02391): where a model looked.

The last feature map alone misleads: a network may gather what it saw anywhere into one corner
cell. So that map only says which regions count for the class. Within them, the place comes from the
map at stride 16, each cell weighed by its own gradient (Jiang et al., LayerCAM, 2021).
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from matplotlib import colormaps
from PIL import Image
from scipy.ndimage import gaussian_filter

from keras_effnet import internals
from keras_effnet.architecture.wiring import last_layer_at_each_stride
from keras_effnet.data.framing import resized
from keras_effnet.errors import UserError
from keras_effnet.evaluation.classifier import Classifier, keras_inputs
from keras_effnet.internals import is_plain_graph
from keras_effnet.modeling.inspection import run_layers

_LEAST_SIDE = 160
# In cells, and the share of the last map's cells that keep their own strength.
_BLUR, _UNCAPPED = 0.7, 0.95


class Unexplainable(UserError):
    """This kind of model has no gradients to offer."""


def _resized(cells: np.ndarray, side: int) -> np.ndarray:
    return resized(cells.astype("float32"), side).clip(0)


class GradCam:
    """Explains a classifier by two of its feature maps, which it finds itself."""

    def __init__(self, classifier: Classifier) -> None:
        if classifier.keras_model is None or not is_plain_graph(model := classifier.keras_model()):
            raise Unexplainable(
                "Grad-CAM needs a run or its model.keras, not an exported or int8 model."
            )
        self._model = model
        self._middle = last_layer_at_each_stride(classifier.description.architecture).get(16)
        self._traced = tf.function(self._maps_and_gradients, autograph=False)

    def _maps_and_gradients(self, pixels: tf.Tensor, class_index: tf.Tensor) -> Any:
        """Of the middle map, if there is one, and of the last."""
        maps: dict[str, Any] = {}
        rows = []

        def keep(layer: keras.Operation, y: Any) -> Any:
            shape: Any = getattr(y, "shape", ())
            if len(shape) == 4 and shape[-1] > 4:
                is_pooled = "last" in maps and shape[1] == 1 and maps["last"].shape[1] > 2
                if not is_pooled:
                    maps["middle" if layer.name == self._middle else "last"] = y
            elif len(shape) == 2:
                rows.append(y)
            return y

        with tf.GradientTape() as tape:
            tape.watch(pixels)
            scores = run_layers(self._model, pixels, keep)
            if isinstance(self._model.layers[-1], keras.layers.Activation | keras.layers.Softmax):
                scores = rows[-2]
            scores = tf.cast(internals.logits_behind(scores), tf.float32)[0]
            score = scores[class_index] - tf.reduce_mean(scores)
        if not (chosen := [maps[name] for name in ("middle", "last") if name in maps]):
            raise Unexplainable("Grad-CAM finds no feature map in this model.")
        gradients = tape.gradient(score, chosen, unconnected_gradients="zero")
        pairs = zip(chosen, gradients, strict=True)
        return [[tf.cast(x[0], tf.float32) for x in pair] for pair in pairs]

    def heat(self, crop: np.ndarray, class_index: int) -> np.ndarray:
        """For each pixel of one framed image, the evidence for a class, from 0 to 1."""
        pixels, index = keras_inputs(self._model, crop[None]), tf.constant(int(class_index))
        *middle, last = ([x.numpy() for x in pair] for pair in self._traced(pixels, index))
        regions = np.maximum(last[0] @ last[1].mean(axis=(0, 1)), 0)
        cap = np.quantile(regions, _UNCAPPED, method="lower") if middle else 0
        heat = _resized(np.minimum(regions, cap or np.inf), len(crop))
        for features, gradients in middle:
            places = np.maximum(features * gradients, 0).sum(axis=-1)
            places = _resized(gaussian_filter(places, _BLUR, mode="constant"), len(crop))
            heat = heat * places if heat.any() else places
        return heat / (heat.max() or 1)

    def overlay(self, crop: np.ndarray, class_index: int) -> Image.Image:
        """The image with the evidence for a class painted over it."""
        size = (max(len(crop), _LEAST_SIDE),) * 2
        heat = _resized(self.heat(crop, class_index), size[0])
        colours = colormaps["turbo"](heat.clip(0, 1), bytes=True)[..., :3]
        return Image.blend(Image.fromarray(crop).resize(size), Image.fromarray(colours), 0.45)
