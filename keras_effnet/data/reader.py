"""The one reader behind every command: decodes examples in order, on all cores."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from keras_effnet.architecture.description import Framing
from keras_effnet.data.decoding import BadImage, decode, pillow_settings
from keras_effnet.data.example import Example
from keras_effnet.machine import CORES
from keras_effnet.progress import note, progress

Result = TypeVar("Result")
# Each thread may hold a whole photo, so their number bounds the memory.
THREADS = min(CORES, 8)


class BadFile(NamedTuple):
    path: str
    reason: str


def read_each(
    examples: Sequence[Example],
    framing: Framing,
    finish: Callable[[Example, np.ndarray, tuple[int, int]], Result],
    bad_files: list[BadFile],
    activity: str,
) -> Iterator[Result]:
    """Yield `finish(example, pixels, original size)` for each picture that can be read.

    The others are named on standard error and added to `bad_files`.
    """

    def read(example: Example) -> Result | BadFile:
        try:
            return finish(example, *decode(example.content, framing))
        except BadImage as error:
            return BadFile(example.name, str(error))

    with pillow_settings(), ThreadPoolExecutor(THREADS) as pool:
        waiting = iter(examples)
        running: deque[Future[Result | BadFile]] = deque()
        for _ in progress(range(len(examples)), activity):
            while len(running) < 4 * THREADS and (example := next(waiting, None)):
                running.append(pool.submit(read, example))
            result = running.popleft().result()
            if isinstance(result, BadFile):
                bad_files.append(result)
                note(f"Left out {result.path}: {result.reason}.")
            else:
                yield result
