"""Deals trials out through Keras Tuner's oracle, to threads here or to its workers elsewhere."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any
from urllib.parse import quote

import keras_tuner

from keras_effnet.architecture.cost import cost
from keras_effnet.errors import UserError
from keras_effnet.progress import note
from keras_effnet.tuning.budget import latency_of
from keras_effnet.tuning.record import SEARCH_FILE, TRIAL_FILE, SearchRecord, Trial, read_outcome
from keras_effnet.tuning.strategies import Scoring, Strategy

_CLUSTER = ("KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID")
_SECONDS_BETWEEN_ASKING = 0.2


def _tuner_id() -> str:
    """This process's name in a search on several machines. Empty for a search on one."""
    if _CLUSTER[0] not in os.environ:
        return ""
    if not all(map(os.environ.get, _CLUSTER)):
        raise UserError(f"A search on several machines needs all of {', '.join(_CLUSTER)}.")
    return os.environ[_CLUSTER[-1]]


def is_chief() -> bool:
    return "chief" in _tuner_id()


def is_worker() -> bool:
    return bool(_tuner_id()) and not is_chief()


def wait_for_chief(folder: Path) -> None:
    if not (folder / SEARCH_FILE).exists():
        note(f"Waiting for the chief, which must have the same folder {folder}.")
    while not (folder / SEARCH_FILE).exists():
        time.sleep(1)


@contextmanager
def image_folder(folder: Path) -> Iterator[Path]:
    """One for each machine, cleared of what a killed search left."""
    own = folder / f".images-{quote(_tuner_id(), safe='')}"
    shutil.rmtree(own, ignore_errors=True)
    own.mkdir()
    try:
        yield own
    finally:
        shutil.rmtree(own, ignore_errors=True)


class Oracle(keras_tuner.Oracle):
    """Its whole state is the `record`, which is saved whole or not at all."""

    def __init__(
        self, record: SearchRecord, strategy: Strategy, scoring: Scoring, wanted: int
    ) -> None:
        super().__init__(keras_tuner.Objective("score", "max"))
        self.verbose = 0
        self._record, self._strategy, self._scoring = record, strategy, scoring
        self._wanted = wanted
        self._unfinished = [trial for trial in record.trials if trial.status == "running"]
        self.is_timed = scoring.is_timed or strategy.budget.milliseconds is not None

    @property
    def has_work(self) -> bool:
        return bool(self._unfinished or self._strategy.propose(self._record.trials, self._wanted))

    def _new_trial(self) -> Trial | None:
        trials = self._record.trials
        if (values := self._strategy.propose(trials, self._wanted)) is None:
            return None
        architecture = self._strategy.architecture(values)
        trials.append(
            Trial(
                number=len(trials),
                values=values,
                multiply_adds=cost(architecture).multiply_adds,
                parameters=cost(architecture).parameters,
                latency_ms=latency_of(architecture) if self.is_timed else None,
            )
        )
        self._record.save()
        return trials[-1]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if trial := self._unfinished.pop(0) if self._unfinished else self._new_trial():
            return {"status": "RUNNING", "values": {"number": trial.number}}
        may_go_on = self.ongoing_trials and len(self._record.trials) < self._wanted
        return {"status": "IDLE" if may_go_on else "STOPPED"}

    @keras_tuner.synchronized
    def end_trial(self, trial: Any) -> None:
        trials, number = self._record.trials, trial.hyperparameters.values["number"]
        outcome = read_outcome(self._record.folder / trials[number].name / TRIAL_FILE)
        seconds = self.get_trial(trial.trial_id).metrics.get_last_value("seconds")
        ended = trials[number] = replace(trials[number], **vars(outcome), seconds=round(seconds, 1))
        if ended.accuracy is not None:
            factor = self._scoring.factor(self._strategy.architecture(ended.values))
            ended.score = ended.accuracy * factor
        self._record.save()
        note(f"Trial {number} {ended.status}: {ended.reason or f'accuracy {ended.accuracy:.1%}'}")
        super().end_trial(trial)


def run_trials(oracle: Oracle, train: Callable[[int], None], at_once: int) -> None:
    """Call `train` with each trial's number or, as a chief, serve the workers that do."""

    def work(name: str) -> None:
        while (trial := tuner.oracle.create_trial(name)).status != "STOPPED":
            if trial.status == "IDLE":
                time.sleep(_SECONDS_BETWEEN_ASKING)
                continue
            started = time.monotonic()
            train(trial.hyperparameters.values["number"])
            # The outcome itself is in the trial's folder.
            metrics = {"score": 0.0, "seconds": time.monotonic() - started}
            tuner.oracle.update_trial(trial.trial_id, metrics)
            trial.status = "COMPLETED"
            tuner.oracle.end_trial(trial)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        tuner = keras_tuner.engine.base_tuner.BaseTuner(oracle, directory=scratch)
        if is_chief():
            note("Waiting for workers.")
            tuner.search()
            return
        with ThreadPool(at_once) as pool:
            list(pool.imap_unordered(work, [f"{tuner.tuner_id}/{n}" for n in range(at_once)]))
