"""Optimisers for the TensorFlow back end."""

from typing import Any

import keras

from keras_effnet.layers.dispatch import Tensor, register


@register
class FusedAdamW(keras.optimizers.Adam):
    """AdamW in one TensorFlow kernel for each variable, where Keras's takes some thirty.

    `kernel_decay` is AdamW's weight decay, for kernels alone: not for biases or batch norm.
    """

    def __init__(self, learning_rate: Any = 1e-3, kernel_decay: float = 0.0, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.kernel_decay = kernel_decay

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        import tensorflow as tf  # not at the top: the package imports this module on any back end

        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        if self.kernel_decay and len(variable.shape) > 1:
            self.assign(variable, variable * (1 - learning_rate * self.kernel_decay))
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kernel_decay": self.kernel_decay}
