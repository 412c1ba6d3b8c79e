"""The training that a search does: once for the parent, and then for each trial."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from filelock import FileLock

from keras_effnet.architecture.description import Architecture, Description
from keras_effnet.errors import UserError
from keras_effnet.files import write_json
from keras_effnet.machine import peak_memory_mb
from keras_effnet.pretrained.loader import read_checkpoint, starting_point
from keras_effnet.pretrained.transfer import can_transfer
from keras_effnet.progress import note
from keras_effnet.runs import CHECKPOINT_FILE, REPORT_FILE, RUN_FILES, Origin, OtherRun, read_record
from keras_effnet.training import distillation, finetuning
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.run import Run, open_run
from keras_effnet.training.settings import default_settings
from keras_effnet.tuning.record import TRIAL_FILE, Outcome, Trial, stored_trials
from keras_effnet.tuning.study import Study, is_student, student_epochs, student_settings

_EARLIEST_SHARE, _STANDARD_ERRORS = 1 / 3, 2
# What a slow starter may yet make up. It shrinks to nothing by the last epoch.
_CATCHING_UP = 0.03
PARENT_FOLDER, TEACHER_FILE = "parent", "teacher.npy"


class StoppedEarly(Exception):
    """Ends a trial's `fit`. The message says which trial is ahead."""


def clear_leader(
    curve: Sequence[float], epochs: int, multiply_adds: int, others: Sequence[Trial], images: int
) -> Trial | None:
    """A finished trial, no costlier, that was ahead beyond chance at this share of its run."""
    share, own = len(curve) / epochs, max(curve)
    if len(curve) < 2 or not _EARLIEST_SHARE <= share < 1:
        return None
    for other in others:
        if other.status == "finished" and other.multiply_adds <= multiply_adds:
            then = max(other.curve[: int(share * len(other.curve) + 1e-9)], default=0)
            then = min(then, other.accuracy or 0)
            chance = math.sqrt((own * (1 - own) + then * (1 - then)) / images)
            if then - own > _STANDARD_ERRORS * chance + _CATCHING_UP * (1 - share):
                return other
    return None


def parent_of(family: Architecture, weights: str | None) -> Description | None:
    """The model that `weights` holds, which must be of `family`."""
    if weights is None:
        return None
    found = starting_point(family, weights) if weights == "imagenet" else read_checkpoint(weights)
    if not can_transfer(family, found.architecture):
        raise UserError(
            f"The weights {weights!r} are for {found.architecture.name}, but this space's models "
            f"are like {family.name}. Choose another --space or other --weights."
        )
    return found.description


@dataclass(frozen=True)
class TrialRunner:
    """Trains in the search's `folder`.

    The parent is the starting weights, fine-tuned on the data unless they know its classes.
    A trial of other layers, and not far larger, is cut from it and learns from its answers.
    """

    folder: Path
    study: Study
    parent: Description | None
    stop_early: bool

    @contextmanager
    def _started(self, name: str, study: Study, architecture: Architecture) -> Iterator[Run]:
        """A run that is ready to fit. It is on one device, whose batches the teacher has seen."""
        hardware = replace(find_hardware(), strategy=tf.distribute.get_strategy())
        splits = study.at_size(architecture.framing.size)
        start = study.start(architecture, splits)
        settings, teacher = default_settings(start, splits, study.choices), None
        if self.parent and study is not self.study:  # a student's
            path, parent = self.folder / TEACHER_FILE, self.parent.architecture
            steps = distillation.RecordedTeacher.steps(path)
            settings = student_settings(start, splits, study.choices, parent, steps)
            teacher = distillation.RecordedTeacher(path, start, settings)
            start = start.at_temperature(distillation.TEMPERATURE)
        origin = Origin(weights=self.study.weights)
        with open_run(self.folder / name, resume=True, hardware=hardware) as run:

            def begin() -> None:
                run.build(start, splits, settings, teacher=teacher, origin=origin)
                run.start()

            try:
                begin()
            except OtherRun:  # the search is the same, so another release's defaults began this run
                for file in (CHECKPOINT_FILE, *RUN_FILES):
                    (run.folder / file).unlink(missing_ok=True)
                begin()
            yield run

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
            with self._started(PARENT_FOLDER, study, parent.architecture) as run:
                run.fit()
                run.save()

        if parent.class_names == study.splits.class_names:
            return study.weights
        self._once(out / REPORT_FILE, fine_tune)  # a run's last file
        return str(out)

    def _as_student(self, parent: Description) -> Study:
        choices = replace(self.study.choices, mixup=distillation.TEACHING_MIXUP)
        study = replace(self.study, weights=self._tuned(parent), choices=choices)

        def record() -> None:
            note("Recording the parent's answers, for all trials to learn from.")
            splits = study.at_size(parent.architecture.framing.size)
            teacher = study.start(parent.architecture, splits)
            settings = default_settings(teacher, splits, choices)
            settings = replace(settings, feature_loss_weight=distillation.FEATURE_LOSS_WEIGHT)
            live = distillation.Teacher.of(teacher, splits, settings)
            batches, _ = finetuning.datasets(splits, settings, teacher=live)
            steps = (choices.epochs or student_epochs(settings.epochs)) * settings.steps_per_epoch
            distillation.RecordedTeacher.record(self.folder / TEACHER_FILE, batches, steps)

        self._once(self.folder / TEACHER_FILE, record)
        return study

    def _finished(self, run: str) -> Outcome:
        record = read_record(self.folder / run)
        accuracy, history = record["metrics"]["validation"]["accuracy"], record["history"]
        loss, curve = history["val_loss"][-1], history["val_accuracy"]
        return Outcome(status="finished", run=run, accuracy=accuracy, loss=loss, curve=curve)

    def _train(self, trial: Trial, architecture: Architecture) -> Outcome:
        study, size = self.study, architecture.framing.size
        if parent := self.parent:
            own = parent.architecture
            if is_student(architecture, own):
                study = self._as_student(parent)
            elif (
                architecture.has_body_of(own)
                and size == own.framing.size
                and self._tuned(parent) != study.weights
            ):
                return self._finished(PARENT_FOLDER)

        def stop_if_behind(epoch: int, logs: Any) -> None:
            others, images = stored_trials(self.folder), len(study.splits.validation)
            ahead = clear_leader(curve, run.settings.epochs, trial.multiply_adds, others, images)
            if ahead:
                raise StoppedEarly(f"far behind trial {ahead.number} after {epoch + 1} epochs")

        with self._started(trial.name, study, architecture) as run:
            curve = run.checkpoints.history.setdefault("val_accuracy", [])
            if self.stop_early:
                run.callbacks.append(keras.callbacks.LambdaCallback(on_epoch_end=stop_if_behind))
            try:
                run.fit()
            except StoppedEarly as why:
                return Outcome(status="stopped", reason=str(why), accuracy=curve[-1], curve=curve)
            run.save()
        return self._finished(trial.name)

    def train(self, trial: Trial, architecture: Architecture) -> None:
        """Leave the outcome in the trial's folder, with a run if it was finished."""
        outcome = replace(self._train(trial, architecture), peak_memory_mb=peak_memory_mb())
        write_json(self.folder / trial.name / TRIAL_FILE, outcome)
        (self.folder / trial.name / CHECKPOINT_FILE).unlink(missing_ok=True)
