"""Turns an architecture into a flat functional Keras model."""

import random
from collections.abc import Sequence
from typing import Any

import keras

from keras_effnet import layers
from keras_effnet.architecture.checkpoint import ByLayer, Checkpoint
from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.architecture.wiring import Spec, body, last_layer_at_each_stride
from keras_effnet.errors import require_choice
from keras_effnet.layers.dispatch import Tensor, register
from keras_effnet.modeling.inspection import describe, own_network

_LAST = {"data_format": "channels_last"}


@register
class Network(keras.Model):
    """A flat functional model whose `predict` runs folded, in LiteRT, on a CPU."""

    may_fold = True

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        if keras.backend.backend() == "tensorflow" and not callbacks:
            from keras_effnet.modeling.folded import folded_model, in_slices  # need TensorFlow

            if folded := folded_model(self, x):
                return folded.predict(in_slices(x, batch_size or 32), batch_size, verbose, steps)
        return super().predict(x, batch_size, verbose, steps, callbacks)


class FusedKit:
    """The trainable parts, with the paper's initialisation."""

    model: type = Network
    pointwise_layer: type = layers.PointwiseConv2D
    depthwise_layer: type = layers.FastDepthwiseConv2D

    def __init__(
        self, architecture: Architecture, dtype: str | None = None, seed: int | None = None
    ) -> None:
        self.conventions = architecture.conventions
        self.dtype = dtype
        self._seeds = None if seed is None else random.Random(seed)

    def seed(self) -> int | None:
        """The next layer's seed; with none, Keras's global seed applies."""
        return self._seeds.randrange(2**30) if self._seeds else None

    def _normal(self, fan_out: int) -> Any:
        return keras.initializers.RandomNormal(stddev=(2 / fan_out) ** 0.5, seed=self.seed())

    def pixels(self, x: Tensor, description: Description) -> Tensor:
        return layers.PixelNormalization(
            **vars(self.conventions),
            description=description.to_json(),
            name="pixels",
            dtype=self.dtype,
        )(x)

    def _convolve(self, kind: type, x: Tensor, spec: Spec, **options: Any) -> Tensor:
        padding = "same"
        if spec.stride > 1 and self.conventions.padding == "symmetric":
            pad = keras.layers.ZeroPadding2D
            x = pad(spec.kernel // 2, name=spec.part.pad, dtype=self.dtype, **_LAST)(x)
            padding = "valid"
        options |= {"kernel_size": spec.kernel, "strides": spec.stride, "padding": padding, **_LAST}
        x = kind(use_bias=False, name=spec.part.convolution, dtype=self.dtype, **options)(x)
        return self.normalize(x, spec)

    def normalize(self, x: Tensor, spec: Spec) -> Tensor:
        return layers.FusedBatchNormalization(
            spec.activation, epsilon=self.conventions.epsilon, name=spec.part.norm, dtype=self.dtype
        )(x)

    def convolution(self, x: Tensor, spec: Spec) -> Tensor:
        kind = self.pointwise_layer if spec.kernel == 1 else keras.layers.Conv2D
        start = self._normal(spec.kernel**2 * spec.channels)
        return self._convolve(kind, x, spec, filters=spec.channels, kernel_initializer=start)

    def depthwise(self, x: Tensor, spec: Spec) -> Tensor:
        start = self._normal(spec.kernel**2)
        return self._convolve(self.depthwise_layer, x, spec, depthwise_initializer=start)

    def squeeze_excite(self, x: Tensor, spec: Spec) -> Tensor:
        name, activation = spec.part.name, str(spec.activation)
        return layers.SqueezeExcite(
            spec.channels, activation, self.seed(), name=name, dtype=self.dtype
        )(x)

    def drop(self, name: str, rate: float) -> keras.Layer:
        return layers.StochasticDepth(rate, seed=self.seed(), name=name, dtype=self.dtype)

    def shortcut(self, x: Tensor, skipped: Tensor, spec: Spec) -> Tensor:
        if spec.drop_rate:
            x = self.drop(spec.part.drop, spec.drop_rate)(x)
        return keras.layers.Add(name=spec.part.name, dtype=self.dtype)([x, skipped])


def _as_float32(x: Tensor, name: str, activation: Any = None) -> Tensor:
    return keras.layers.Activation(activation or "linear", name=name, dtype="float32")(x)


def _top(
    kit: FusedKit, x: Tensor, architecture: Architecture, pooling: str | None, activation: Any
) -> Tensor:
    if architecture.classes or pooling == "avg":
        x = keras.layers.GlobalAveragePooling2D(name="pool", dtype="float32", **_LAST)(x)
    elif pooling == "max":
        x = keras.layers.GlobalMaxPooling2D(name="pool", dtype="float32", **_LAST)(x)
    if not architecture.classes:
        return _as_float32(x, "features")
    dropout = keras.layers.Dropout
    x = dropout(architecture.dropout, seed=kit.seed(), name="dropout", dtype="float32")(x)
    # The paper's range for 1,000 classes; its formula would start a small head far too large.
    start = keras.initializers.RandomUniform(-(1000**-0.5), 1000**-0.5, seed=kit.seed())
    x = keras.layers.Dense(
        architecture.classes, kernel_initializer=start, name="logits", dtype="float32"
    )(x)
    return _as_float32(x, "predictions", activation)


def assemble(
    kit: FusedKit,
    description: Description,
    weights: ByLayer,
    *,
    input_shape: Sequence[int | None] | None = None,
    pooling: str | None = None,
    classifier_activation: Any = "softmax",
) -> keras.Model:
    """Build the described model and give the layers named in `weights` their values."""
    architecture = description.architecture
    size = architecture.framing.size
    image = keras.Input(input_shape or (size, size, 3), dtype="float32", name="image")
    x = body(kit, kit.pixels(image, description), architecture)
    x = _top(kit, x, architecture, pooling, classifier_activation)
    model = kit.model(image, x, name=architecture.name)
    for layer in model.layers:
        if layer.name in weights:
            layer.set_weights(weights[layer.name])
    return model


def build(
    start: Checkpoint, *, dtype: str | None = None, seed: int | None = None, **options: Any
) -> keras.Model:
    """`assemble`, with its `options`, from the fused layers."""
    kit = FusedKit(start.architecture, dtype, seed)
    return assemble(kit, start.description, start.weights.by_layer(), **options)


def feature_maps(model: keras.Model, strides: Sequence[int] = (2, 4, 8, 16, 32)) -> keras.Model:
    """A model that shares `model`'s layers and returns a list: its last map at each stride."""
    model = own_network(model)
    names = last_layer_at_each_stride(describe(model).architecture)
    for stride in strides:
        require_choice("stride", stride, names)
    maps = [_as_float32(model.get_layer(names[s]).output, f"stride_{s}") for s in strides]
    return keras.Model(model.input, maps, name=f"{model.name}-features")
