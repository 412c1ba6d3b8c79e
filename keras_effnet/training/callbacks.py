"""Callbacks for `fit`: one shows progress, and one saves all of a run's state as it goes."""

import json
import signal
import threading
import time
from typing import Any

import keras
import numpy as np

from keras_effnet.errors import StorageError, UserError
from keras_effnet.files import ZIP_ERRORS, replacing, to_json
from keras_effnet.progress import note, progress
from keras_effnet.runs import CHECKPOINT_FILE, RunRecord, require_same_run
from keras_effnet.training.hardware import Hardware
from keras_effnet.training.run_folder import Destination
from keras_effnet.training.trainer import Trainer

# Besides at each epoch's end. A slow disk stretches it, to spend under 2% of the time saving.
SECONDS_BETWEEN_SAVES = 60.0
_MOST_SAVING_SHARE = 0.02
DIVERGED = "The loss stopped being finite"


class Progress(keras.callbacks.Callback):
    """A bar and one line for each epoch, on standard error."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._bar = progress(None, self._title, total=self.params["steps"], unit="step")
        self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update(min(batch + 1, self.params["steps"]) - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.close()
        figures = "  ".join(f"{name} {value:.3f}" for name, value in logs.items())
        note(f"{self._title}  {figures}  {time.perf_counter() - self._start:.0f} s")


class Checkpoints(keras.callbacks.Callback):
    """Keeps one checkpoint at `destination`, and the `history` of every epoch so far.

    It ends the run if the loss stops being finite, and after saving on Ctrl-C or SIGTERM.
    """

    def __init__(
        self,
        trainer: Trainer,
        destination: Destination,
        identity: RunRecord,
        hardware: Hardware,
        source: RunRecord,
    ) -> None:
        super().__init__()
        # Where the run's first weights came from, whatever the cache holds when it is resumed.
        self.source = source
        self._trainer, self._identity, self._hardware = trainer, identity, hardware
        self._path, self._destination = destination.folder / CHECKPOINT_FILE, destination
        self._handlers: dict[int, Any] = {}
        steps = trainer.steps
        self._variables = [*trainer.model.weights, *steps.optimizer.variables, *steps.averages]
        self.history: dict[str, list[float]] = {}
        self._signal = 0
        self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def _read(self) -> list[np.ndarray]:
        try:
            with np.load(self._path) as file:
                state = json.loads(file["state"].item())
                arrays = [file[f"arr_{n}"] for n in range(len(file.files) - 1)]
        except (KeyError, *ZIP_ERRORS) as error:
            raise UserError(f"{self._path} is damaged. Delete it to start over.") from error
        require_same_run(state, self._identity, str(self._destination))
        self.history, self.source = state["history"], state.get("source", self.source)
        return arrays

    def _arrays(self) -> list[np.ndarray]:
        values = (np.asarray(variable.numpy()) for variable in self._variables)
        return [np.array(self._trainer.step), self._trainer.totals, *values]

    def restore(self) -> None:
        """Go on from the checkpoint if there is one. Every worker takes the chief's state."""
        if self._path.exists() or self._hardware.workers > 1:
            arrays = self._read() if self._path.exists() else self._arrays()
            step, self._trainer.totals, *values = self._hardware.from_chief(arrays)
            self._trainer.step = int(step)
            for variable, value in zip(self._variables, values, strict=True):
                variable.assign(value)

    def _require_finite(self, *arrays: Any) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            kept = f" The last good checkpoint stays in {self._destination}." * self._path.exists()
            raise UserError(
                f"{DIVERGED} at step {self._trainer.step}. Try a lower "
                f"--learning-rate, or --precision float32.{kept}"
            )

    def _save(self) -> None:
        started, arrays = time.monotonic(), self._arrays()
        self._require_finite(*arrays)
        state = {**self._identity, "history": self.history, "source": self.source}
        try:
            with replacing(self._path) as draft:
                np.savez(draft, *arrays, state=to_json(state))
        except OSError as error:
            raise StorageError(
                f"Could not save a checkpoint in {self._path.parent}: {error.strerror}. Any "
                "earlier one is whole. Put that right, then run the command again with --resume."
            ) from error
        self._destination.publish(CHECKPOINT_FILE)
        now = time.monotonic()
        self._due = now + max(SECONDS_BETWEEN_SAVES, (now - started) / _MOST_SAVING_SHARE)

    def _save_if(self, is_due: bool) -> None:
        is_stopping = self._hardware.anyone(bool(self._signal))
        if self._hardware.is_chief and (is_due or is_stopping):
            self._save()
        if is_stopping:
            note(f"Saved step {self._trainer.step}. To go on, run the same command with --resume.")
            is_ctrl_c = self._signal == signal.SIGINT
            raise KeyboardInterrupt if is_ctrl_c else SystemExit(128 + signal.SIGTERM)

    def _defer(self, number: int, frame: Any) -> None:
        self._signal = number
        self.on_train_end()

    def on_train_begin(self, logs: Any = None) -> None:
        """Defer the first Ctrl-C or SIGTERM to the end of the step. A second acts at once."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers.setdefault(number, signal.signal(number, self._defer))

    def on_train_end(self, logs: Any = None) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        if self._trainer.step % self.params["steps"]:  # an epoch's last is saved with its scores
            self._save_if(time.monotonic() > self._due)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
        self._save_if(True)
