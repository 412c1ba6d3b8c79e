"""One picture as a source lists it, before it is read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """`name` is what messages and results call it: the path, or an array's index."""

    name: str
    source: Path | np.ndarray
    label: str = ""


# Examples by split: "train", "val" and "test". Data with no splits is all "train".
Listing = dict[str, list[Example]]
