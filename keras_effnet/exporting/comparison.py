"""What the answers of a model and of its file say about the accuracy that the file loses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import rel_entr

# Standard errors for 95% confidence, on both sides and on one.
_TWO_SIDED, _ONE_SIDED = 1.96, 1.645


@dataclass(frozen=True)
class Comparison:
    """Rows of probabilities from the float model and from the file, and any labels.

    Rows with equal `pictures` are views of one picture, and together count as one image.
    Losses are in points of accuracy.
    """

    expected: np.ndarray
    found: np.ndarray
    labels: np.ndarray | None
    pictures: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Comparison"]) -> "Comparison":
        columns: Any = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if x[0] is None else np.concatenate(x) for x in columns))  # type: ignore[arg-type]

    def _gaps(self) -> np.ndarray:
        """How much likelier the model holds its own answer than the file's. A tie is no gap."""
        chosen = np.take_along_axis(self.expected, self.found.argmax(axis=1)[:, None], axis=1)[:, 0]
        best = self.expected.max(axis=1)
        return np.where(chosen >= best * (1 - 1e-4), 0, best - chosen)

    def _by_image(self, losses: np.ndarray) -> np.ndarray:
        if self.pictures is None:
            return 100.0 * losses
        image = np.unique(self.pictures, return_inverse=True)[1]
        return 100.0 * np.bincount(image, losses) / np.bincount(image)

    def _losses(self) -> tuple[np.ndarray, np.ndarray]:
        """For each image, the likely loss and the most. With labels, both are the measured one.

        Without, a changed answer at most turns right into wrong, and likely costs its gap.
        """
        gaps = self._gaps()
        if self.labels is None:
            return self._by_image(gaps), self._by_image(gaps > 0)
        before, after = (p.argmax(axis=1) == self.labels for p in (self.expected, self.found))
        return (self._by_image((before.astype(float) - after) * (gaps > 0)),) * 2

    @property
    def images(self) -> int:
        return len(self.found if self.pictures is None else np.unique(self.pictures))

    @property
    def agreement(self) -> float:
        return float(np.mean(self._gaps() == 0))

    @property
    def divergence(self) -> float:
        """Kullback-Leibler's, in nats. It needs no labels, and is steadier than any count."""
        return float(rel_entr(self.expected, self.found.clip(1e-30)).sum(axis=1).mean().clip(0))

    @property
    def loss(self) -> float:
        return float(self._losses()[0].mean())

    def interval(self, *, spread: float = 1.0) -> tuple[float, float]:
        """For the loss, at 95%. With `spread` 0, the narrowest that more views could make it.

        The high end is Wilson's, so images that show no loss prove little if they are few.
        """
        likely, most = self._losses()
        low = likely.mean() - spread * _TWO_SIDED * likely.std() / math.sqrt(len(likely))
        unseen = 100 * _TWO_SIDED**2 / (2 * len(most))
        error = spread * _TWO_SIDED * most.std() / math.sqrt(len(most))
        high = most.mean() + unseen + math.hypot(error, unseen)
        return max(float(low), -100.0), min(float(high), 100.0)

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
            "chance": _ONE_SIDED * float(losses.std()) / math.sqrt(len(losses)),
        }

    def fault(self, max_drop: float) -> str | None:
        """Why the file is clearly not good enough, if it is."""
        if not np.isfinite(self.found).all():
            return "its outputs are not finite"
        least = self.interval(spread=_ONE_SIDED / _TWO_SIDED)[0]
        if least <= max_drop:
            return None
        basis = "by the float model's probabilities, " * (self.labels is None)
        return (
            f"{basis}it loses {self.loss:.1f} points of accuracy on {self.images} images, and at "
            f"least {least:.1f} allowing for chance, which is more than --max-drop {max_drop:g}"
        )
