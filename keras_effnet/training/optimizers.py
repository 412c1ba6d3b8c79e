"""Optimisers and schedules."""

from typing import Any

import keras

from keras_effnet import internals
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

        index = internals.variable_index(self, variable)
        step = tf.cast(self.iterations + 1, tf.float32)
        if self.kernel_decay and len(variable.shape) > 1:
            self.assign(variable, variable * (1 - learning_rate * self.kernel_decay))
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=internals.first_moments(self)[index].value.handle,
            v=internals.second_moments(self)[index].value.handle,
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


@register
class PaperRMSprop(keras.optimizers.RMSprop):
    """RMSProp as the papers ran it: its accumulator starts at 1, where Keras's starts at 0.

    `l2` adds the gradient of `l2` times half the sum of squares, for all weights but batch
    norm's and, unless `decays_depthwise`, the depthwise kernels.
    """

    def __init__(
        self, learning_rate: Any, l2: float = 0.0, decays_depthwise: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **{"rho": 0.9, "momentum": 0.9, "epsilon": 1e-3, **kwargs})
        self.l2, self.decays_depthwise = l2, decays_depthwise

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        for velocity in internals.second_moments(self):
            velocity.assign(keras.ops.ones(velocity.shape))
        self._l2_factors = [self.l2 * self._is_decayed(variable) for variable in variables]

    def _is_decayed(self, variable: Any) -> bool:
        is_depthwise = len(variable.shape) == 4 and variable.shape[-1] == 1
        return self.decays_depthwise if is_depthwise else variable.name not in ("gamma", "beta")

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if l2 := self._l2_factors[internals.variable_index(self, variable)]:
            gradient += l2 * variable
        super().update_step(gradient, variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "l2": self.l2, "decays_depthwise": self.decays_depthwise}


@register
class WarmStaircase(keras.optimizers.schedules.LearningRateSchedule):
    """A straight rise from 0 for `warmup_steps`; then `peak`, times `factor` every `period` steps.

    The periods count from step 0, as in the authors' code.
    """

    def __init__(self, peak: float, warmup_steps: int, factor: float, period: float) -> None:
        self.peak, self.warmup_steps, self.factor, self.period = peak, warmup_steps, factor, period

    def __call__(self, step: Tensor) -> Tensor:
        ops, step = keras.ops, keras.ops.cast(step, "float32")
        decayed = ops.power(self.factor, ops.floor((step + 0.5) / self.period))
        warming = step / max(self.warmup_steps, 1)
        return self.peak * ops.where(step < self.warmup_steps, warming, decayed)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))
