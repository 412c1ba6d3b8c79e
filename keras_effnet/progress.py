"""Progress and notes, all on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from keras_effnet.files import readable


def note(message: str) -> None:
    tqdm.write(readable(message), file=sys.stderr)


def progress(items: Iterable[Any] | None, activity: str, **options: Any) -> tqdm:
    """A bar for work that lasts; in a log file it is redrawn only now and then."""
    interval = 0.2 if sys.stderr.isatty() else 10
    options = {"unit": "image", "delay": 1, "mininterval": interval, **options}
    return tqdm(items, desc=activity, leave=False, file=sys.stderr, **options)
