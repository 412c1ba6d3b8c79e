"""Stochastic depth (Huang et al., arXiv 1603.09382)."""

from typing import Any

import keras
from keras import ops

from keras_effnet.errors import require_choice, require_number
from keras_effnet.layers.dispatch import Tensor, register


@register
class StochasticDepth(keras.layers.Layer):
    """Zeroes a residual branch at random while training, and rescales the survivors.

    Args:
        rate: Probability of dropping the branch.
        mode: "row" decides for each example, "batch" once for the whole batch.
        seed: Seed of the random draws.
    """

    def __init__(
        self, rate: float, mode: str = "row", seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_number("rate", rate, 0, 1)
        require_choice("mode", mode, ("row", "batch"))
        self.rate = float(rate)
        self.mode = mode
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not training or self.rate == 0:
            return inputs
        rows = ops.shape(inputs)[0] if self.mode == "row" else 1
        shape = (rows,) + (1,) * (len(inputs.shape) - 1)
        draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        rescale = 1 / (1 - self.rate) if self.rate < 1 else 0.0
        return inputs * ops.cast(ops.where(draws >= self.rate, rescale, 0.0), inputs.dtype)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "mode": self.mode, "seed": self.seed}
