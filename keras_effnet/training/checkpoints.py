"""Saves all of a run's state as it goes, and puts it back."""

import json
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_effnet.architecture.description import FORMAT_VERSION, require_known_format
from keras_effnet.errors import StorageError, UserError
from keras_effnet.files import ZIP_ERRORS, replacing
from keras_effnet.progress import note
from keras_effnet.training.hardware import Hardware
from keras_effnet.training.remote import destination, publish
from keras_effnet.training.run_folder import CHECKPOINT_FILE
from keras_effnet.training.trainer import Trainer

# Besides at each epoch's end. A slow disk stretches it, to spend under 2% of the time saving.
SECONDS_BETWEEN_SAVES = 60.0
_MOST_SAVING_SHARE = 0.02
DIVERGED = "The loss stopped being finite"


class OtherRun(UserError):
    """The run in a folder has other data or settings."""


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, "" if name == "settings" else f"{name} ")
        else:
            yield prefix + name, value


def require_same_run(stored: Mapping[str, Any], identity: Mapping[str, Any], where: str) -> None:
    """Refuse to go on with a run whose record or checkpoint differs from `identity`."""
    if "settings" not in stored or not isinstance(stored.get("format_version"), int):
        raise UserError(f"Cannot resume {where}: it holds no run of ours. Choose another --out.")
    require_known_format(stored["format_version"], where)
    before = dict(_flat({name: stored[name] for name in identity if name in stored}))
    now = dict(_flat(json.loads(json.dumps(identity, default=np.generic.item))))
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    if not changed:
        return
    phrases = {
        "classes": "the data has other classes",
        "data_digest": "the data has other images or labels",
    }
    if data_changes := [name for name in changed if name in phrases]:
        changed = data_changes[:1]  # the defaults follow from the data
    differences = (phrases.get(n, f"{n} was {before[n]} and is now {now[n]}") for n in changed)
    raise OtherRun(
        f"Cannot resume {where}: {'; '.join(differences)}. Give the same data and options as "
        "before, or choose another --out."
    )


class Checkpoints(keras.callbacks.Callback):
    """Keeps one checkpoint in `folder`, and the `history` of every epoch so far.

    It ends the run if the loss stops being finite, and after saving on Ctrl-C or SIGTERM.
    """

    def __init__(
        self,
        trainer: Trainer,
        folder: Path,
        identity: Mapping[str, Any],
        hardware: Hardware,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        # Where the run's first weights came from, whatever the cache holds when it is resumed.
        self.source = dict(source or {})
        self._trainer, self._identity, self._hardware = trainer, identity, hardware
        self._path, self._where = folder / CHECKPOINT_FILE, destination(folder)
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
        require_same_run(state, self._identity, self._where)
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
            kept = f" The last good checkpoint stays in {self._where}." * self._path.exists()
            raise UserError(
                f"{DIVERGED} at step {self._trainer.step}. Try a lower "
                f"--learning-rate, or --precision float32.{kept}"
            )

    def _save(self) -> None:
        started, arrays = time.monotonic(), self._arrays()
        self._require_finite(*arrays)
        state = {"format_version": FORMAT_VERSION, **self._identity}
        state |= {"history": self.history, "source": self.source}
        try:
            with replacing(self._path) as draft:
                np.savez(draft, *arrays, state=json.dumps(state, default=np.generic.item))
        except OSError as error:
            raise StorageError(
                f"Could not save a checkpoint in {self._path.parent}: {error.strerror}. Any "
                "earlier one is whole. Put that right, then run the command again with --resume."
            ) from error
        publish(self._path.parent, CHECKPOINT_FILE)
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

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Defer the first Ctrl-C or SIGTERM to the end of the step. A second acts at once."""

        def put_back() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def defer(number: int, frame: Any) -> None:
            self._signal = number
            put_back()

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, defer) for number in numbers}
        try:
            yield
        finally:
            put_back()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._require_finite(logs["loss"])
        if self._trainer.step % self.params["steps"]:  # an epoch's last is saved with its scores
            self._save_if(time.monotonic() > self._due)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
        self._save_if(True)
