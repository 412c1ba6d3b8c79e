"""Lists pictures that are already arrays, refusing those on the wrong scale."""

from typing import Any

import numpy as np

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


def _as_images(images: Any) -> list[np.ndarray]:
    if isinstance(images, list | tuple):
        arrays = [np.asarray(image) for image in images]
    else:
        batch = np.asarray(images)
        is_one = batch.ndim < 3 or (batch.ndim == 3 and batch.shape[-1] in (1, 3, 4))
        arrays = [batch] if is_one else list(batch)
    arrays = [array[..., None] if array.ndim == 2 else array for array in arrays]
    for array in arrays:
        is_image = array.ndim == 3 and array.shape[-1] in (1, 3, 4) and array.size
        if not is_image or array.dtype.kind not in "uif":
            raise UserError(
                "An image must be numbers shaped (height, width) or (height, width, 1, 3 or 4); "
                f"got {array.dtype} shaped {array.shape}."
            )
    if not arrays:
        raise UserError("There are no images in the array.")
    return arrays


def list_arrays(images: Any, labels: Any = None) -> list[Example]:
    """One image, a batch or a list of them; `labels` are names, indices or one-hot rows."""
    arrays = _as_images(images)
    _require_pixel_range(arrays)
    names = [""] * len(arrays)
    if labels is not None:
        labels = np.asarray(labels)
        if labels.ndim == 2:
            labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
        if labels.shape != (len(arrays),):
            raise UserError(f"There are {len(arrays)} images but {labels.size} labels.")
        if labels.dtype.kind == "f" and not (labels % 1).any():
            labels = labels.astype(int)
        names = [clean_name(str(label)) for label in labels]
    return [Example(f"array[{i}]", array, names[i]) for i, array in enumerate(arrays)]
