"""A model's answers on labelled pictures, and the figures that follow from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from keras_effnet.data.example import Example
from keras_effnet.evaluation.classifier import Answer

_BINS = 10


@dataclass(frozen=True)
class Scores:
    """For each example: its class, the class chosen, and the probability given to that."""

    examples: tuple[Example, ...]
    labels: np.ndarray
    chosen: np.ndarray
    confidence: np.ndarray

    @classmethod
    def collect(
        cls, answers: Iterable[Answer], examples: Sequence[Example], labels: np.ndarray
    ) -> "Scores":
        """From the answers to some of `examples`, keeping no row of probabilities."""
        label_of = dict(zip(examples, labels, strict=True))
        rows = [(example, label_of[example], p.argmax(), p.max()) for example, _, p in answers]
        answered, *columns = zip(*rows, strict=True)
        return cls(answered, *map(np.array, columns))

    @property
    def correct(self) -> np.ndarray:
        return np.asarray(self.labels == self.chosen)

    def mistakes(self) -> list[int]:
        """The rows of wrong answers, most confident first."""
        order = np.argsort(-self.confidence)
        return order[~self.correct[order]].tolist()

    def per_class(self, class_names: Sequence[str]) -> list[dict[str, Any]]:
        """Precision and recall of each class that has images."""
        present = np.unique(self.labels)
        figures = precision_recall_fscore_support(
            self.labels, self.chosen, labels=present, zero_division=0
        )
        return [
            {"label": class_names[i], "images": int(n), "precision": float(p), "recall": float(r)}
            for i, p, r, _, n in zip(present, *figures, strict=True)
        ]

    def reliability(self) -> list[dict[str, Any]]:
        """Mean confidence against accuracy, for each tenth of the probability range."""
        bins = np.minimum(self.confidence * _BINS, _BINS - 1).astype(int)
        return [
            {
                "low": index / _BINS,
                "high": (index + 1) / _BINS,
                "images": int((bins == index).sum()),
                "confidence": float(self.confidence[bins == index].mean()),
                "accuracy": float(self.correct[bins == index].mean()),
            }
            for index in np.unique(bins)
        ]

    def summary(self) -> dict[str, Any]:
        """Balanced accuracy is the mean recall; calibration error is the expected one (ECE)."""
        gaps = [x["images"] * abs(x["confidence"] - x["accuracy"]) for x in self.reliability()]
        recall = np.mean([self.correct[self.labels == x].mean() for x in np.unique(self.labels)])
        return {
            "accuracy": float(self.correct.mean()),
            "balanced_accuracy": float(recall),
            "calibration_error": sum(gaps) / len(self.examples),
            "images": len(self.examples),
        }
