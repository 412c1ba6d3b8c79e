"""This process's part in a search that Keras Tuner's variables spread over several machines."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from keras_effnet.errors import UserError
from keras_effnet.progress import note
from keras_effnet.tuning.record import SEARCH_FILE

_CLUSTER = ("KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID")


def _tuner_id() -> str:
    """Empty for a search on one machine."""
    if _CLUSTER[0] not in os.environ:
        return ""
    if not all(map(os.environ.get, _CLUSTER)):
        raise UserError(f"A search on several machines needs all of {', '.join(_CLUSTER)}.")
    return os.environ[_CLUSTER[-1]]


def is_chief() -> bool:
    return "chief" in _tuner_id()


def is_worker() -> bool:
    return bool(_tuner_id()) and not is_chief()


def wait_for_chief(folder: Path) -> None:
    if not (folder / SEARCH_FILE).exists():
        note(f"Waiting for the chief, which must have the same folder {folder}.")
    while not (folder / SEARCH_FILE).exists():
        time.sleep(1)


@contextmanager
def image_folder(folder: Path) -> Iterator[Path]:
    """One for each machine, cleared of what a killed search left."""
    own = folder / f".images-{quote(_tuner_id(), safe='')}"
    shutil.rmtree(own, ignore_errors=True)
    own.mkdir()
    try:
        yield own
    finally:
        shutil.rmtree(own, ignore_errors=True)
