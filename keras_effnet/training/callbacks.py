"""Callbacks for `model.fit`."""

import math
import time
from typing import Any

import keras

from keras_effnet.errors import UserError
from keras_effnet.progress import note, progress


class Progress(keras.callbacks.Callback):
    """A bar and one line for each epoch, on standard error."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._bar = progress(None, self._title, total=self.params["steps"], unit="step")
        self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bar.close()
        figures = "  ".join(f"{name} {value:.3f}" for name, value in logs.items())
        note(f"{self._title}  {figures}  {time.perf_counter() - self._start:.0f} s")


class RequireFiniteLoss(keras.callbacks.Callback):
    """Ends a run whose loss is no longer a number, so that it is never saved as a model."""

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise UserError("The loss stopped being finite. Try a lower learning rate.")
