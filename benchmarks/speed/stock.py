"""keras.applications with our starting weights."""

import keras
import numpy as np

import keras_effnet as ke


def pretrained_b0() -> keras.Model:
    """keras.applications' B0 with the checkpoint that the others start from."""
    ours = ke.EfficientNet(weights="imagenet", include_top=False)
    stock = keras.applications.EfficientNetB0(weights=None, include_top=False)
    conventions, *arrays = ours.get_weights()
    arrays = [conventions[:3], conventions[3:6] ** 2, np.array(0), *arrays]
    stock.set_weights([a.reshape(w.shape) for a, w in zip(arrays, stock.weights, strict=True)])
    return stock
