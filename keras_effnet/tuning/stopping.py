"""Stops a trial that will not reach the frontier."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_effnet.tuning.record import Trial

_EARLIEST_SHARE, _STANDARD_ERRORS = 1 / 3, 2
# What a slow starter may yet make up. It shrinks to nothing by the last epoch.
_CATCHING_UP = 0.03


class Hopeless(Exception):
    """The message says which trial is ahead."""


def clear_leader(
    curve: Sequence[float], epochs: int, multiply_adds: int, others: Sequence[Trial], images: int
) -> Trial | None:
    """A finished trial, no costlier, that was ahead beyond chance at this share of its run."""
    share, own = len(curve) / epochs, max(curve)
    if len(curve) < 2 or not _EARLIEST_SHARE <= share < 1:
        return None
    for other in others:
        if other.status == "finished" and other.multiply_adds <= multiply_adds:
            then = max(other.curve[: int(share * len(other.curve) + 1e-9)], default=0)
            then = min(then, other.accuracy or 0)
            chance = math.sqrt((own * (1 - own) + then * (1 - then)) / images)
            if then - own > _STANDARD_ERRORS * chance + _CATCHING_UP * (1 - share):
                return other
    return None


class StopWhenHopeless(keras.callbacks.Callback):
    """`leader` is given the number of epochs in all, after each of them."""

    def __init__(self, leader: Callable[[int], Trial | None]) -> None:
        super().__init__()
        self._leader = leader

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if leader := self._leader(self.params["epochs"]):
            raise Hopeless(f"far behind trial {leader.number} after {epoch + 1} epochs")
