"""Compares a written file with the model that it came from."""

import math
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_effnet.data.store import ImageSet
from keras_effnet.exporting.runners import Runner
from keras_effnet.progress import progress

LEAST_AGREEMENT = 0.9
# One-sided 95% confidence.
_STANDARD_ERRORS = 1.645
_BATCH_SIZE = 16
# Fewer images lost than this say nothing, however small the set.
_FEW_IMAGES = 4


def answers(runner: Runner, images: ImageSet, activity: str) -> np.ndarray:
    """A row of probabilities for each image."""
    rows = range(len(images))
    starts = progress(rows[::_BATCH_SIZE], activity, unit="step")
    return np.concatenate([runner(images.crops(rows[i : i + _BATCH_SIZE])) for i in starts])


@dataclass(frozen=True)
class Comparison:
    """Probabilities from the float model and from the file, and any labels."""

    expected: np.ndarray
    found: np.ndarray
    labels: np.ndarray | None

    @property
    def agreement(self) -> float:
        """The share of equal answers. Classes that the float model itself ties count as equal."""
        chosen = np.take_along_axis(self.expected, self.found.argmax(axis=1)[:, None], axis=1)
        return float(np.mean(chosen[:, 0] >= self.expected.max(axis=1) * (1 - 1e-4)))

    def figures(self) -> dict[str, Any]:
        """`drop` and `chance`, the margin of error of so few images, are in points."""
        figures = {
            "images": len(self.found),
            "agreement": self.agreement,
            "largest_difference": float(np.abs(self.found - self.expected).max()),
            **dict.fromkeys(("accuracy", "float_accuracy", "drop", "chance")),
        }
        if self.labels is None:
            return figures
        before, after = (p.argmax(axis=1) == self.labels for p in (self.expected, self.found))
        losses = 100 * (before.astype(float) - after)
        return figures | {
            "accuracy": float(after.mean()),
            "float_accuracy": float(before.mean()),
            "drop": float(losses.mean()),
            "chance": _STANDARD_ERRORS * float(losses.std()) / math.sqrt(len(losses)),
        }

    @property
    def loss(self) -> float:
        """Points of accuracy lost or, without labels, of agreement."""
        return 100 * (1 - self.agreement) if self.labels is None else self.figures()["drop"]

    def wants_remedy(self, max_drop: float) -> bool:
        """Whether a stronger method is worth trying, even if chance could explain the loss."""
        noticeable = max(max_drop, 100 * _FEW_IMAGES / len(self.found))
        return bool(self.fault(max_drop)) or (self.labels is not None and self.loss > noticeable)

    def fault(self, max_drop: float) -> str | None:
        """Why the file is not good enough, if it is not."""
        found = self.figures()
        if not np.isfinite(self.found).all():
            return "its outputs are not finite"
        if self.labels is None and self.agreement < LEAST_AGREEMENT:
            return (
                f"it agrees with the float model on {self.agreement:.1%} of {found['images']} "
                f"images, under {LEAST_AGREEMENT:.0%}"
            )
        if self.labels is not None and found["drop"] - found["chance"] > max_drop:
            return (
                f"it loses {found['drop']:.1f} points of accuracy on {found['images']} images, "
                f"more than --max-drop {max_drop:g} and {found['chance']:.1f} for chance"
            )
        return None


def latencies(
    runners: Sequence[Runner], crops: Iterable[np.ndarray], rounds: int = 5
) -> list[float]:
    """Each runner's median milliseconds on its crop. They take turns, to share any slow spell."""
    times: list[list[float]] = [[] for _ in runners]
    turns = list(zip(runners, crops, times, strict=False))
    for _ in range(rounds):
        for runner, crop, own in turns:
            runner(crop)
            deadline = time.perf_counter() + 0.15
            while (start := time.perf_counter()) < deadline:
                runner(crop)
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]
