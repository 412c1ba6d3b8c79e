"""Magnitude pruning, which sets weights to zero, and channel pruning, which removes them."""

from typing import Any

from keras_effnet.internals import tfmot_schedules
from keras_effnet.pruning.magnitude import MagnitudePruning

__all__ = ["ConstantSparsity", "MagnitudePruning", "PolynomialDecay", "PruningSchedule"]


def __getattr__(name: str) -> Any:
    """tfmot's schedules, which need TensorFlow, load when first used."""
    if name in __all__:
        return getattr(tfmot_schedules(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
