"""One picture as a source lists it, before it is read."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from keras_effnet.data.storage import TrackedFile, changed, with_retries

TFDS_PREFIX = "tfds:"


@dataclass(frozen=True, slots=True, eq=False)
class Record:
    """An encoded picture at `place` in a `file` of many. `digest` stands for its bytes."""

    file: Any
    place: Any
    digest: bytes

    def read(self) -> bytes:
        try:
            content = with_retries(self.file.path, lambda: self.file.image(self.place))
        except FileNotFoundError as error:
            raise changed(self.file.path, "vanished") from error
        if not hashlib.sha256(content).digest().startswith(self.digest):
            raise changed(self.file.path)
        return content


# What `decode` takes.
Content = TrackedFile | Record | np.ndarray


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """`name` is what messages and results call it: the path, or an index.

    `index` is the class's number, if the source numbers its classes.
    """

    name: str
    source: Path | Record | np.ndarray
    label: str = ""
    index: int | None = None
    content: Content = field(init=False, repr=False)

    def __post_init__(self) -> None:
        source = self.source
        content = TrackedFile(source) if isinstance(source, Path) else source
        object.__setattr__(self, "content", content)


# Examples by split: "train", "val" and "test". Data with no splits is all "train".
Listing = Mapping[str, Sequence[Example]]
