"""Tells what kind of data an argument is, and numbers its classes."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_effnet.data.arrays import list_arrays
from keras_effnet.data.decoding import pillow_settings
from keras_effnet.data.example import TFDS_PREFIX, Example, Listing
from keras_effnet.data.folders import list_folder, pictures_under
from keras_effnet.data.tables import list_table
from keras_effnet.errors import UserError, some_of
from keras_effnet.files import PathLike

# A folder, a CSV, "tfds:NAME", or arrays as (images, labels).
Data = PathLike | tuple[Any, Any]
# TFDS names ImageNet's classes by these, where the checkpoints have words.
_WORDNET_ID, _IMAGENET_CLASSES = re.compile(r"n\d{8}"), 1000


@pillow_settings()
def list_data(data: Data, *, needs_labels: bool = True) -> Listing:
    """The examples in `data`, by split. A flat folder has no labels."""
    if isinstance(data, tuple | list) and len(data) == 2:
        return {"train": list_arrays(*data)}
    if not isinstance(data, str | os.PathLike):
        raise UserError(f"data must be a folder, a CSV or (images, labels); got {type(data)}.")
    if str(data).startswith(TFDS_PREFIX):
        from keras_effnet.data.records import list_tfds  # which needs TensorFlow

        return list_tfds(str(data).removeprefix(TFDS_PREFIX))
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(f"There is no folder or file {path}.")
    return list_folder(path, needs_labels) if path.is_dir() else list_table(path)


def lasting_name(data: object) -> str | None:
    """What finds `data` or a model again from any folder; None if it is in memory."""
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)


@pillow_settings()
def list_unlabelled(inputs: Iterable[Any]) -> list[Example]:
    """The pictures in any mix of files, folders, arrays and lists of those, in order."""
    examples: list[Example] = []
    items = [x for item in inputs for x in (item if isinstance(item, list | tuple) else [item])]
    if items and not any(isinstance(item, str | os.PathLike) for item in items):
        if len(items) == 1:
            return list_arrays(items[0])
        are_batches = [not isinstance(item, Image.Image) and np.ndim(item) == 4 for item in items]
        pairs = zip(items, are_batches, strict=True)
        return list_arrays([x for item, is_batch in pairs for x in (item if is_batch else [item])])
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise UserError("Give either paths or arrays, not both.")
        path = Path(item).expanduser()
        files = pictures_under(path) if path.is_dir() else [path]
        examples += [Example(str(file), file) for file in files]
    if not examples:
        raise UserError(f"Found no images in {some_of(items) or 'an empty list'}.")
    return examples


def _whole_number(label: str) -> int | None:
    """Spreadsheets and pandas respell 07 as 7, 7.0 or 7,0."""
    found = re.fullmatch(r"([0-9]{1,18})([.,]00?)?", label)
    return int(found[1]) if found else None


def class_names_of(examples: Iterable[Example]) -> tuple[str, ...]:
    """The labels in output order: the source's, or by value if all are numbers, or Python's."""
    indices = {example.label: example.index for example in examples}
    labels = sorted(indices)
    values = [_whole_number(x) if indices[x] is None else indices[x] for x in labels]
    return tuple(
        labels if None in values else (x for _, x in sorted(zip(values, labels, strict=True)))
    )


def number_labels(
    examples: Sequence[Example], class_names: Sequence[str], what: str, *, by_index: bool
) -> np.ndarray:
    """Each example's class index. With `by_index`, a number that is no class's name is one."""
    numbers = {name: index for index, name in enumerate(class_names)}
    others = sorted({example.label for example in examples} - numbers.keys())
    if by_index:
        by_value: dict[int | None, int] = {index: index for index in range(len(class_names))}
        by_value |= {v: i for name, i in numbers.items() if (v := _whole_number(name)) is not None}
        numbers |= {x: by_value[_whole_number(x)] for x in others if _whole_number(x) in by_value}
        is_imagenet = len(others) == len(class_names) == _IMAGENET_CLASSES
        if is_imagenet and all(map(_WORDNET_ID.fullmatch, others)):
            numbers = {x.label: x.index for x in examples if x.index is not None} | numbers
    if unknown := [label for label in others if label not in numbers]:
        raise UserError(
            f"{what} has classes that the model is not trained on: {some_of(unknown)}. "
            f"Its classes are {some_of(class_names)}."
        )
    return np.array([numbers[example.label] for example in examples], dtype="int32")
