"""Squeeze-and-excitation (Hu et al., arXiv 1709.01507)."""

from typing import Any

import keras
from keras import ops

from keras_effnet.errors import require_whole
from keras_effnet.layers.dispatch import Tensor, cpu_kernels, register


@register
class SqueezeExcite(keras.layers.Layer):
    """Gates each channel of a channels-last map by a function of all channels' means.

    Args:
        hidden: Width of the bottleneck; a quarter of the input's channels if omitted.
        activation: Activation of the bottleneck. The gate is a sigmoid.
        seed: Seed of the initial kernels.
    """

    def __init__(
        self,
        hidden: int | None = None,
        activation: str = "swish",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if hidden is not None:
            require_whole("hidden", hidden, 1, 2**20)
        self.hidden = hidden
        self.activation = activation
        self.seed = seed
        keras.activations.get(activation)  # refuses an unknown one
        self.input_spec = keras.InputSpec(ndim=4)

    @property
    def _activate(self) -> Any:
        return keras.activations.get(self.activation)

    def build(self, input_shape: tuple[int, ...]) -> None:
        channels = input_shape[-1]
        hidden = self.hidden or max(1, channels // 4)
        self.reduce_kernel, self.reduce_bias = self._add_dense("reduce", channels, hidden, 0)
        self.expand_kernel, self.expand_bias = self._add_dense("expand", hidden, channels, 1)

    def _add_dense(self, name: str, inputs: int, outputs: int, index: int) -> tuple[Any, Any]:
        seed = None if self.seed is None else self.seed + index
        normal = keras.initializers.RandomNormal(stddev=(2 / outputs) ** 0.5, seed=seed)
        return (
            self.add_weight(name=f"{name}_kernel", shape=(inputs, outputs), initializer=normal),
            self.add_weight(name=f"{name}_bias", shape=(outputs,), initializer="zeros"),
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if training and (cpu := cpu_kernels(inputs)):
            weights = [self.reduce_kernel, self.reduce_bias, self.expand_kernel, self.expand_bias]
            return cpu.squeeze_excite(inputs, cpu.read(*weights), self._activate)
        pooled = ops.mean(inputs, axis=(1, 2))
        hidden = self._activate(ops.matmul(pooled, self.reduce_kernel) + self.reduce_bias)
        gate = ops.sigmoid(ops.matmul(hidden, self.expand_kernel) + self.expand_bias)
        return inputs * ops.reshape(gate, (-1, 1, 1, inputs.shape[-1]))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {"hidden": self.hidden, "activation": self.activation, "seed": self.seed}
        return {**super().get_config(), **own}
