"""The training that wins back what pruning costs."""

import math
from collections import defaultdict
from dataclasses import replace

import keras
import numpy as np
from scipy.optimize import brentq

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.splits import Splits
from keras_effnet.errors import UserError
from keras_effnet.internals import tfmot_schedules
from keras_effnet.layers.squeeze_excite import SqueezeExcite
from keras_effnet.pruning.magnitude import MagnitudePruning, prunable_kernels
from keras_effnet.training.distillation import TEACHING_MIXUP
from keras_effnet.training.settings import Choices, Settings, default_settings

# Times fine-tuning's epochs.
_EPOCHS_AFTER_CUTS, _EPOCHS_WITH_ZEROS = 3, 2
# Sparsity rises during this share of the run, in this many steps.
_RAMP_SHARE, _RAMP_STEPS = 0.6, 40
_LEAST_DENSITY = 0.01


def recovery_settings(
    start: Checkpoint, splits: Splits, choices: Choices, replicas: int, *, is_cut: bool
) -> Settings:
    """Fine-tuning's, but longer. A model that `is_cut` trains whole."""
    choices = replace(choices, frozen_stages=0 if is_cut else None, mixup=TEACHING_MIXUP)
    usual = default_settings(start, splits, choices, replicas)
    epochs = choices.epochs or usual.epochs * (_EPOCHS_AFTER_CUTS if is_cut else _EPOCHS_WITH_ZEROS)
    return replace(usual, epochs=epochs, frozen_depthwise=False)


def _densities(model: keras.Model, kernels: list[keras.Variable], budget: float) -> np.ndarray:
    """The share of each kernel to keep, `budget` weights in all: less of the larger ones.

    Squeeze-excite gates matter little, so they count as the largest.
    """
    sizes = np.array([math.prod(kernel.shape) for kernel in kernels])
    gates = {id(w) for x in model.layers if isinstance(x, SqueezeExcite) for w in x.weights}
    is_gate = np.array([id(kernel) in gates for kernel in kernels])
    claims = np.where(is_gate, sizes.max(), sizes) ** -0.5

    def densities(scale: float) -> np.ndarray:
        return np.clip(scale * claims, _LEAST_DENSITY, 1)

    return densities(brentq(lambda scale: densities(scale) @ sizes - budget, 0, 1 / claims.min()))


def gradual_pruning(model: keras.Model, sparsity: float, steps: int) -> list[MagnitudePruning]:
    """Brings the zeros among all of `model`'s kernels to `sparsity`, well before the last step."""
    total = sum(math.prod(weight.shape) for weight in model.weights if len(weight.shape) > 1)
    kernels = [kernel for kernel in prunable_kernels(model) if kernel.trainable]
    prunable = sum(math.prod(kernel.shape) for kernel in kernels)
    if sparsity >= (most := (1 - _LEAST_DENSITY) * prunable / total):
        raise UserError(
            f"This model's sparsity can be {math.floor(100 * most) / 100} at most, because its "
            "depthwise and frozen kernels stay dense."
        )
    frequency = max(1, int(_RAMP_SHARE * steps / _RAMP_STEPS))
    end, schedules = frequency * (int(_RAMP_SHARE * steps) // frequency), tfmot_schedules()

    def schedule(final: float) -> object:
        if not end:
            return schedules.ConstantSparsity(final, 0, frequency=1)
        return schedules.PolynomialDecay(0.0, final, 0, end, frequency=frequency)

    by_density = defaultdict(list)
    densities = _densities(model, kernels, prunable - sparsity * total)
    for kernel, density in zip(kernels, densities, strict=True):
        by_density[float(density)].append(kernel)
    by_density.pop(1.0, None)
    return [MagnitudePruning(schedule(1 - x), kernels=alike) for x, alike in by_density.items()]
