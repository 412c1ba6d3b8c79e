"""A model's answers on labelled pictures, and the figures that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_effnet.data.example import Example


@dataclass(frozen=True)
class Scores:
    """For each example: its class, the class chosen, and the probability given to that."""

    examples: tuple[Example, ...]
    labels: np.ndarray
    chosen: np.ndarray
    confidence: np.ndarray

    @classmethod
    def collect(cls, answers: Iterable[tuple[tuple[Example, int], np.ndarray]]) -> "Scores":
        """From ((example, label), probabilities) pairs, keeping no row of probabilities."""
        rows = [(example, label, p.argmax(), p.max()) for (example, label), p in answers]
        examples, *columns = zip(*rows, strict=True)
        return cls(examples, *map(np.array, columns))

    @property
    def correct(self) -> np.ndarray:
        return np.asarray(self.labels == self.chosen)

    def summary(self) -> dict[str, Any]:
        return {"accuracy": float(self.correct.mean()), "images": len(self.examples)}
