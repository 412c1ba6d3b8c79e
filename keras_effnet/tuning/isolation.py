"""Runs each job in a process of its own, so that a crash ends only that and its memory returns."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

import tensorflow as tf

from keras_effnet.errors import UserError
from keras_effnet.progress import note

_FAILURE_MARK = "\0"
_OUT_OF_MEMORY = "it ran out of memory"


class Crash(UserError):
    """A job ended before its work was done."""


class Processes:
    """On leaving the `with` block, or if this process dies, all its jobs end too."""

    def __init__(self) -> None:
        self._children: set[subprocess.Popen[bytes]] = set()
        self._is_over = False

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *error: object) -> None:
        self._is_over = True
        for child in list(self._children):
            child.kill()
            child.wait()

    def run(self, job: Callable[[], Any], title: str) -> None:
        """Call a picklable `job`, and pass its notes on under `title`."""
        environment = {
            "TF_CPP_MIN_LOG_LEVEL": "3",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "KERAS_BACKEND": "tensorflow",
            "TF_CONFIG": "",
            "TQDM_DISABLE": "1",
            "OPENBLAS_NUM_THREADS": "1",  # its threads spin, ten times slower, on shared cores
        }
        command = [sys.executable, "-P", "-u", "-X", "utf8", "-m", __name__]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        failure = None
        with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as child:
            self._children.add(child)
            if self._is_over:
                child.kill()
            with suppress(BrokenPipeError):
                pickle.dump(job, cast(IO[bytes], child.stdin))
            for raw in cast(IO[bytes], child.stdout):
                if (line := raw.decode(errors="replace").rstrip()).startswith(_FAILURE_MARK):
                    failure = line.removeprefix(_FAILURE_MARK)
                else:
                    note(f"{title}: {line}")
            code = child.wait()
        self._children.discard(child)
        if self._is_over:
            raise InterruptedError
        if code == -getattr(signal, "SIGKILL", 9):
            raise Crash(f"it was killed, most likely because {_OUT_OF_MEMORY}")
        if code:
            raise Crash(failure or f"it crashed with exit status {code}")


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _serve() -> int:
    logging.disable(logging.WARNING)
    sys.stderr = sys.stdout
    try:
        job = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        job()
        return 0
    except (MemoryError, tf.errors.ResourceExhaustedError):
        failure = _OUT_OF_MEMORY
    except (UserError, OSError) as error:
        failure = str(error)
    except Exception as error:
        traceback.print_exc(file=sys.__stderr__)
        failure = f"{type(error).__name__}: {error}"
    print(_FAILURE_MARK + " ".join(failure.split()))
    return 1


if __name__ == "__main__":
    os._exit(_serve())  # TensorFlow takes seconds to shut down
