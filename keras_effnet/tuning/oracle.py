"""Deals trials out through Keras Tuner's oracle, to threads here or to its workers elsewhere."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from typing import Any

import keras_tuner

from keras_effnet.architecture.cost import cost
from keras_effnet.progress import note
from keras_effnet.tuning.budget import latency_of
from keras_effnet.tuning.cluster import is_chief
from keras_effnet.tuning.record import TRIAL_FILE, Record, Trial, read_outcome
from keras_effnet.tuning.scoring import Scoring
from keras_effnet.tuning.strategies import Strategy

_SECONDS_BETWEEN_ASKING = 0.2


class Oracle(keras_tuner.Oracle):
    """Its whole state is the `record`, which is saved whole or not at all."""

    def __init__(self, record: Record, strategy: Strategy, scoring: Scoring, wanted: int) -> None:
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
        ended = trials[number] = replace(trials[number], **outcome, seconds=round(seconds, 1))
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
