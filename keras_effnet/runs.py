"""What a run folder holds, and whether a stored run is the one asked for."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from keras_effnet.errors import UserError
from keras_effnet.files import PathLike, parsing, read_json, require_known_format, to_json

MODEL_FILE, LABELS_FILE, RECORD_FILE = "model.keras", "labels.txt", "run.json"
REPORT_FILE, CHECKPOINT_FILE, PLAN_FILE = "report.html", "checkpoint.npz", "plan.json"
RUN_FILES, LOGS_FOLDER = (MODEL_FILE, LABELS_FILE, RECORD_FILE, REPORT_FILE), "logs"
# In the zip of a run's model, and of the files exported from it.
FINGERPRINTS_FILE = "trained_on.json"


class Origin(TypedDict, total=False):
    """The arguments that a run was started with, beyond its data and settings."""

    weights: str | None
    teacher: str | None
    target: dict[str, float | None]


class RunRecord(Origin, total=False):
    """The content of `run.json`. `run`, the folder's name, is only in what the commands return."""

    run: str | None
    format_version: int
    model: str
    size: int
    crop: float
    interpolation: str
    classes: list[str]
    data: str | None
    data_digest: str
    inherited_from: str | None
    repository: str | None
    revision: str | None
    precision: str
    hardware: dict[str, Any]
    resumed_from_step: int
    settings: dict[str, Any]
    images: dict[str, int]
    bad_files: list[dict[str, str]]
    history: dict[str, list[float]]
    metrics: dict[str, dict[str, Any]]
    pruning: dict[str, Any]
    versions: dict[str, str]


def holds_run(folder: Path) -> bool:
    """Whether there is a run, finished or not."""
    return (folder / CHECKPOINT_FILE).exists() or (folder / RECORD_FILE).exists()


def read_record(run: PathLike) -> RunRecord:
    """The record of the finished run in a folder. It is empty if another program wrote it."""
    advice = "Put it back from a copy, or delete it: the run's model works without it."
    stored: Any = read_json(path := Path(run, RECORD_FILE), dict, advice)
    if not isinstance(stored.get("format_version"), int):
        return {}
    require_known_format(stored["format_version"], str(path))
    with parsing(path, advice):
        return stored | msgspec.convert(stored, RunRecord)


def record_beside(path: Path | None) -> RunRecord:
    """The record of the run whose model is at `path`, or else an empty one."""
    if path and path.name == MODEL_FILE and path.with_name(RECORD_FILE).is_file():
        return read_record(path.parent)
    return {}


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
    before = dict(_flat({x: stored[x] for x in identity if x in stored and x != "format_version"}))
    now = dict(_flat(json.loads(to_json(identity))))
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
