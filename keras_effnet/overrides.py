"""Changes to process-wide settings that last only while we work, from any number of threads."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any


def process_wide(change: Callable[[], Iterator[None]]) -> Callable[[], Any]:
    """Like `contextmanager`, but the first thread in makes the change and the last undoes it."""
    lock, stack, users = threading.RLock(), ExitStack(), 0

    @contextmanager
    @wraps(change)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                stack.enter_context(contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    stack.close()

    return shared


@contextmanager
def ignoring(
    category: type[Warning] = Warning, message: str = "", module: str = ""
) -> Iterator[None]:
    """Hide some warnings. `catch_warnings` would put back what another thread has changed."""
    filters: Any = warnings.filters
    entry = "ignore", re.compile(message), category, re.compile(module), 0
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
