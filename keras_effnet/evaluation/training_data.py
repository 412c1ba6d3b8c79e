"""What a MODEL argument tells of the data that it was trained on."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import msgspec

from keras_effnet.architecture.description import Framing
from keras_effnet.data.example import TFDS_PREFIX, Example, Listing
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import data_digest, load_splits
from keras_effnet.data.storage import TrackedFile
from keras_effnet.errors import StorageError, UserError
from keras_effnet.evaluation.opening import ModelLike, is_published, model_path
from keras_effnet.files import file_name, parsing
from keras_effnet.progress import note
from keras_effnet.runs import FINGERPRINTS_FILE, record_beside
from keras_effnet.runtime.attachments import attached_text


def remembered_data(model: ModelLike) -> str | None:
    """The data that a run was trained on, if it is still there."""
    if (data := record_beside(model_path(model)).get("data")) is None:
        return None
    return data if data.startswith(TFDS_PREFIX) or Path(data := file_name(data)).exists() else None


def _from_record(model: ModelLike, listing: Listing) -> Fingerprints:
    """A run from before 0.5.0 has no fingerprints, so its data is divided again as it was then."""
    record, remembered = record_beside(model_path(model)), remembered_data(model)
    has_own_splits = len(listing) > 1 and str(remembered).startswith(TFDS_PREFIX)
    if has_own_splits or "data_digest" not in record:
        return Fingerprints()
    framing = msgspec.convert(record, Framing)
    try:
        splits = load_splits(list_data(remembered) if remembered else listing, framing)
    except StorageError:
        raise
    except UserError:  # it is no data to train on
        return Fingerprints()
    if data_digest(splits) != record["data_digest"]:
        if not remembered:
            return Fingerprints()
        note(f"{remembered} has changed since training. Its new images may count as trained on.")
    return Fingerprints.of(splits.train.pictures)


def _files(examples: Iterable[Example]) -> list[tuple[TrackedFile, int]]:
    """With their sizes. This stops at once on a TFDS split, which is slow to list."""
    files: Any = takewhile(lambda x: isinstance(x, TrackedFile), (x.content for x in examples))
    return [(file, file.stamp.size) for file in files if file.stamp]


def _copied_from_train(listing: Listing) -> Fingerprints:
    """Of the files that are both in the train split and in another."""
    others = _files(x for split in listing if split != "train" for x in listing[split])
    sides = others, _files(listing.get("train", []) if others else [])
    sizes = {size for _, size in sides[0]} & {size for _, size in sides[1]}
    for file, size in chain(*sides):
        if size in sizes:
            with suppress(OSError):  # a bad file
                file.read()
    first, second = ({file.digest for file, _ in side if file.digest} for side in sides)
    return Fingerprints.of_digests(first & second)


def stored_fingerprints(model: ModelLike) -> Fingerprints:
    """Those inside a run's model or an exported file."""
    if not (path := model_path(model)):
        return Fingerprints()
    with parsing(path, "Train or export it again."):
        return Fingerprints.from_json(attached_text(path, FINGERPRINTS_FILE) or "")


def trained_on(model: ModelLike, listing: Listing) -> Fingerprints:
    """The pictures that `model` has learned, as far as it and the data in `listing` can tell."""
    if is_published(model):
        return Fingerprints()
    if known := stored_fingerprints(model) or _from_record(model, listing):
        return known
    if list(listing) == ["train"]:
        note("This model does not record its training images. Any among these flatter it.")
    return _copied_from_train(listing)
