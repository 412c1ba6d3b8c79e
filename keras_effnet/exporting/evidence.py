"""Decides whether a file keeps its model's accuracy, gathering as much evidence as that takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_effnet.data.framing import resized
from keras_effnet.data.store import ImageSet
from keras_effnet.evaluation.classifier import answers
from keras_effnet.evaluation.samples import Samples
from keras_effnet.exporting.comparison import Comparison
from keras_effnet.runtime.runners import Runner

# Few images get views until there are this many rows; undecided ones get more, up to the most.
_LEAST_ROWS, _MOST_ROWS, _MOST_VIEWS = 512, 8000, 8
_LEAST_SIDE, _LIGHTING = 0.8, 0.1
# A float32 file whose probabilities are this near the model's is the same computation.
_SAME = 5e-3


def _view(images: ImageSet, row: int, number: int) -> np.ndarray:
    """A picture a little shifted, enlarged and relit. View 0 is the picture as it is scored."""
    if not number:
        return images.crops([row])[0]
    pixels, framing = images.pixels(row), images.store.framing
    zoom, across, down, light = np.random.default_rng([number, row]).random(4)
    side = min(pixels.shape[:2]) * (1 - (1 - _LEAST_SIDE) * zoom)
    left, top = (pixels.shape[1] - side) * across, (pixels.shape[0] - side) * down
    box = (left, top, min(left + side, pixels.shape[1]), min(top + side, pixels.shape[0]))
    levels = np.arange(256) * (1 + _LIGHTING * (2 * light - 1))
    return levels.round().clip(0, 255).astype("uint8")[resized(pixels, framing.size, box)]


def _views_for(images: int) -> int:
    return min(math.ceil(_LEAST_ROWS / images), _MOST_VIEWS)


@dataclass(frozen=True)
class Verdict:
    """`scored` is of the images that are reported, and `held_out` of all behind the `interval`."""

    scored: Comparison
    held_out: Comparison
    interval: tuple[float, float]
    verified: bool
    fault: str | None = None

    def figures(self) -> dict[str, Any]:
        return {
            **self.scored.figures(),
            "verified": self.verified,
            "drop_interval": list(self.interval),
            "evidence": {
                "images": self.held_out.images,
                "views": len(self.held_out.found),
                "agreement": self.held_out.agreement,
                "divergence": self.held_out.divergence,
            },
        }


class Evidence:
    """Compares files with `model` on `samples`. `folded` is its quicker equal, for the views."""

    def __init__(self, samples: Samples, model: Runner, folded: Runner, max_drop: float) -> None:
        self._samples, self._model, self._folded, self._max_drop = samples, model, folded, max_drop
        # From the end, to come to the calibration images last.
        others = samples.fitting.subset(np.arange(len(samples.fitting))[::-1][:_LEAST_ROWS])
        self._sets = {"test": samples.test, "validation": samples.validation, "other": others}
        self._scored = "test" if samples.test else "validation"
        self._answers: dict[tuple[Runner, str, int], np.ndarray] = {}

    def _run(self, runner: Runner, name: str, view: int) -> np.ndarray:
        if (key := (runner, name, view)) not in self._answers:
            images, activity = self._sets[name], f"Verifying on {name} images"
            self._answers[key] = answers(runner, images, activity, lambda n: _view(images, n, view))
        return self._answers[key]

    def _compare(self, file: Runner, names: Sequence[str], views: int | None = None) -> Comparison:
        sets = {name: self._sets[name] for name in names if self._sets[name]}
        parts = []
        for view in range(views or _views_for(sum(map(len, sets.values())))):
            for name, images in sets.items():
                model = self._model if (name, view) == (self._scored, 0) else self._folded
                labels = images.labels if self._samples.labelled else None
                pictures = np.array([picture.pixel_hash for picture in images.pictures])
                rows = self._run(model, name, view), self._run(file, name, view)
                parts.append(Comparison(*rows, labels, pictures))
        return Comparison.joined(parts)

    def for_choosing(self, file: Runner) -> float:
        """The loss to fear. No test image has a part in it."""
        is_enough = len(self._sets["validation"]) >= _LEAST_ROWS
        found = self._compare(file, ["validation"] if is_enough else ["validation", "other"])
        if not np.isfinite(found.found).all():
            return math.inf
        # Twice, to leave room for chance, and since images that were trained on hide a loss.
        losses = [2 * found.loss, 2 * replace(found, labels=None).loss]
        if self._sets["validation"]:
            losses.append(self._compare(file, ["validation"], 1).loss)
        return max(losses)

    def divergence(self, file: Runner) -> float:
        """On the validation images if there are any, since int8 training sees the others."""
        found = self._compare(file, ["validation" if self._sets["validation"] else "other"])
        return found.divergence if np.isfinite(found.found).all() else math.inf

    def wants_better(self, verdict: Verdict) -> bool:
        """Whether a file is refused, or is unverified for its loss and not for want of images."""
        found = verdict.held_out
        if verdict.fault or verdict.verified or found.labels is None:
            return bool(verdict.fault)
        floor = found.interval(spread=0)[1] - found.loss
        return self._samples.is_held_out and floor <= self._max_drop / 2 and found.loss > floor / 2

    def _until_decided(self, file: Runner, names: Sequence[str]) -> Comparison:
        found = self._compare(file, names, 1)
        views, rows = 1, len(found.found)
        while views < _MOST_VIEWS and rows * (views + 1) <= _MOST_ROWS:
            if found.fault(self._max_drop) or found.interval()[1] <= self._max_drop:
                break
            low, high = found.interval(spread=0)
            if views >= _views_for(rows) and low <= self._max_drop < high:
                break  # no number of views would decide
            views += 1
            found = self._compare(file, names, views)
        return found

    def verdict(self, file: Runner, *, is_float32: bool = False) -> Verdict:
        """Only held-out images can verify a file, but any can show that it is too poor."""
        scored = self._compare(file, [self._scored], 1)
        if is_float32 and np.abs(scored.found - scored.expected).max() <= _SAME:
            return Verdict(scored, scored, (min(scored.loss, 0), max(scored.loss, 0)), True)
        held_out = self._until_decided(file, ["test", "validation"])
        low, high = held_out.interval()
        interval = min(low, scored.loss), max(high, scored.loss)
        verified = self._samples.is_held_out and interval[1] <= self._max_drop
        fault = held_out.fault(self._max_drop) or scored.fault(self._max_drop)
        if not (verified or fault) and self._sets["other"]:
            fault = self._compare(file, ["other"]).fault(self._max_drop)
        return Verdict(scored, held_out, interval, verified and not fault, fault)
