"""The same network from Keras's own layers, for programs that lack this package."""

from typing import Any

import keras
import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import Description
from keras_effnet.architecture.wiring import Spec
from keras_effnet.layers.dispatch import Tensor
from keras_effnet.modeling.builder import FusedKit, assemble


class _StockKit(FusedKit):
    model = keras.Model
    pointwise_layer = keras.layers.Conv2D
    depthwise_layer = keras.layers.DepthwiseConv2D

    def pixels(self, x: Tensor, description: Description) -> Tensor:
        mean, deviation = np.array([self.conventions.mean, self.conventions.deviation])
        scale, offset = (1 / (255 * deviation)).tolist(), (-mean / deviation).tolist()
        return keras.layers.Rescaling(scale, offset, name="pixels", dtype=self.dtype)(x)

    def _layer(self, kind: type, name: str, *arguments: Any, **options: Any) -> keras.Layer:
        return kind(*arguments, name=name, dtype=self.dtype, **options)

    def normalize(self, x: Tensor, spec: Spec) -> Tensor:
        part, epsilon = spec.part, self.conventions.epsilon
        x = self._layer(keras.layers.BatchNormalization, part.norm, epsilon=epsilon)(x)
        if spec.activation:
            x = self._layer(keras.layers.Activation, f"{part.name}_activation", spec.activation)(x)
        return x

    def squeeze_excite(self, x: Tensor, spec: Spec) -> Tensor:
        name, pool = spec.part.name, keras.layers.GlobalAveragePooling2D
        y = self._layer(pool, f"{name}_mean", "channels_last", keepdims=True)(x)
        y = self._layer(keras.layers.Dense, f"{name}_reduce", spec.channels, spec.activation)(y)
        y = self._layer(keras.layers.Dense, f"{name}_expand", x.shape[-1], "sigmoid")(y)
        return self._layer(keras.layers.Multiply, f"{name}_gate")([x, y])

    def drop(self, name: str, rate: float) -> keras.Layer:
        return keras.layers.Dropout(rate, (None, 1, 1, 1), name=name, dtype=self.dtype)


def stock_model(checkpoint: Checkpoint) -> keras.Model:
    """A float32 model that still trains, with batch norm unfolded."""
    weights = checkpoint.weights.by_layer()
    for part, gate in checkpoint.weights.gates.items():
        weights |= {f"{part.name}_reduce": gate.reduce, f"{part.name}_expand": gate.expand}
    return assemble(_StockKit(checkpoint.architecture, "float32"), checkpoint.description, weights)
