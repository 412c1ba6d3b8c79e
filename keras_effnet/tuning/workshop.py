"""The training that a search does: once for the parent, and then for each trial."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf
from filelock import FileLock

from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.data.splits import Splits
from keras_effnet.errors import UserError
from keras_effnet.machine import peak_memory_mb
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.inheriting import can_inherit
from keras_effnet.pretrained.loader import read_checkpoint, read_record, starting_point
from keras_effnet.progress import note
from keras_effnet.training import finetuning
from keras_effnet.training.checkpoints import OtherRun
from keras_effnet.training.distillation import (
    IMITATION,
    TEACHING_MIXUP,
    RecordedTeacher,
    Teacher,
    softened,
)
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.job import Job
from keras_effnet.training.run_folder import CHECKPOINT_FILE, REPORT_FILE, RUN_FILES, new_run_folder
from keras_effnet.tuning.pupils import is_pupil, pupil_epochs, pupil_settings
from keras_effnet.tuning.record import TRIAL_FILE, Trial, stored_trials, write_json
from keras_effnet.tuning.stopping import Hopeless, StopWhenHopeless, clear_leader
from keras_effnet.tuning.study import Study

PARENT_FOLDER, LABELS_FILE = "parent", "teacher.npy"


def parent_of(family: Architecture, weights: str | None) -> Description | None:
    """The model that `weights` holds, which must be of `family`."""
    if weights is None:
        return None
    found = starting_point(family, weights) if weights == "imagenet" else read_checkpoint(weights)
    if not can_inherit(family, found.architecture):
        raise UserError(
            f"The weights {weights!r} are for {found.architecture.name}, but this space's models "
            f"are like {family.name}. Choose another --space or other --weights."
        )
    return found.description


@dataclass(frozen=True)
class Workshop:
    """Trains in the search's `folder`.

    The parent is the starting weights, fine-tuned on the data unless they know its classes.
    A trial of other layers, and not far larger, is cut from it and learns from its answers.
    """

    folder: Path
    study: Study
    data: str | None
    parent: Description | None
    stop_early: bool

    def _job(self, folder: Path, study: Study, start: Checkpoint, splits: Splits) -> Job:
        """On one device, whose batches are those that the teacher saw."""
        hardware = replace(find_hardware(), strategy=tf.distribute.get_strategy())
        settings, teacher = study.settings(start), None
        if self.parent and study is not self.study:  # a pupil's
            path, parent = self.folder / LABELS_FILE, self.parent.architecture
            settings = pupil_settings(study, start, parent, RecordedTeacher.steps(path))
            start, teacher = softened(start), RecordedTeacher(path, start, settings)
        origin = {
            "data": self.data,
            "weights": self.study.weights,
            "inherited_from": start.inherited_from,
        }
        job = partial(
            Job, folder, start, splits, settings, hardware, origin=origin, teacher=teacher
        )
        try:
            return job()
        except OtherRun:  # the search is the same, so another release's defaults began this run
            for name in (CHECKPOINT_FILE, *RUN_FILES):
                (folder / name).unlink(missing_ok=True)
            return job()

    def _once(self, result: Path, make: Callable[[], None]) -> None:
        """The first trial to need `result` makes it, and the others wait."""
        with FileLock(self.folder / f".{result.name}.lock"):
            if not result.exists():
                make()

    def _tuned(self, parent: Description) -> str | None:
        """The parent's weights, once they know the classes."""
        study, out = self.study, self.folder / PARENT_FOLDER

        def fine_tune() -> None:
            note("First, the parent that the trials are cut from.")
            splits = study.at_size(parent.architecture.framing.size)
            with new_run_folder(out, resume=True) as folder:
                job = self._job(folder, study, study.start(parent.architecture, splits), splits)
                job.fit()
                job.finish()

        if parent.class_names == study.splits.class_names:
            return study.weights
        self._once(out / REPORT_FILE, fine_tune)  # a run's last file
        return str(out)

    def _as_pupil(self, parent: Description) -> Study:
        choices = replace(self.study.choices, mixup=TEACHING_MIXUP)
        study = replace(self.study, weights=self._tuned(parent), choices=choices)

        def record() -> None:
            note("Recording the parent's answers, for all trials to learn from.")
            splits = study.at_size(parent.architecture.framing.size)
            teacher = study.start(parent.architecture, splits)
            settings = replace(study.settings(teacher), imitation=IMITATION)
            live = Teacher(teacher, splits, settings)
            batches, _ = finetuning.datasets(splits, settings, teacher=live)
            steps = (choices.epochs or pupil_epochs(settings.epochs)) * settings.steps_per_epoch
            RecordedTeacher.record(self.folder / LABELS_FILE, batches, steps)

        self._once(self.folder / LABELS_FILE, record)
        return study

    def _finished(self, run: str) -> dict[str, Any]:
        record = read_record(self.folder / run)
        return {
            "status": "finished",
            "run": run,
            "accuracy": record["metrics"]["validation"]["accuracy"],
            "loss": record["history"]["val_loss"][-1],
            "curve": record["history"]["val_accuracy"],
        }

    def _train(self, trial: Trial, architecture: Architecture) -> dict[str, Any]:
        study, size = self.study, architecture.framing.size
        if parent := self.parent:
            own = parent.architecture
            if is_pupil(architecture, own):
                study = self._as_pupil(parent)
            elif (
                architecture.has_body_of(own)
                and size == own.framing.size
                and self._tuned(parent) != study.weights
            ):
                return self._finished(PARENT_FOLDER)

        def leader(epochs: int) -> Trial | None:
            curve, others = job.history["val_accuracy"], stored_trials(self.folder)
            return clear_leader(curve, epochs, trial.multiply_adds, others, len(splits.validation))

        with new_run_folder(self.folder / trial.name, resume=True) as folder:
            splits = study.at_size(size)
            start = study.start(architecture, splits)
            job = self._job(folder, study, start, splits)
            job.callbacks += [StopWhenHopeless(leader)] * self.stop_early
            try:
                job.fit()
            except Hopeless as reason:
                curve = job.history["val_accuracy"]
                return {
                    "status": "stopped",
                    "reason": str(reason),
                    "accuracy": curve[-1],
                    "curve": curve,
                }
            job.finish()
        return self._finished(trial.name)

    def train(self, trial: Trial, architecture: Architecture) -> None:
        """Leave the outcome in the trial's folder, with a run if it was finished."""
        outcome = {**self._train(trial, architecture), "peak_memory_mb": peak_memory_mb()}
        write_json(self.folder / trial.name / TRIAL_FILE, outcome)
        (self.folder / trial.name / CHECKPOINT_FILE).unlink(missing_ok=True)
