"""Picks the images that an export is calibrated on, and others to verify it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_effnet.architecture.description import Description, Framing
from keras_effnet.data.example import Example, Listing
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.sources import Data, list_data, number_labels
from keras_effnet.data.splits import VALIDATION_SHARE, identical_groups
from keras_effnet.data.store import ImageSet, Picture, Store
from keras_effnet.errors import UserError
from keras_effnet.evaluation.opening import ModelLike
from keras_effnet.evaluation.training_data import remembered_data, trained_on
from keras_effnet.progress import note

CALIBRATION_IMAGES, MOST_IMAGES = 128, 2000
# The pictures to calibrate on, to choose an int8 method on, and to test on.
Sets = tuple[list[Picture], list[Picture], list[Picture]]


@dataclass(frozen=True)
class Samples:
    """No image is in two sets, and `test` or `validation` may be empty.

    Without labels, `labelled` is false and the labels are 0. `is_held_out` is false if the last
    two sets cannot speak for new photos, being made up or trained on.
    """

    fitting: ImageSet
    validation: ImageSet
    test: ImageSet
    labelled: bool
    is_held_out: bool = True

    @property
    def verification(self) -> ImageSet:
        """The images whose score is reported."""
        return self.test or self.validation

    def calibration(self) -> np.ndarray:
        return self.fitting.crops(range(min(len(self.fitting), CALIBRATION_IMAGES)))


def _shuffled(examples: Sequence[Example], most: int) -> list[Example]:
    return random.Random(0).sample(examples, min(len(examples), most))


def _distinct(pictures: list[Picture], others: Sequence[Picture] = ()) -> list[Picture]:
    return [group[0] for group in identical_groups(_without(pictures, others))]


def _without(pictures: list[Picture], others: Sequence[Picture]) -> list[Picture]:
    taken = {picture.pixel_hash for picture in others}
    return [picture for picture in pictures if picture.pixel_hash not in taken]


def _unseen(pictures: list[Picture], trained_on: Fingerprints) -> list[Picture]:
    return [pictures[row] for row in trained_on.unseen(pictures)]


def _from_splits(store: Store, listing: Listing, trained_on: Fingerprints) -> Sets:
    *scored, fitted = (name for name in ("test", "val", "train") if name in listing)
    read = {x: store.add(_shuffled(listing[x], MOST_IMAGES), "Reading") for x in (*scored, fitted)}
    test, validation = (
        _unseen(read[x], trained_on) if x in scored else [] for x in ("test", "val")
    )
    if "val" not in scored:
        unseen = _unseen(read[fitted], trained_on)
        if len(unseen) < len(read[fitted]) / 2:  # it learned this split, and these were held out
            validation = unseen
    validation = _without(validation, test)
    return _distinct(read[fitted], test + validation), validation, test


def _from_one_set(store: Store, examples: Sequence[Example], trained_on: Fingerprints) -> Sets:
    """Training holds out a tenth, so a run's own folder is read further to find enough of those."""
    examples = _shuffled(examples, round(MOST_IMAGES / VALIDATION_SHARE))
    pictures = store.add(examples[:MOST_IMAGES], "Reading")
    unseen = _unseen(pictures, trained_on)
    distinct = _distinct(pictures)
    least = min(CALIBRATION_IMAGES, len(distinct) // 2)
    if not 0 < len(unseen) < len(pictures):
        count = max(least, len(distinct) - 1000)
        return distinct[:count], distinct[count:], []
    seen = _without(distinct, unseen)
    if len(unseen) < MOST_IMAGES / 2:
        unseen += _unseen(store.add(examples[MOST_IMAGES:], "Reading"), trained_on)
    fitted = seen + _distinct(unseen)[: max(least - len(seen), 0)]
    return fitted, _distinct(unseen, fitted)[:MOST_IMAGES], []


def choose_samples(listing: Listing, description: Description, trained_on: Fingerprints) -> Samples:
    """Verify on images that the model was not `trained_on`, and calibrate on others."""
    store = Store(description.architecture.framing)
    if len(listing) > 1:
        fitted, validation, test = _from_splits(store, listing, trained_on)
        if not validation and not test:  # they were all trained on
            fitted, validation, test = _from_splits(store, listing, Fingerprints())
    else:
        (only,) = listing.values()
        fitted, validation, test = _from_one_set(store, only, trained_on)
        if "test" in listing:
            validation, test = test, validation
    if not fitted or not (validation or test):
        raise UserError(
            "Export needs at least two different readable images, one to calibrate on and one "
            f"to verify with. {2 * CALIBRATION_IMAGES} or more are best."
        )
    if not (is_held_out := bool(_unseen((test or validation)[:1], trained_on))):
        note("The model was trained on all of these images, so they cannot verify its file.")

    examples = [picture.example for picture in fitted + validation + test]
    labels, labelled = np.zeros(len(examples), "int32"), bool(examples[0].label)
    if labelled:
        try:
            labels = number_labels(examples, description.labels, "The data", by_index=True)
        except UserError as error:
            note(f"{error} Using the images without their labels.")
            labelled = False
    ends = len(fitted), len(fitted) + len(validation)
    parts = zip((fitted, validation, test), np.split(labels, ends), strict=True)
    first, second, third = (ImageSet(store, *part, len(description.labels)) for part in parts)
    return Samples(first, second, third, labelled, is_held_out)


def made_up_samples(framing: Framing) -> Samples:
    """Smooth random pictures, to compare a float file with its model when there is no data."""
    draws = np.random.default_rng(0)
    arrays = [draws.integers(256, size=(side, side, 3), dtype="uint8") for side in range(4, 36)]
    store = Store(framing)
    pictures = store.add([Example("made-up", array) for array in arrays], "Drawing")
    images = ImageSet(store, pictures, np.zeros(len(pictures), "int32"), classes=1)
    return Samples(images.subset([]), images, images.subset([]), labelled=False, is_held_out=False)


def samples_for(model: ModelLike, description: Description, data: Data | None) -> Samples | None:
    """Images from `data`, or else from what the run remembers."""
    if data is None and (data := remembered_data(model)) is None:
        return None
    listing = list_data(data, needs_labels=False)
    return choose_samples(listing, description, trained_on(model, listing))


def require_samples(samples: Samples | None) -> Samples:
    if samples is None:
        raise UserError(
            "int8 needs --data: photos like those that the model will see, to calibrate on. "
            "Labels are optional. (A run remembers its own data only while that stays in place.)"
        )
    return samples
