"""Lists pictures that are already arrays, refusing those on the wrong scale."""

import math
import os
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_effnet import internals
from keras_effnet.data.decoding import FORMATS, pixels_of
from keras_effnet.data.example import Example
from keras_effnet.data.folders import clean_name
from keras_effnet.errors import UserError

# Bicubic resizing overshoots a little at edges.
_OVERSHOOT = 64
_MOST_DEVIATIONS = 16


def _require_pixel_range(images: list[np.ndarray]) -> None:
    low = float(np.min([image.min() for image in images]))
    high = float(np.max([image.max() for image in images]))
    is_unit = 0 < high <= 1.5
    is_standardised = low < 0 and high < _MOST_DEVIATIONS
    if is_unit or is_standardised or not -_OVERSHOOT <= low <= high <= 255 + _OVERSHOOT:
        raise UserError(
            f"The pixels range from {low:.3g} to {high:.3g}, but must be RGB from 0 to 255. "
            "The model normalises them itself, so leave out any rescaling."
        )


def _unread_file(image: Any) -> Path | None:
    """The file of a picture that is only opened, to be read as any other file is."""
    file = internals.unread_file(image)
    if file and image.format in (*FORMATS, "MPO") and not image.tell():
        with suppress(OSError):
            if os.path.samestat(os.fstat(file.fileno()), (path := Path(image.filename)).stat()):
                return path
    return None


def _as_source(image: Any) -> Path | np.ndarray:
    if isinstance(image, Image.Image):
        return _unread_file(image) or pixels_of(image)
    array = np.asarray(image)
    array = array[..., None] if array.ndim == 2 else array
    is_image = array.ndim == 3 and array.shape[-1] in (1, 3, 4) and array.size
    if not is_image or array.dtype.kind not in "uif":
        raise UserError(
            "An image must be numbers shaped (height, width) or (height, width, 1, 3 or 4); "
            f"got {array.dtype} shaped {array.shape}."
        )
    return array


def _one_by_one(images: Any) -> list[Any]:
    if isinstance(images, list | tuple):
        return list(images)
    if isinstance(images, Image.Image):
        return [images]
    batch = np.asarray(images)
    is_one = batch.ndim < 3 or (batch.ndim == 3 and batch.shape[-1] in (1, 3, 4))
    return [batch] if is_one else list(batch)


def _label(row: int, given: Any) -> Any:
    """The one class that a name, a number or a one-hot row stands for."""
    if np.ndim(given):
        values = np.ravel(given).tolist()
        if len(values) == 1:
            return _label(row, values[0])
        if np.ndim(given) == 1 and values.count(1) == 1 and values.count(0) == len(values) - 1:
            return values.index(1)
        raise UserError(
            f"The label in row {row} is {np.array2string(np.asarray(given), threshold=12)}, "
            "which is not one class. Give each image a name, an index or a row with a single 1."
        )
    label = given.numpy() if hasattr(given, "numpy") else given
    label = None if np.ma.is_masked(label) else label
    label = label.item() if isinstance(label, np.ndarray) else label
    label = label.decode(errors="surrogateescape") if isinstance(label, bytes) else label
    if isinstance(label, str):
        # NumPy spells NaN out when it stands among names.
        is_missing = not clean_name(label) or (isinstance(label, np.str_) and label == "nan")
    elif isinstance(label, Real):
        is_missing = not math.isfinite(label)
    else:
        is_missing = str(label) in ("None", "<NA>", "NaT")
    if is_missing:
        raise UserError(
            f"The label in row {row} is missing ({label!r}). Label that image, or leave it out."
        )
    return label


def _class_names(labels: Any, count: int) -> list[str]:
    rows = labels if isinstance(labels, list | tuple) else np.atleast_1d(labels)
    if len(rows) != count:
        raise UserError(f"There are {count} images but {len(rows)} labels.")
    found = [_label(row, given) for row, given in enumerate(rows)]
    if all(isinstance(x, Real) and not isinstance(x, bool) and x % 1 == 0 for x in found):
        found = [int(x) for x in found]
    return [clean_name(str(label)) for label in found]


def list_arrays(images: Any, labels: Any = None) -> list[Example]:
    """One image, a batch or a list of them; `labels` are names, indices or one-hot rows."""
    if not (given := _one_by_one(images)):
        raise UserError("There are no images in the array.")
    sources = [_as_source(image) for image in given]
    pairs = zip(given, sources, strict=True)
    if arrays := [np.asarray(x) for image, x in pairs if not isinstance(image, Image.Image)]:
        _require_pixel_range(arrays)
    names = [""] * len(sources) if labels is None else _class_names(labels, len(sources))
    return [Example(f"array[{i}]", source, names[i]) for i, source in enumerate(sources)]
