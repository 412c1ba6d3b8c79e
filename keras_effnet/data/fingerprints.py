"""Recognises the pictures that a model was trained on by their content, wherever they lie."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from keras_effnet.architecture.description import Framing
from keras_effnet.data.decoding import decode, pillow_settings
from keras_effnet.data.reader import THREADS
from keras_effnet.data.store import Picture, as_picture
from keras_effnet.files import to_json

# Among a million pictures, one in 300 million others is taken for one of them.
_BYTES = 6


def _joined(hashes: Iterable[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(hashes))).decode()


def _split(text: str) -> frozenset[bytes]:
    joined = base64.b64decode(text, validate=True)
    return frozenset(joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES))


@dataclass(frozen=True)
class Fingerprints:
    """Short hashes of `files`, and of their `pixels` at each framing that they were read at."""

    files: frozenset[bytes] = frozenset()
    pixels: Mapping[Framing, frozenset[bytes]] = field(default_factory=dict)

    @classmethod
    def of(cls, pictures: Iterable[Picture]) -> "Fingerprints":
        files, pixels = set(), defaultdict(set)
        for picture in pictures:
            files.add(picture.digest[:_BYTES])
            if picture.hashed_at:
                pixels[picture.hashed_at].add(picture.pixel_hash[:_BYTES])
        return cls(frozenset(files), {framing: frozenset(x) for framing, x in pixels.items()})

    @classmethod
    def of_digests(cls, digests: Iterable[bytes]) -> "Fingerprints":
        return cls(frozenset(digest[:_BYTES] for digest in digests))

    def __bool__(self) -> bool:
        return bool(self.files)

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        both = {at: x | other.pixels[at] for at, x in self.pixels.items() if at in other.pixels}
        return Fingerprints(self.files | other.files, {**self.pixels, **other.pixels, **both})

    def __contains__(self, picture: Picture) -> bool:
        """May decode the picture again, if it was read at another framing."""
        if picture.digest[:_BYTES] in self.files:
            return True
        for framing, hashes in self.pixels.items():
            if picture.hashed_at != framing:
                example = picture.example
                picture = as_picture(framing, example, *decode(example.content, framing))
            if picture.pixel_hash[:_BYTES] in hashes:
                return True
        return False

    def unseen(self, pictures: Sequence[Picture]) -> list[int]:
        """The rows of the pictures that are not among these."""
        if not self:
            return list(range(len(pictures)))
        with pillow_settings(), ThreadPoolExecutor(THREADS) as pool:
            are_known = pool.map(self.__contains__, pictures)
            return [row for row, is_known in enumerate(are_known) if not is_known]

    def to_json(self) -> str:
        pixels = [{**vars(at), "hashes": _joined(x)} for at, x in self.pixels.items()]
        return to_json({"files": _joined(self.files), "pixels": pixels})

    @classmethod
    def from_json(cls, text: str) -> "Fingerprints":
        """Empty text holds none."""
        if not text:
            return cls()
        stored, pixels = json.loads(text), {}
        for entry in stored["pixels"]:
            hashes = _split(entry.pop("hashes"))
            pixels[Framing(**entry)] = hashes
        return cls(_split(stored["files"]), pixels)

    def within(self, most_bytes: float) -> str:
        """As much as fits of `to_json`: all, the files' hashes alone, or nothing."""
        texts = (self.to_json(), Fingerprints(self.files).to_json()) if self else ()
        return next((text for text in texts if len(text) <= most_bytes), "")
