"""A search's folder: what was asked, and every trial so far."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

from keras_effnet.errors import UserError
from keras_effnet.files import FORMAT_VERSION, read_json, write_json
from keras_effnet.runs import require_same_run
from keras_effnet.training.callbacks import DIVERGED

SEARCH_FILE, TRIAL_FILE = "search.json", "trial.json"
Status = Literal["running", "finished", "stopped", "failed"]
_START_ANEW = "Put it back from a copy, or choose another --out."


@dataclass(kw_only=True)
class Outcome:
    """What a trial leaves in its folder. One that is stopped or failed has a `reason`.

    `accuracy` and `curve`, which has one for each epoch, are on the validation images.
    `run` is relative to the search's folder.
    """

    status: Status
    accuracy: float | None = None
    loss: float | None = None
    run: str | None = None
    reason: str | None = None
    curve: list[float] = field(default_factory=list)
    peak_memory_mb: int | None = None


@dataclass(kw_only=True)
class Trial(Outcome):
    status: Status = "running"
    number: int
    values: dict[str, Any]
    multiply_adds: int
    parameters: int
    score: float | None = None
    latency_ms: float | None = None
    on_frontier: bool = False
    seconds: float | None = None

    @property
    def name(self) -> str:
        return f"trial-{self.number:02}"

    @property
    def merit(self) -> tuple[float, float]:
        """Among models of equal cost. Few images make ties, which the loss breaks."""
        return self.accuracy or 0, -(self.loss or 0)


class _Search(TypedDict):
    trials: list[Trial]


def stored_trials(folder: Path) -> list[Trial]:
    return read_json(folder / SEARCH_FILE, _Search, _START_ANEW)["trials"]


def read_outcome(path: Path) -> Outcome:
    return read_json(path, Outcome, "Delete it, and run the search again.")


def require_search_or_empty(folder: Path, names: set[str]) -> None:
    if SEARCH_FILE not in names and any(not name.startswith(".") for name in names):
        raise UserError(
            f"{folder} holds no search, and is never overwritten. Choose another --out."
        )


class SearchRecord:
    """Takes up the search in `folder`, if there is one and it has this `identity`.

    Its failed trials are to run again, but for those that diverged, which would do so again.
    """

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.folder, self._identity = folder, identity
        self.trials: list[Trial] = []
        if (folder / SEARCH_FILE).exists():
            stored = read_json(folder / SEARCH_FILE, dict, _START_ANEW)
            require_same_run(stored, identity, str(folder))
            self.trials = stored_trials(folder)
        for trial in self.trials:
            if trial.status == "failed" and not (trial.reason or "").startswith(DIVERGED):
                trial.status, trial.reason = "running", None

    def content(self) -> dict[str, Any]:
        trials = [asdict(trial) for trial in self.trials]
        return {"format_version": FORMAT_VERSION, **self._identity, "trials": trials}

    def save(self) -> None:
        write_json(self.folder / SEARCH_FILE, self.content())
