"""Gradual magnitude pruning (Zhu and Gupta, arXiv 1710.01878), as a callback."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_effnet import internals
from keras_effnet.architecture.description import STEM
from keras_effnet.errors import UserError, require_whole
from keras_effnet.layers import SqueezeExcite

Pattern = tuple[int, int] | str
TWO_OF_FOUR = "2:4"


def _largest(magnitudes: np.ndarray, sparsity: float) -> np.ndarray:
    count = max(1, int(np.round(np.float32(magnitudes.size) * (1 - np.float32(sparsity)))))
    return magnitudes >= np.partition(magnitudes.ravel(), -count)[-count]


def _in_blocks(magnitudes: np.ndarray, sparsity: float, block: tuple[int, int]) -> np.ndarray:
    """Blocks go by their mean magnitude, pooled with SAME padding."""
    means = magnitudes
    for axis, length in enumerate(block):
        side = means.shape[axis]
        starts = np.maximum(np.arange(0, side, length) - (-side % length) // 2, 0)
        counts = np.diff(starts, append=side).astype("float32")
        means = np.add.reduceat(means, starts, axis) / np.expand_dims(counts, 1 - axis)
    rows, columns = magnitudes.shape
    return _largest(means, sparsity).repeat(block[0], 0).repeat(block[1], 1)[:rows, :columns]


def _two_of_four(magnitudes: np.ndarray) -> np.ndarray:
    """The larger two of each four consecutive inputs."""
    inputs = len(magnitudes)
    fours = np.pad(magnitudes, ((0, -inputs % 4), (0, 0))).reshape(-1, 4, magnitudes.shape[1])
    ranks = np.argsort(np.argsort(-fours, axis=1, kind="stable"), axis=1)
    return (ranks < 2).reshape(-1, magnitudes.shape[1])[:inputs]


def mask_for(kernel: np.ndarray, sparsity: float, pattern: Pattern = (1, 1)) -> np.ndarray:
    """True where a weight stays. `pattern` is as in `MagnitudePruning`; ties go as in tfmot."""
    magnitudes = np.abs(kernel).reshape(-1, kernel.shape[-1])
    if isinstance(pattern, str):
        return _two_of_four(magnitudes).reshape(kernel.shape)
    return _in_blocks(magnitudes, sparsity, pattern).reshape(kernel.shape)


def prunable_kernels(model: keras.Model) -> Iterator[keras.Variable]:
    """Those of dense, squeeze-excite and convolution layers, but the stem's and depthwise ones."""
    for layer in model.layers:
        is_stem = layer.name == STEM.convolution
        if isinstance(layer, keras.Model):
            yield from prunable_kernels(layer)
        elif isinstance(layer, SqueezeExcite):
            yield from (layer.reduce_kernel, layer.expand_kernel)
        elif isinstance(layer, keras.layers.Conv2D | keras.layers.Dense) and not is_stem:
            yield layer.kernel


class MagnitudePruning(keras.callbacks.Callback):
    """Sets each kernel's smallest weights to zero as `fit` goes, and holds them there.

    The model needs no wrappers, and keeps no state but its zeros: a later `fit` with this
    callback goes on from the optimiser's step.

    Args:
        schedule: A tfmot `PruningSchedule`, such as `keras_effnet.pruning.PolynomialDecay`.
        pattern: (1, 1) for single weights, a larger (inputs, outputs) for blocks, or "2:4",
            which takes only its timing from the schedule.
        kernels: The variables to prune. By default, the trainable `prunable_kernels`.
    """

    def __init__(
        self, schedule: Any, pattern: Pattern = (1, 1), kernels: Sequence[Any] | None = None
    ) -> None:
        super().__init__()
        if not callable(schedule):
            raise UserError("schedule must be one such as keras_effnet.pruning.PolynomialDecay.")
        if pattern != TWO_OF_FOUR:
            if isinstance(pattern, str) or np.shape(pattern) != (2,):
                raise UserError(f"pattern must be (inputs, outputs) or '2:4'; got {pattern!r}.")
            for side in pattern:
                require_whole("Each side of pattern", side, 1, 4096)
        self.schedule, self.pattern, self._chosen = schedule, pattern, kernels

    def _steps_taken(self) -> int:
        if hasattr(self.model, "steps"):
            return self.model.step
        return int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))

    def _averages(self) -> list[tuple[Any, Any]]:
        """Each variable with its moving average, be that a `Trainer`'s or the optimiser's."""
        if hasattr(self.model, "steps"):
            return list(zip(self.model.steps.averaged, self.model.steps.averages, strict=True))
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        return internals.moving_averages(optimizer) if optimizer.use_ema else []

    def on_train_begin(self, logs: Any = None) -> None:
        trainable = (kernel for kernel in prunable_kernels(self.model) if kernel.trainable)
        self._kernels = list(trainable if self._chosen is None else self._chosen)
        if not self._kernels:
            raise UserError("The model has no trainable kernel to prune.")
        self._step = self._steps_taken()
        arrays = [kernel.numpy() for kernel in self._kernels]
        # A kernel that is all zeros was initialised so, not pruned.
        self._masks = [keras.ops.cast((a != 0) | ~a.any(), a.dtype) for a in arrays]

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        steps = range(self._step, self._steps_taken())
        self._step = steps.stop
        for kernel, mask in zip(self._kernels, self._masks, strict=True):
            kernel.assign(kernel * mask)
        if due := [sparsity for now, sparsity in map(self.schedule, steps) if now]:
            for index, kernel in enumerate(self._kernels):
                mask = mask_for(array := kernel.numpy(), float(due[-1]), self.pattern)
                self._masks[index] *= keras.ops.cast(mask, array.dtype)
                kernel.assign(array * mask)
        mask_of = dict(zip(map(id, self._kernels), self._masks, strict=True))
        for variable, average in self._averages():
            if id(variable) in mask_of:
                average.assign(average * mask_of[id(variable)])
