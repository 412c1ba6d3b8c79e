"""Claims a run's folder, so that nothing in it is overwritten. One at a URL is copied there."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tensorflow as tf
from filelock import FileLock, Timeout
from tensorflow.io import gfile

from keras_effnet.data.pipeline import plain_errors
from keras_effnet.errors import UserError
from keras_effnet.files import PARTIAL_PREFIX, PathLike, writing_in
from keras_effnet.runs import CHECKPOINT_FILE, LOGS_FOLDER, PLAN_FILE, holds_run

_PARTIAL = ".partial-upload"
_LOCK_FILE = ".lock"


def is_url(out: object) -> bool:
    return isinstance(out, str) and "://" in out


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.UnimplementedError as error:
        raise UserError(
            f'TensorFlow cannot reach {url}. For gs://, pip install "tensorflow[gcs-filesystem]" '
            "(Python 3.12 or earlier), or mount the bucket as a folder."
        ) from error
    except tf.errors.OpError as error:
        raise UserError(f"Could not use {url}: {error.message}") from error


@dataclass(frozen=True)
class Destination:
    """A local `folder`, and any `url` that it stands for. As text, where the user will look."""

    folder: Path
    url: str | None = None

    def __str__(self) -> str:
        return self.url or str(self.folder)

    def download(self) -> None:
        if url := self.url:
            with _explaining(url):
                gfile.makedirs(url)
                for name in set(gfile.listdir(url)) - {_PARTIAL}:
                    if gfile.isdir(f"{url}/{name}"):
                        (self.folder / name).mkdir()
                    else:
                        gfile.copy(f"{url}/{name}", str(self.folder / name))

    def publish(self, *names: str) -> None:
        """Make each named file at the URL what it is here, or absent."""
        if url := self.url:
            with _explaining(url):
                for name in names:
                    if (self.folder / name).exists():
                        gfile.copy(str(self.folder / name), f"{url}/{_PARTIAL}", overwrite=True)
                        gfile.rename(f"{url}/{_PARTIAL}", f"{url}/{name}", overwrite=True)
                    elif gfile.exists(f"{url}/{name}"):
                        gfile.remove(f"{url}/{name}")


def _require_free(out: object, resume: bool, folder: Path, names: set[str]) -> None:
    if resume:
        names -= {LOGS_FOLDER, PLAN_FILE}
    if names and not (resume and holds_run(folder)):
        other_way = ", or add --resume to go on with its run" * (CHECKPOINT_FILE in names)
        raise UserError(
            f"{out} already exists, and is never overwritten. Choose another --out{other_way}."
        )


@contextmanager
def locked(folder: Path, require_usable: Callable[[Path, set[str]], None]) -> Iterator[Path]:
    """Lock `folder`, check it and the names in it, and clear away half-written files."""
    existed = folder.exists()
    if existed and not folder.is_dir():
        raise UserError(f"{folder} is a file, and is never overwritten. Choose another --out.")
    try:
        with writing_in(folder):
            folder.mkdir(parents=True, exist_ok=True)
            claim = FileLock(folder / _LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}. Choose another --out.") from error
    try:
        with claim:
            try:
                leftovers = set(folder.glob(f"{PARTIAL_PREFIX}*"))
                others = set(folder.iterdir()) - leftovers - {folder / _LOCK_FILE}
                require_usable(folder, {path.name for path in others})
                for leftover in leftovers:
                    shutil.rmtree(leftover)
                with writing_in(folder), plain_errors():
                    yield folder
            finally:
                with suppress(PermissionError):  # Windows removes it on release
                    (folder / _LOCK_FILE).unlink(missing_ok=True)
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def run_folder(
    out: PathLike, *, resume: bool = False, writes: bool = True
) -> Iterator[Destination]:
    """Claim an empty or absent folder or, to `resume`, a run's.

    A run that fails before writing leaves no folder behind. A URL, or a worker that never
    `writes`, gets a temporary one.
    """
    with ExitStack() as stack:
        destination = Destination(Path(out).expanduser())
        if is_url(out) or not writes:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            destination = Destination(scratch, str(out).rstrip("/") if writes else None)
            destination.download()
        stack.enter_context(locked(destination.folder, partial(_require_free, destination, resume)))
        yield destination
