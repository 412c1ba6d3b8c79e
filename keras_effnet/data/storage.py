"""Reads files. Trouble with the storage stops the work; a file that is merely bad does not."""

import errno
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from keras_effnet.errors import StorageError

Result = TypeVar("Result")
RETRY_SECONDS = (0.1, 0.4, 1.5, 3.0)
_HEAD_BYTES = 2**18
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
# These say something of the file itself, and so do a decoder's errors, which have no number.
_OF_THE_FILE = (None, *_ABSENT, errno.EISDIR, errno.EACCES, errno.EPERM, errno.EINVAL)


class Stamp(NamedTuple):
    """While this stays the same, so does a file."""

    size: int
    modified: int


def is_storage_fault(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno not in _OF_THE_FILE


def with_retries(name: object, read: Callable[[], Result]) -> Result:
    """Call `read`, and again for a few seconds while the storage that holds `name` fails."""
    for pause in (0, *RETRY_SECONDS):
        if pause:
            time.sleep(pause)
        try:
            return read()
        except OSError as error:
            if not is_storage_fault(error):
                raise
            last = error
    raise StorageError(
        f"Could not read {name}: {last.strerror}. Check the drive or the connection, then run "
        "the command again (train and prune go on with --resume)."
    ) from last


def stamp_of(path: Path) -> Stamp | None:
    """None if nothing can be found at `path`."""
    try:
        status = with_retries(path, path.stat)
    except StorageError:
        raise
    except (OSError, ValueError):  # the second, for a name that no file can have
        return None
    return Stamp(status.st_size, status.st_mtime_ns)


def changed(name: object, how: str = "changed") -> StorageError:
    return StorageError(
        f"{name} {how} while it was in use. Put it back and run the command again (train and "
        "prune go on with --resume), or start anew with the data as it is now."
    )


class TrackedFile:
    """A file that must stay as it was when it was first read.

    From then on, `digest` stands for all of its bytes, and `head_digest` for the first 256 kB.
    """

    __slots__ = ("digest", "head_digest", "path", "stamp")

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, stamp_of(path)
        self.digest = self.head_digest = b""

    def read(self) -> bytes:
        stamp = stamp_of(self.path)
        try:
            content = with_retries(self.path, self.path.read_bytes)
        except OSError as error:
            if self.digest or (self.stamp and error.errno in _ABSENT):
                how = "vanished" if error.errno in _ABSENT else "became unreadable"
                raise changed(self.path, how) from error
            raise
        hashed = hashlib.sha256(content[:_HEAD_BYTES])
        head_digest = hashed.digest()
        hashed.update(memoryview(content)[_HEAD_BYTES:])
        if self.digest not in (b"", hashed.digest()):
            raise changed(self.path)
        self.stamp, self.digest, self.head_digest = stamp, hashed.digest(), head_digest
        return content

    def is_unread_and_over(self, size: int) -> bool:
        return not self.digest and self.stamp is not None and self.stamp.size > size

    def require_unchanged(self) -> None:
        if stamp_of(self.path) != self.stamp:
            self.read()
