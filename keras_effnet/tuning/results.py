"""The frontier of a search, and its page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_effnet.errors import UserError
from keras_effnet.evaluation.report import plots
from keras_effnet.evaluation.report.page import write_page
from keras_effnet.runs import REPORT_FILE
from keras_effnet.tuning.budget import latencies_of
from keras_effnet.tuning.record import SearchRecord, Trial
from keras_effnet.tuning.strategies import Evolution, Strategy


def mark_frontier(trials: Sequence[Trial]) -> None:
    """Finished trials that none beats in accuracy, multiply-adds and latency together."""
    finished = [trial for trial in trials if trial.status == "finished"]
    costs = np.array([(-(t.accuracy or 0), t.multiply_adds, t.latency_ms) for t in finished])
    for trial, own in zip(finished, costs, strict=True):
        trial.on_frontier = not ((costs <= own).all(axis=1) & (costs < own).any(axis=1)).any()


def conclude(record: SearchRecord, strategy: Strategy) -> dict[str, Any]:
    """Time the trials, now that nothing else runs, and write the frontier and its page."""
    trials, folder = record.trials, record.folder
    if any(trial.latency_ms is None for trial in trials):
        times = latencies_of([strategy.architecture(trial.values) for trial in trials])
        for trial, latency in zip(trials, times, strict=True):
            trial.latency_ms = latency
    mark_frontier(trials)
    record.save()
    if not (frontier := [trial for trial in trials if trial.on_frontier]):
        raise UserError(f"Every trial failed. The first: {trials[0].reason}")
    result = record.content()
    scored = [trial for trial in result["trials"] if trial["accuracy"] is not None]
    plot = plots.frontier(scored)
    write_page(folder / REPORT_FILE, "search.html", **result, command="search", plot=plot)
    for trial in result["trials"]:
        trial["run"] = trial["run"] and str(folder / trial["run"])
    best = max(frontier, key=lambda trial: trial.merit)
    if isinstance(strategy, Evolution):
        best = max(frontier, key=lambda trial: trial.score or 0)
    return {**result, "search": str(folder), "best": result["trials"][best.number]}
