"""Writing that never leaves half a file, and never replaces one that is the user's."""

import errno
import io
import json
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from keras_effnet.errors import StorageError, UserError

PathLike = str | os.PathLike[str]
Stored = TypeVar("Stored")
# Of all that users store: models, runs and searches.
FORMAT_VERSION = 1
PARTIAL_PREFIX = ".partial-"
# What reading a damaged zip may raise.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
_FULL = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))


def output_path(name: PathLike, suffix: str) -> Path:
    """Check a file to be written before the work starts, so that a slip replaces no photo."""
    path = Path(name).expanduser()
    if path.suffix.lower() != suffix or path.is_dir():
        raise UserError(f"{path} must be a file whose name ends in {suffix}.")
    return path


def require_replaceable(path: Path, command: str, wrote: Callable[[Path], bool]) -> None:
    """The rule for every output: it is new or empty, or `command` `wrote` it earlier."""
    if not path.exists():
        return
    is_empty = not any(path.iterdir()) if path.is_dir() else not path.stat().st_size
    if not (is_empty or wrote(path)):
        raise UserError(
            f"{path} exists and is not an earlier {command} output, or was changed since. "
            "Choose another name, or delete it."
        )


@contextmanager
def writing_in(folder: object) -> Iterator[None]:
    """Name `folder` if its disk is full. Each library has its own error class for that."""
    try:
        yield
    except Exception as error:
        reason = next((text for text in _FULL if text in str(error)), None)
        if reason is None or isinstance(error, UserError):
            raise
        raise StorageError(
            f"Could not write in {folder}: {reason}. Free some space there, then run the "
            "command again (train and prune go on with --resume)."
        ) from error


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which takes `target`'s place only if the block succeeds."""
    with writing_in(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=PARTIAL_PREFIX) as scratch:
            draft = Path(scratch) / target.name
            yield draft
            if draft.is_file():  # on the disk first, or a power cut could leave the target empty
                with draft.open("r+b") as file:
                    os.fsync(file)
            elif target.exists():  # a folder cannot be replaced in one step
                target.rename(draft.with_suffix(".earlier"))
            draft.replace(target)


@contextmanager
def parsing(path: object, advice: str) -> Iterator[None]:
    """Within this, content of the wrong form means that the file `path` is damaged."""
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise UserError(f"{path} is damaged. {advice}") from error


def require_known_format(version: int, what: str) -> None:
    """Refuse something that a later release stored."""
    if version > FORMAT_VERSION:
        raise UserError(
            f"{what} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-effnet."
        )


def _plain(value: Any) -> Any:
    return vars(value) if is_dataclass(value) else value.tolist()


def to_json(content: object, indent: int | None = None) -> str:
    """Dataclasses and NumPy's values may be part of `content`."""
    return json.dumps(content, indent=indent, default=_plain)


def write_json(path: Path, content: object) -> None:
    with replacing(path) as draft:
        draft.write_text(to_json(content, indent=2) + "\n")


def read_json(path: Path, kind: type[Stored], advice: str) -> Stored:
    with parsing(path, advice):
        return msgspec.convert(json.loads(path.read_bytes()), kind)


def zip_member(path: Path, name: str) -> str | None:
    """The text of `name` in a zip. None if there is no such zip or member, or either is damaged."""
    try:
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            return archive.read(name).decode()
    except (KeyError, *ZIP_ERRORS):
        return None


def readable(text: str) -> str:
    """Under another locale, Python misreads file names that are in UTF-8. This respells them."""

    def respelled(found: re.Match[str]) -> str:
        try:
            return os.fsencode(found[0]).decode()
        except UnicodeError:
            return found[0]

    return re.sub(r"[^\0-\x7f]+", respelled, text)


def file_name(text: str) -> str:
    """What finds the file that `text` names, under any locale: the reverse of `readable`."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))
