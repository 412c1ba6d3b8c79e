"""`check`: what is in a collection of pictures, and what is wrong with it."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from keras_effnet.architecture.families import efficientnet
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.data.sources import Data, class_names_of, list_data
from keras_effnet.data.splits import (
    default_framing,
    identical_groups,
    lookalike_classes,
    training_classes,
)
from keras_effnet.data.store import Picture, as_picture
from keras_effnet.errors import UserError, some_of

_FEW_IMAGES = 10


def _sizes(pictures: list[Picture]) -> dict[str, list[int]]:
    sizes = sorted((list(picture.original_size) for picture in pictures), key=np.prod)
    return {"smallest": sizes[0], "median": sizes[len(sizes) // 2], "largest": sizes[-1]}


def _warnings(readable: dict[str, list[Picture]], listed: tuple[str, ...]) -> list[str]:
    """What would stop `train`, or make its result poor."""
    counts = Counter(picture.example.label for picture in readable.get("train", []))
    if not listed:
        return ["The pictures are in no class folders, so there is nothing to train on."]
    warnings = [alike] if (alike := lookalike_classes(listed)) else []
    try:
        training_classes({split: [p.example for p in ps] for split, ps in readable.items() if ps})
    except UserError as error:
        warnings.append(str(error))
    if few := [name for name in listed if counts[name] < _FEW_IMAGES]:
        warnings.append(f"Fewer than {_FEW_IMAGES} readable training images: {some_of(few)}.")
    return warnings


def check(data: Data) -> dict[str, Any]:
    """Read every picture as `train` would, and report counts, sizes, bad files and duplicates."""
    listing = list_data(data, needs_labels=False)
    listed = [example for examples in listing.values() for example in examples]
    framing = default_framing(efficientnet().framing, listed, None)
    bad_files: list[BadFile] = []
    noted = partial(as_picture, framing)
    readable = {
        split: list(read_each(examples, framing, noted, bad_files, f"Reading {split}"))
        for split, examples in listing.items()
    }
    split_of = {picture: split for split, pictures in readable.items() for picture in pictures}
    groups = [group for group in identical_groups(split_of) if len(group) > 1]
    names = class_names_of(example for example in listed if example.label)
    counts = Counter((picture.example.label, split) for picture, split in split_of.items())

    def paths(chosen: list[list[Picture]]) -> list[list[str]]:
        return [[picture.example.name for picture in group] for group in chosen]

    return {
        "images": len(split_of),
        "splits": {split: len(pictures) for split, pictures in readable.items()},
        "classes": {name: {split: counts[name, split] for split in listing} for name in names},
        "sizes": _sizes(list(split_of)) if split_of else {},
        "bad_files": [bad._asdict() for bad in bad_files],
        "duplicates": paths(groups),
        "conflicting_labels": paths([g for g in groups if len({p.example.label for p in g}) > 1]),
        "across_splits": paths([g for g in groups if len({split_of[p] for p in g}) > 1]),
        "warnings": _warnings(readable, names),
    }
