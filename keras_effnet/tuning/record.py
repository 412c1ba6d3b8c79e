"""A search's folder: what was asked, and every trial so far."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_effnet.architecture.description import FORMAT_VERSION
from keras_effnet.errors import UserError
from keras_effnet.files import parsing, read_json, replacing
from keras_effnet.training.checkpoints import DIVERGED, require_same_run

SEARCH_FILE, TRIAL_FILE = "search.json", "trial.json"
_START_ANEW = "Put it back from a copy, or choose another --out."


@dataclass(kw_only=True)
class Trial:
    """`status` is "running", "finished", "stopped" or "failed"; the last two have a `reason`.

    `accuracy` and `curve`, which has one for each epoch, are on the validation images.
    `run` is relative to the search's folder.
    """

    number: int
    values: dict[str, Any]
    multiply_adds: int
    parameters: int
    status: str = "running"
    accuracy: float | None = None
    loss: float | None = None
    score: float | None = None
    latency_ms: float | None = None
    on_frontier: bool = False
    run: str | None = None
    reason: str | None = None
    curve: list[float] = field(default_factory=list)
    seconds: float | None = None
    peak_memory_mb: int | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:02}"

    @property
    def merit(self) -> tuple[float, float]:
        """Among models of equal cost. Few images make ties, which the loss breaks."""
        return self.accuracy or 0, -(self.loss or 0)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, default=np.generic.item) + "\n")


def _read(folder: Path) -> dict[str, Any]:
    return read_json(folder / SEARCH_FILE, _START_ANEW)


def stored_trials(folder: Path) -> list[Trial]:
    with parsing(folder / SEARCH_FILE, _START_ANEW):
        return [Trial(**trial) for trial in _read(folder)["trials"]]


def read_outcome(path: Path) -> dict[str, Any]:
    """What a trial left in its folder."""
    with parsing(path, advice := "Delete it, and run the search again."):
        outcome = read_json(path, advice)
        return {"status": outcome["status"], **outcome}


def require_search_or_empty(folder: Path, names: set[str]) -> None:
    if SEARCH_FILE not in names and any(not name.startswith(".") for name in names):
        raise UserError(
            f"{folder} holds no search, and is never overwritten. Choose another --out."
        )


class Record:
    """Takes up the search in `folder`, if there is one and it has this `identity`.

    Its failed trials are to run again, but for those that diverged, which would do so again.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.folder, self._identity = folder, identity
        self.trials: list[Trial] = []
        if (folder / SEARCH_FILE).exists():
            require_same_run(_read(folder), identity, str(folder))
            self.trials = stored_trials(folder)
        for trial in self.trials:
            if trial.status == "failed" and not (trial.reason or "").startswith(DIVERGED):
                trial.status, trial.reason = "running", None

    def content(self) -> dict[str, Any]:
        trials = [asdict(trial) for trial in self.trials]
        return {"format_version": FORMAT_VERSION, **self._identity, "trials": trials}

    def save(self) -> None:
        write_json(self.folder / SEARCH_FILE, self.content())
