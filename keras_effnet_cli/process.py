"""Prepares the process for TensorFlow, runs one command and prints its result."""

import json
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click


def _hide_native_logs() -> None:
    """TensorFlow writes some notices whatever its log level, so give Python its own stderr."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    sys.stderr = os.fdopen(os.dup(2), "w", 1, "utf-8", "backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def run(
    command: str,
    show: Callable[[Any], str],
    *arguments: Any,
    as_json: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Call the Python function of the same name, leaving out the options not given."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if not verbose:
        _hide_native_logs()
    import tensorflow as tf

    import keras_effnet
    from keras_effnet.files import readable

    if not verbose:
        for logger in (tf.get_logger(), *map(logging.getLogger, ("absl", "urllib3"))):
            logger.setLevel("ERROR")
    given = {name: value for name, value in options.items() if value is not None}
    try:
        with redirect_stdout(sys.stderr):
            result = getattr(keras_effnet, command)(*arguments, **given)
    except (keras_effnet.UserError, OSError) as error:
        raise click.ClickException(readable(str(error))) from error
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise click.ClickException(
            "Out of memory. Try --accumulation, or a smaller --batch-size or --size."
        ) from error
    if as_json:
        respelled = json.loads(readable(json.dumps(result, ensure_ascii=False)))
        click.echo(json.dumps(respelled, indent=2))
    else:
        click.echo(readable(show(result)).encode("utf-8", "surrogateescape"))
