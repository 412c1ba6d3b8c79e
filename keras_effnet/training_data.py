"""What a MODEL argument tells of the data that it was trained on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_effnet.architecture.description import Framing
from keras_effnet.data.example import Example, Listing
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.records import PREFIX
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import data_digest, load_splits
from keras_effnet.data.storage import TrackedFile
from keras_effnet.errors import StorageError, UserError
from keras_effnet.exporting.labels import attached_text
from keras_effnet.files import file_name, parsing
from keras_effnet.opening import ModelLike, is_published, model_path
from keras_effnet.pretrained.loader import FINGERPRINTS_FILE, record_beside
from keras_effnet.progress import note


def _record(model: ModelLike) -> dict[str, Any]:
    return record_beside(path) if (path := model_path(model)) else {}


def remembered_data(model: ModelLike) -> str | None:
    """The data that a run was trained on, if it is still there."""
    if not isinstance(data := _record(model).get("data"), str):
        return None
    return data if data.startswith(PREFIX) or Path(data := file_name(data)).exists() else None


def _from_record(model: ModelLike, listing: Listing) -> Fingerprints:
    """A run from before 0.5.0 has no fingerprints, so its data is divided again as it was then."""
    record, remembered = _record(model), remembered_data(model)
    if "data_digest" not in record or (len(listing) > 1 and str(remembered).startswith(PREFIX)):
        return Fingerprints()
    framing = Framing(**{name: record[name] for name in ("size", "crop", "interpolation")})
    try:
        splits = load_splits(list_data(remembered) if remembered else listing, framing)
    except StorageError:
        raise
    except UserError:  # it is no data to train on
        return Fingerprints()
    is_its_own = remembered or data_digest(splits) == record["data_digest"]
    return Fingerprints.of(splits.train.pictures if is_its_own else ())


def _files(examples: Sequence[Example]) -> Iterator[tuple[TrackedFile, int]]:
    for example in examples:
        if not isinstance(file := example.content, TrackedFile):
            return
        if file.stamp:
            yield file, file.stamp.size


def _copied_from_train(listing: Listing) -> Fingerprints:
    """Of the files in the train split, those as long as a file in another split."""
    others = (examples for split, examples in listing.items() if split != "train")
    sizes, digests = {size for examples in others for _, size in _files(examples)}, []
    for file, size in _files(listing.get("train", []) if sizes else []):
        if size in sizes:
            with suppress(OSError):  # a bad file
                file.read()
                digests.append(file.digest)
    return Fingerprints.of_digests(digests)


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
    if list(listing) == ["train"] and isinstance(model, str | os.PathLike):
        note(f"{model} does not record its training images. Any among these flatter its score.")
    return _copied_from_train(listing)
