"""Runs a model or a written file on images, and times it."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from keras_effnet.data.store import ImageSet
from keras_effnet.exporting.runners import Runner
from keras_effnet.progress import progress

_BATCH_SIZE = 16


def answers(
    runner: Runner,
    images: ImageSet,
    activity: str,
    view: Callable[[int], np.ndarray] | None = None,
) -> np.ndarray:
    """A row of probabilities for each image, or for the `view` of each row."""
    rows = range(len(images))
    starts = progress(rows[::_BATCH_SIZE], activity, unit="step")
    batches = (rows[start : start + _BATCH_SIZE] for start in starts)
    return np.concatenate(
        [runner(np.stack([*map(view, x)]) if view else images.crops(x)) for x in batches]
    )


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
