"""Batch normalisation and its activation as one layer."""

from typing import Any

import keras

from keras_effnet.layers.dispatch import Tensor, cpu_kernels, register


@register
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """`BatchNormalization` followed by `activation`, fused when training on a CPU.

    Weights, statistics and freezing are the stock layer's. Inference uses plain operations,
    so any exporter can convert it.
    """

    def __init__(self, activation: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activation
        keras.activations.get(activation)  # refuses an unknown one

    @property
    def _activate(self) -> Any:
        return keras.activations.get(self.activation)

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        is_plain = self.center and self.scale and not (self.renorm or self.synchronized)
        if not (is_plain and self.axis in (-1, len(inputs.shape) - 1) and mask is None):
            return self._activate(super().call(inputs, training=training, mask=mask))
        cpu = cpu_kernels(inputs) if training else None
        if cpu is None or self.activation not in cpu.ACTIVATIONS:
            return self._activate(super().call(inputs, training=training))

        mean, variance, gamma, beta = cpu.read(
            self.moving_mean, self.moving_variance, self.gamma, self.beta
        )
        if not self.trainable:
            scale = gamma * (variance + self.epsilon) ** -0.5
            return cpu.frozen_affine(inputs, scale, beta - mean * scale, self.activation)
        kept_mean, kept_variance = mean * self.momentum, variance * self.momentum
        mean, variance = cpu.moments(inputs, self.epsilon)
        self.moving_mean.assign(kept_mean + mean * (1 - self.momentum))
        self.moving_variance.assign(kept_variance + variance * (1 - self.momentum))
        return cpu.normalize(
            inputs, mean, variance, gamma, beta, epsilon=self.epsilon, activation=self.activation
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "activation": self.activation}
