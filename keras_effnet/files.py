"""Writing that never leaves half a file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_effnet.errors import UserError


def output_path(name: str | os.PathLike[str], suffix: str) -> Path:
    """Check a file to be written before the work starts, so that a slip replaces no photo."""
    path = Path(name).expanduser()
    if path.suffix.lower() != suffix or path.is_dir():
        raise UserError(f"{path} must be a file whose name ends in {suffix}.")
    return path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to, which takes `target`'s place only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        draft = Path(scratch) / target.name
        yield draft
        draft.replace(target)
