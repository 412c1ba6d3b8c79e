"""Reads labelled data at a framing that suits it, as training, validation and test images."""

import hashlib
import math
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import Framing
from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.decoding import header_size, pillow_settings
from keras_effnet.data.example import Example, Listing
from keras_effnet.data.sources import Data, class_names_of, lasting_name, list_data, number_labels
from keras_effnet.data.store import ImageSet, Picture, Store
from keras_effnet.errors import UserError, some_of
from keras_effnet.progress import note

VALIDATION_SHARE = 0.1
# Pretrained layers expect large subjects, so thumbnails are enlarged this much; else half of it.
_MAX_ENLARGEMENT = 4
_MIN_DEFAULT_SIZE = 64


@dataclass(frozen=True)
class Splits:
    """`validation` and `test` may be empty. `source` names the data, unless it is in memory."""

    class_names: tuple[str, ...]
    train: ImageSet
    validation: ImageSet
    test: ImageSet
    source: str | None = None

    @property
    def framing(self) -> Framing:
        """The one that is scored. Training images may be kept larger, for a teacher."""
        return self.validation.store.framing

    def require_unchanged(self) -> None:
        for images in (self.train, self.validation, self.test):
            images.require_unchanged()


def data_digest(splits: Splits) -> str:
    """Of the pictures that steer training, in order, wherever they lie."""
    digest = hashlib.sha256()
    for images in (splits.train, splits.validation):
        digest.update(images.labels.astype("<i4").tobytes())
        for picture in images.pictures:
            digest.update(picture.source_hash)
    return digest.hexdigest()


def identical_groups(pictures: Iterable[Picture]) -> list[list[Picture]]:
    """The pictures, with identical images together."""
    groups = defaultdict(list)
    for picture in pictures:
        groups[picture.pixel_hash].append(picture)
    return list(groups.values())


def choose_validation(pictures: Sequence[Picture]) -> set[Picture]:
    """About a tenth of each class, chosen by content: no name, order or seed matters.

    An image is held out if its hash is in the lowest tenth, so new files do not move old ones.
    Only a class that would get too few or too many has its cut shifted. Identical images go
    together, and to training if their labels differ.
    """
    by_class = defaultdict(list)
    for group in identical_groups(pictures):
        if len({picture.example.label for picture in group}) == 1:
            rank = int.from_bytes(min(picture.source_hash for picture in group)[:8]) / 2**64
            by_class[group[0].example.label].append((rank, group))
    held_out: set[Picture] = set()
    for ranked in by_class.values():
        ranked.sort(key=lambda entry: entry[0])
        expected = VALIDATION_SHARE * len(ranked)
        count = max(sum(rank < VALIDATION_SHARE for rank, _ in ranked), 1, round(expected / 2))
        for _, group in ranked[: min(count, math.ceil(1.5 * expected), len(ranked) - 1)]:
            held_out.update(group)
    return held_out


def training_classes(listing: Listing) -> tuple[str, ...]:
    """The class names, after checking that the listing can be trained on."""
    if "train" not in listing:
        raise UserError(f"The data has no train split, only {some_of(listing)}.")
    names = class_names_of(listing["train"])
    if len(names) < 2:
        raise UserError(
            f"Training needs at least two classes, but the data has only one: {names[0]!r}. "
            "Give the folder that directly holds a folder for each class."
        )
    for split, examples in listing.items():
        number_labels(examples, names, f"The {split} split", by_index=False)
    return names


def lookalike_classes(names: Sequence[str]) -> str | None:
    """A warning of names that may be one class typed in two ways, though "A" and "a" may not."""
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")].append(name)
    alike = [name for group in spellings.values() if len(group) > 1 for name in group]
    return f"These count as different classes; is that meant? {some_of(alike)}." if alike else None


def load_splits(
    listing: Listing,
    framing: Framing,
    cache_folder: Path | None = None,
    source: object = None,
    *,
    shared: bool = False,
) -> Splits:
    """Read every picture once, and hold out validation images if the data has none."""
    names = training_classes(listing)
    if alike := lookalike_classes(names):
        note(alike)
    store = Store(framing, cache_folder, shared)
    train, validation, test = (
        store.add(listing.get(split, []), f"Reading {split}") for split in ("train", "val", "test")
    )
    if empty := sorted(set(names) - {picture.example.label for picture in train}):
        raise UserError(f"No training image could be read for the classes {some_of(empty)}.")

    trained_on = {picture.pixel_hash for picture in train}
    if copies := sum(picture.pixel_hash in trained_on for picture in validation):
        note(f"Left {copies} images out of validation: they are in the training images too.")
        validation = [picture for picture in validation if picture.pixel_hash not in trained_on]
    if not validation:
        held_out = choose_validation(train)
        validation = [picture for picture in train if picture in held_out]
        train = [picture for picture in train if picture not in held_out]
        trained_on = {picture.pixel_hash for picture in train}
    if copies := sum(picture.pixel_hash in trained_on for picture in test):
        note(f"Left {copies} images out of the test: they are in the training images too.")
        test = [picture for picture in test if picture.pixel_hash not in trained_on]

    def numbered(pictures: list[Picture]) -> ImageSet:
        examples = [picture.example for picture in pictures]
        labels = number_labels(examples, names, "", by_index=False)
        return ImageSet(store, pictures, labels, len(names))

    train_set, validation_set, test_set = map(numbered, (train, validation, test))
    return Splits(names, train_set, validation_set, test_set, lasting_name(source))


@pillow_settings()
def default_framing(
    framing: Framing, examples: Sequence[Example], size: int | None, *, pretrained: bool = True
) -> Framing:
    """Photos get the model's own size; thumbnails get a smaller one and keep their edges."""
    sources = [example.source for example in examples[:: max(1, len(examples) // 100)]]
    shapes = [s.shape[:2] if isinstance(s, np.ndarray) else header_size(s) for s in sources]
    typical = statistics.median([min(shape) for shape in shapes if shape] or [framing.size])
    if framing.crop == 1:  # an earlier run's choice, which this data may not share
        framing = replace(framing, crop=paper_framing(framing.size).crop)
    if typical < _MIN_DEFAULT_SIZE:
        enlargement = _MAX_ENLARGEMENT if pretrained else _MAX_ENLARGEMENT / 2
        enough = max(_MIN_DEFAULT_SIZE, 32 * math.ceil(enlargement * typical / 32))
        framing = replace(framing, size=min(framing.size, enough), crop=1.0)
    return framing if size is None else replace(framing, size=size)


def load_data(
    data: Data, start: Checkpoint | Framing, *, size: int | None = None, cache: Path | None = None
) -> Splits:
    """Read DATA and split it as `train` does. The decoded pixels are kept in the folder `cache`.

    Given a model's starting point, thumbnails get a smaller input unless `size` fixes it. A
    framing is used as it is.
    """
    listing = list_data(data)
    if isinstance(start, Checkpoint):
        return load_splits(listing, framing_for(listing, start, size), cache, data)
    if size or not isinstance(start, Framing):
        raise UserError("load_data takes a starting_point, or else a framing and no size.")
    return load_splits(listing, start, cache, data)


def framing_for(listing: Listing, start: Checkpoint, size: int | None = None) -> Framing:
    training_classes(listing)
    framing, examples = start.architecture.framing, listing["train"]
    return default_framing(framing, examples, size, pretrained=bool(start.weights))
