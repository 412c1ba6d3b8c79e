"""The folder that a run leaves behind."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
from filelock import FileLock, Timeout

from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.description import FORMAT_VERSION
from keras_effnet.errors import UserError
from keras_effnet.files import replacing
from keras_effnet.pretrained.loader import MODEL_FILE, PathLike

RECORD_FILE = "run.json"
_LOCK_FILE = ".lock"
_LIBRARIES = ("keras-effnet", "keras", "tensorflow", "numpy", "pillow")


@contextmanager
def new_run_folder(out: PathLike) -> Iterator[Path]:
    """Claim an empty or absent folder. A run that fails before writing leaves none behind."""
    folder = Path(out).expanduser()
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(p.name != _LOCK_FILE for p in folder.iterdir())):
        raise UserError(f"{folder} already exists, and is never overwritten. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        claim = FileLock(folder / _LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}. Choose another --out.") from error
    try:
        with claim:
            yield folder
    finally:
        (folder / _LOCK_FILE).unlink(missing_ok=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()


def write_run(folder: Path, model: keras.Model, details: dict[str, Any]) -> dict[str, Any]:
    """Write the model, its labels and, last, the record, which is returned."""
    description = describe(model)
    architecture = description.architecture
    record = {
        "format_version": FORMAT_VERSION,
        "model": architecture.name,
        **vars(architecture.framing),
        "classes": list(description.class_names),
        "resumed_from_step": 0,
        **details,
        "versions": {"python": platform.python_version(), **{n: version(n) for n in _LIBRARIES}},
    }
    with replacing(folder / MODEL_FILE) as path:
        model.save(path)
    with replacing(folder / "labels.txt") as path:
        path.write_bytes("".join(f"{name}\n" for name in description.class_names).encode())
    with replacing(folder / RECORD_FILE) as path:
        path.write_text(json.dumps(record, indent=2) + "\n")
    return record
