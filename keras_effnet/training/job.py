"""`Job`: all that surrounds one `fit`, from starting weights to a finished run folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.pipeline import plain_errors
from keras_effnet.data.splits import Splits, data_digest
from keras_effnet.errors import UserError
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import RECORD_FILE, read_record
from keras_effnet.progress import note
from keras_effnet.training import finetuning
from keras_effnet.training.callbacks import Progress
from keras_effnet.training.checkpoints import Checkpoints, require_same_run
from keras_effnet.training.distillation import RecordedTeacher, Teacher
from keras_effnet.training.hardware import Hardware
from keras_effnet.training.remote import destination, publish
from keras_effnet.training.run_folder import CHECKPOINT_FILE, LOGS_FOLDER, RUN_FILES, write_run
from keras_effnet.training.settings import Settings
from keras_effnet.training.trainer import Trainer


class Job:
    """Builds `model` for the hardware, and takes up whatever run `folder` holds.

    Call `model.fit` with `batches`, `validation` and `callbacks` inside `running()`, or let `fit`
    do so. Then `finish`. `origin` goes into the record, and must be the same on resuming.
    """

    def __init__(
        self,
        folder: Path,
        start: Checkpoint,
        splits: Splits,
        settings: Settings,
        hardware: Hardware,
        *,
        origin: dict[str, Any] | None = None,
        teacher: Checkpoint | RecordedTeacher | None = None,
        tensorboard: bool = False,
    ) -> None:
        self._folder, self._splits, self._hardware = folder, splits, hardware
        if teacher:  # whose soft answers do the smoothing
            settings = replace(settings, distilled=True, label_smoothing=0.0)
        self.settings = settings
        names = splits.class_names
        if start.description.labels != names:
            start = start.with_new_head(len(names), names)
        start = replace(start, description=replace(start.description, class_names=names))
        self._learned_before = Fingerprints.from_json(start.provenance.trained_on)
        architecture = start.architecture
        self._details = {
            **(origin or {}),
            "data_digest": data_digest(splits),
            "precision": hardware.precision,
        }
        identity = {
            "model": architecture.name,
            "size": architecture.framing.size,
            "classes": names,
            **{name: value for name, value in self._details.items() if name != "data"},
            "settings": asdict(settings),
        }
        self._record = None
        source = {name: getattr(start.provenance, name) for name in ("repository", "revision")}
        if (folder / RECORD_FILE).exists() and not (folder / CHECKPOINT_FILE).exists():
            self._record = read_record(folder)
            require_same_run(self._record, identity, destination(folder))
        note(
            f"Training {architecture.name} at {architecture.framing.size} pixels on "
            f"{len(splits.train)} images of {len(names)} classes; {len(splits.validation)} are "
            f"kept for validation. Using {hardware}."
        )

        with hardware.strategy.scope():
            network = finetuning.starting_network(start, settings, hardware.policy)
        finetuning.prepare(network, splits, settings)
        self.model = Trainer(
            network,
            accumulation=settings.accumulation,
            average=settings.average,
            imitation=settings.imitation,
            xla=hardware.xla,
            steps_per_execution=hardware.steps_per_execution,
        )
        if self._record:
            self.model.step = settings.epochs * settings.steps_per_epoch
        self._checkpoints = Checkpoints(self.model, folder, identity, hardware, source)
        with self.running():
            self._checkpoints.restore()
        self._details |= self._checkpoints.source
        self._details["resumed_from_step"] = step = self.model.step
        if step:
            note("The run is finished already." if self._record else f"Resuming from step {step}.")

        self.batches, self.validation = finetuning.datasets(
            splits,
            settings,
            start=step,
            strategy=hardware.strategy,
            teacher=Teacher(teacher, splits, settings)
            if isinstance(teacher, Checkpoint)
            else teacher,
        )
        self.callbacks: list[keras.callbacks.Callback] = [
            Progress(),
            self._checkpoints,
            keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: splits.require_unchanged()),
        ]
        if tensorboard and hardware.is_chief:
            logs = f"{destination(folder)}/{LOGS_FOLDER}"
            self.callbacks.insert(0, keras.callbacks.TensorBoard(logs, write_graph=False))

    @property
    def history(self) -> dict[str, list[float]]:
        """Of every epoch so far, those before a resume too."""
        return self._checkpoints.history

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within this, Ctrl-C and SIGTERM save first, and a lost worker is a plain message."""
        try:
            with self._checkpoints.catching_signals(), plain_errors():
                yield
        except (
            tf.errors.UnavailableError,
            tf.errors.AbortedError,
            tf.errors.CancelledError,
        ) as error:
            if self._hardware.workers == 1:
                raise
            raise UserError(
                "Lost contact with another worker. Start them all again with --resume."
            ) from error

    def fit(self) -> None:
        with self.running():
            self.model.fit(
                self.batches,
                validation_data=self.validation,
                epochs=self.settings.epochs,
                steps_per_epoch=self.settings.steps_per_epoch,
                callbacks=self.callbacks,
                verbose=0,
            )

    def finish(
        self, measure: Callable[[keras.Model], dict[str, Any]] | None = None
    ) -> dict[str, Any]:
        """Write the run and return its record. Workers other than the chief have no run.

        `measure` gives more entries for the record, from the finished model.
        """
        if not self._hardware.is_chief:
            return {"run": None, "metrics": {}}
        folder, record = self._folder, self._record
        if record is None:
            self.model.adopt_average()
            model = finetuning.finish(self.model.model, self._splits, self.settings)
            details = {**self._details, "hardware": self._hardware.summary()}
            details |= measure(model) if measure else {}
            run = folder, model, self._splits, self.settings, self.history, self._learned_before
            record = write_run(*run, **details)
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
            publish(folder, *RUN_FILES, CHECKPOINT_FILE)
        return {**record, "run": destination(folder)}
