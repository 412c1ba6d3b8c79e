"""Pictures that are read once, checked, and kept at reduced size for every epoch."""

import hashlib
import math
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from keras_effnet.architecture.description import Framing
from keras_effnet.data.decoding import BadImage, decode, for_tensorflow, pillow_settings
from keras_effnet.data.example import Example, Record
from keras_effnet.data.framing import centre_crop
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.data.storage import TrackedFile
from keras_effnet.errors import UserError
from keras_effnet.files import writing_in

CACHE_BYTES = 2 * 2**30
# Past CACHE_BYTES, a picture is kept only if it has this many times the pixels that we use.
_COSTLY_RATIO = 4


@dataclass(slots=True, eq=False)
class Picture:
    """A readable example. Equal `pixel_hash`es mean identical images, whatever the files."""

    example: Example
    original_size: tuple[int, int]
    shape: tuple[int, ...]
    pixel_hash: bytes
    # The framing at which `pixel_hash` was taken, or None if the picture was not decoded.
    hashed_at: Framing | None
    # Unlike `pixel_hash`, the same at every input size. The split follows from it.
    source_hash: bytes
    # Of the whole file or array.
    digest: bytes
    offset: int | None = None


def as_picture(
    framing: Framing, example: Example, pixels: np.ndarray, size: tuple[int, int]
) -> Picture:
    """Note what splitting and checking need to know of a picture decoded at `framing`."""
    if isinstance(content := example.content, np.ndarray):
        source_hash = digest = hashlib.sha256(content.tobytes()).digest()
    else:
        digest = content.digest
        source_hash = content.head_digest if isinstance(content, TrackedFile) else digest
    pixel_hash = hashlib.sha256(pixels.data).digest()
    return Picture(example, size, pixels.shape, pixel_hash, framing, source_hash, digest)


@contextmanager
def _reading_again(picture: Picture) -> Iterator[None]:
    """A TFDS set's pictures are first decoded here, too late to leave a bad one out."""
    try:
        with pillow_settings():
            yield
    except BadImage as error:
        raise UserError(f"Could not decode {picture.example.name}: {error}.") from error


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing tries to write once more
        file.close()


class Store:
    """Keeps decoded pixels in a nameless temporary file in `folder`, not in memory.

    A `shared` store's file has a name, so that another process can read a pickled copy.
    """

    def __init__(self, framing: Framing, folder: Path | None = None, shared: bool = False) -> None:
        self.framing, self.folder = framing, folder
        self.bad_files: list[BadFile] = []
        self._length = 0
        self._where = folder or tempfile.gettempdir()
        with writing_in(self._where):
            if shared:
                self._use(tempfile.NamedTemporaryFile(dir=folder, delete=False))  # noqa: SIM115
            else:
                self._use(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115

    def _use(self, file: IO[bytes]) -> None:
        self._file: Any = file
        self._lock = threading.Lock()
        weakref.finalize(self, _discard, file)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": self._file.name, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(Path(state["_file"]).open("rb"))  # noqa: SIM115

    def add(self, examples: Sequence[Example], activity: str) -> list[Picture]:
        """Read `examples` and return those that are usable. Records are left where they are."""
        if records := [x.source for x in examples if isinstance(x.source, Record)]:
            pairs = zip(examples, records, strict=True)
            return [Picture(x, (0, 0), (), r.digest, None, r.digest, r.digest) for x, r in pairs]
        return list(read_each(examples, self.framing, self._keep, self.bad_files, activity))

    def _keep(self, example: Example, pixels: np.ndarray, size: tuple[int, int]) -> Picture:
        return self.put(as_picture(self.framing, example, pixels, size), pixels)

    def put(self, picture: Picture, pixels: np.ndarray) -> Picture:
        """`picture` as it stands in this store, given its `pixels` at this framing."""
        picture = replace(picture, shape=pixels.shape, offset=None)
        is_costly = math.prod(picture.original_size) > _COSTLY_RATIO * math.prod(pixels.shape[:2])
        with self._lock, writing_in(self._where):
            if is_costly or self._length < CACHE_BYTES:
                picture.offset = self._file.seek(self._length)
                self._length += self._file.write(pixels.data)
                self._file.flush()
        return picture

    def pixels(self, picture: Picture) -> np.ndarray:
        """The very array that `decode` gave."""
        if picture.offset is None:
            with _reading_again(picture):
                return decode(picture.example.content, self.framing)[0]
        pixels = np.empty(picture.shape, "uint8")
        with self._lock:
            self._file.seek(picture.offset)
            self._file.readinto(pixels.data)
        return pixels


@dataclass(frozen=True)
class ImageSet:
    """One split: pictures in a store, each with an index among so many `classes`."""

    store: Store
    pictures: Sequence[Picture]
    labels: np.ndarray
    classes: int

    def __len__(self) -> int:
        return len(self.pictures)

    def pixels(self, index: int) -> np.ndarray:
        return self.store.pixels(self.pictures[index])

    @property
    def is_encoded(self) -> bool:
        """Whether training reads `encoded` images, to decode only its crop of each."""
        return isinstance(self.pictures[0].example.source, Record)

    def encoded(self, index: int) -> bytes:
        with _reading_again(picture := self.pictures[index]):
            return for_tensorflow(cast(Record, picture.example.source).read())

    def require_unchanged(self) -> None:
        """Stop, naming the file, if one has changed or vanished since it was read."""
        for picture in self.pictures:
            if isinstance(content := picture.example.content, TrackedFile):
                content.require_unchanged()

    def crops(self, rows: Iterable[int] | None = None) -> np.ndarray:
        """A uint8 batch of some or all of the pictures, framed for evaluation."""
        rows = range(len(self)) if rows is None else rows
        return np.stack([centre_crop(self.pixels(row), self.store.framing.size) for row in rows])

    def subset(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        indices = np.asarray(indices, dtype=int)
        pictures = [self.pictures[index] for index in indices]
        return replace(self, pictures=pictures, labels=self.labels[indices])

    def reframed(self, framing: Framing) -> "ImageSet":
        """The same pictures for another framing, read again from their sources."""
        if framing == self.store.framing:
            return self
        label_of = {p.example: label for p, label in zip(self.pictures, self.labels, strict=True)}
        store = Store(framing, self.store.folder)
        pictures = store.add(list(label_of), "Reading")
        labels = np.array([label_of[picture.example] for picture in pictures])
        return ImageSet(store, pictures, labels, self.classes)

    def reduced(self, framing: Framing) -> "ImageSet":
        """The same pictures for a smaller framing, from the decoded pixels: quick, not exact."""
        if self.is_encoded or framing == self.store.framing:
            return self
        store = Store(framing, self.store.folder)
        store.bad_files = self.store.bad_files
        pictures = [
            store.put(picture, decode(self.store.pixels(picture), framing)[0])
            for picture in self.pictures
        ]
        return replace(self, store=store, pictures=pictures)

    def sample(self, count: int, seed: int) -> "ImageSet":
        """At most `count` pictures, in random order."""
        return self.subset(np.random.default_rng(seed).permutation(len(self))[:count])
