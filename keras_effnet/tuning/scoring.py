"""The EfficientNet paper's score: accuracy x (cost / target) ^ w."""

from dataclasses import dataclass

from keras_effnet.architecture.cost import cost
from keras_effnet.architecture.description import Architecture
from keras_effnet.errors import require_choice, require_number
from keras_effnet.tuning.budget import latency_of
from keras_effnet.tuning.strategies import Strategy

_EXPONENT, _PAPER_TARGET = -0.07, 400e6


@dataclass(frozen=True)
class Scoring:
    """The target scales all scores alike, so only a budget changes which model wins."""

    is_timed: bool
    target: float

    @classmethod
    def of(cls, strategy: Strategy, kind: str, target: float | None) -> "Scoring":
        """With no `target`, it is the budget's limit, or else the paper's, or 1 ms."""
        require_choice("cost", kind, ("multiply-adds", "latency"))
        budget, is_timed = strategy.budget, kind == "latency"
        if target is None:
            target = (
                budget.milliseconds or 1.0 if is_timed else budget.multiply_adds or _PAPER_TARGET
            )
        require_number("target", target, 1e-6, 1e15)
        return cls(is_timed, target)

    def factor(self, architecture: Architecture) -> float:
        """What the accuracy is multiplied by."""
        spent = latency_of(architecture) if self.is_timed else cost(architecture).multiply_adds
        return (spent / self.target) ** _EXPONENT
