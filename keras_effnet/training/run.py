"""`Run`: all that surrounds one `fit`, from starting weights to a finished run folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace

import keras

from keras_effnet import runs
from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.splits import Splits, data_digest
from keras_effnet.errors import UserError
from keras_effnet.files import FORMAT_VERSION, PathLike
from keras_effnet.progress import note
from keras_effnet.training import finetuning
from keras_effnet.training.callbacks import Checkpoints, Progress
from keras_effnet.training.distillation import RecordedTeacher, Teacher
from keras_effnet.training.hardware import Hardware, find_hardware
from keras_effnet.training.run_folder import Destination, run_folder
from keras_effnet.training.saving import write_run
from keras_effnet.training.settings import Settings, for_data, require_even_parts
from keras_effnet.training.trainer import Trainer


class Run:
    """Within `open_run`: `build` a model, compile it, `start`, call `fit`, and `save`."""

    def __init__(self, destination: Destination, hardware: Hardware, stack: ExitStack) -> None:
        self.destination, self.folder, self.hardware = destination, destination.folder, hardware
        self._stack = stack

    def build(
        self,
        start: Checkpoint,
        splits: Splits,
        settings: Settings,
        *,
        teacher: Checkpoint | RecordedTeacher | None = None,
        origin: runs.Origin | None = None,
    ) -> keras.Model:
        """`start` as a model for these classes and devices, frozen and probed by `settings`.

        A `teacher` is distilled into it. `origin` is recorded, and must be the same on resuming.
        """
        if teacher:  # whose soft answers do the smoothing
            settings = replace(settings, distilled=True, label_smoothing=0.0)
        require_even_parts(settings.batch_size, self.hardware.replicas * settings.accumulation)
        start = for_data(start, splits)
        self._start, self._splits, self.settings, self._teacher = start, splits, settings, teacher
        self._identity: runs.RunRecord = {
            "format_version": FORMAT_VERSION,
            "model": start.architecture.name,
            "size": splits.framing.size,
            "classes": list(splits.class_names),
            **(origin or {}),
            "inherited_from": start.inherited_from,
            "data_digest": data_digest(splits),
            "precision": self.hardware.precision,
            "settings": asdict(settings),
        }
        self._record: runs.RunRecord = {}
        if runs.holds_run(self.folder) and not (self.folder / runs.CHECKPOINT_FILE).exists():
            self._record = runs.read_record(self.folder)
            runs.require_same_run(self._record, self._identity, str(self.destination))
        note(
            f"Training {start.architecture.name} at {splits.framing.size} pixels on "
            f"{len(splits.train)} images of {len(splits.class_names)} classes; "
            f"{len(splits.validation)} are kept for validation. Using {self.hardware}."
        )
        with self.hardware.strategy.scope():
            self.model = finetuning.starting_network(start, settings, self.hardware.policy)
        finetuning.prepare(self.model, splits, settings)
        return self.model

    def start(self, *, tensorboard: bool = False) -> Trainer:
        """Take up any checkpoint in the folder, and set `batches`, `validation` and `callbacks`.

        A model that is not compiled yet gets the optimiser and loss that the settings name.
        """
        model, settings, splits, hardware = self.model, self.settings, self._splits, self.hardware
        if getattr(model, "optimizer", None) is None:
            finetuning.compile_model(model, settings)
        scaled = keras.optimizers.LossScaleOptimizer
        if hardware.precision == "float16" and not isinstance(model.optimizer, scaled):
            with hardware.strategy.scope():
                model.optimizer = scaled(model.optimizer)
        self.trainer = trainer = Trainer(
            model,
            accumulation=settings.accumulation,
            average=settings.average,
            feature_loss_weight=settings.feature_loss_weight,
            xla=hardware.xla,
            steps_per_execution=hardware.steps_per_execution,
        )
        if self._record:
            trainer.step = settings.epochs * settings.steps_per_epoch
        provenance = self._start.provenance
        source = runs.RunRecord(repository=provenance.repository, revision=provenance.revision)
        self.checkpoints = Checkpoints(trainer, self.destination, self._identity, hardware, source)
        self._stack.callback(self.checkpoints.on_train_end)  # which a failed `fit` never calls
        self._stack.enter_context(hardware.naming_lost_workers())
        self.checkpoints.restore()
        self._first_step = step = trainer.step
        if step:
            note("The run is finished already." if self._record else f"Resuming from step {step}.")

        given = self._teacher
        teacher = Teacher.of(given, splits, settings) if isinstance(given, Checkpoint) else given
        self.batches, self.validation = finetuning.datasets(
            splits, settings, start=step, strategy=hardware.strategy, teacher=teacher
        )
        check = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: splits.require_unchanged())
        self.callbacks: list[keras.callbacks.Callback] = [Progress(), self.checkpoints, check]
        if tensorboard and hardware.is_chief:
            logs = f"{self.destination}/{runs.LOGS_FOLDER}"
            self.callbacks.insert(0, keras.callbacks.TensorBoard(logs, write_graph=False))
        return trainer

    def fit(self) -> None:
        """The usual call of `fit`, after `start`."""
        self.trainer.fit(
            self.batches,
            validation_data=self.validation,
            epochs=self.settings.epochs,
            steps_per_epoch=self.settings.steps_per_epoch,
            callbacks=self.callbacks,
            verbose=0,
        )

    def save(self, measure: Callable[[Checkpoint], runs.RunRecord] | None = None) -> runs.RunRecord:
        """Calibrate and score the model, write the run, and return its record.

        `measure` gives more entries for it. Workers other than the chief have no run.
        """
        if not (hasattr(self, "trainer") and self.trainer.step):
            raise UserError("There is nothing to save yet. Call run.start() and its fit first.")
        if not self.hardware.is_chief:
            return {"run": None, "metrics": {}}
        if not self._record:
            self.trainer.adopt_average()
            result = finetuning.finish(self.model, self._splits, self.settings)
            result = replace(result, provenance=self._start.provenance)
            record: runs.RunRecord = {
                **self._identity,
                **self.checkpoints.source,
                "data": self._splits.source,
                "hardware": self.hardware.summary(),
                "resumed_from_step": self._first_step,
                "history": self.checkpoints.history,
                **(measure(result) if measure else {}),
            }
            self._record = write_run(self.folder, result, self._splits, record)
            (self.folder / runs.CHECKPOINT_FILE).unlink(missing_ok=True)
            self.destination.publish(*runs.RUN_FILES, runs.CHECKPOINT_FILE)
        return {"run": str(self.destination), **self._record}


@contextmanager
def open_run(
    out: PathLike, *, resume: bool = False, hardware: Hardware | None = None
) -> Iterator[Run]:
    """Claim the new folder `out` or, to `resume`, the run in it. By default it uses all devices."""
    hardware = hardware or find_hardware()
    with run_folder(out, resume=resume, writes=hardware.is_chief) as folder, ExitStack() as stack:
        yield Run(folder, hardware, stack)
