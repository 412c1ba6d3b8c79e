"""Runs each kind of exported file on batches of framed uint8 RGB images."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import Description
from keras_effnet.errors import UserError
from keras_effnet.machine import CORES
from keras_effnet.runtime.attachments import EXPORT_AGAIN, attached_description, change_since_export
from keras_effnet.runtime.folding import fold_body
from keras_effnet.runtime.litert import to_litert

Runner = Callable[[np.ndarray], np.ndarray]
# More threads than this gain little on one image.
DEFAULT_THREADS = min(CORES, 4)
# Each interpreter packs its own copy of the weights.
_MOST_COPIED_BYTES = 2**29


def litert_runner(content: bytes, threads: int = DEFAULT_THREADS) -> Runner:
    interpreter, lock = Interpreter(model_content=content, num_threads=threads), threading.Lock()
    interpreter.allocate_tensors()
    (image,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()

    def run_one(crop: np.ndarray) -> np.ndarray:
        with lock:
            interpreter.set_tensor(image["index"], np.asarray(crop[None], image["dtype"]))
            interpreter.invoke()
            return interpreter.get_tensor(output["index"])[0]

    return lambda crops: np.stack([run_one(crop) for crop in crops])


def parallel_runner(content: bytes) -> Runner:
    """Shares a batch among interpreters, each with cores and so a cache of its own."""
    count = max(1, min(CORES, _MOST_COPIED_BYTES // len(content)))
    pool = ThreadPoolExecutor(count)

    @cache
    def interpreter(number: int | None) -> Runner:
        return litert_runner(content, DEFAULT_THREADS if number is None else CORES // count)

    def run(images: np.ndarray) -> np.ndarray:
        if len(images) == 1:
            return interpreter(None)(images)
        shares = np.array_split(images, min(count, len(images)))
        return np.concatenate(list(pool.map(lambda n, x: interpreter(n)(x), range(count), shares)))

    return run


def body_runner(checkpoint: Checkpoint) -> Runner:
    """From a batch of square images, of any size, to the last feature maps."""

    @lru_cache(maxsize=3)
    def at_size(size: int) -> Runner:
        sized = checkpoint.with_architecture(checkpoint.architecture.at_size(size))
        return parallel_runner(to_litert(fold_body(sized)))

    return lambda images: at_size(images.shape[1])(images)


def _onnx_runner(content: bytes, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda crops: session.run(None, {"image": crops.astype("float32")})[0]


def _saved_model_runner(path: Path) -> Runner:
    import tensorflow as tf

    served = tf.saved_model.load(path)
    return lambda crops: served.serve(crops.astype("float32")).numpy()


def open_exported(path: Path, threads: int = DEFAULT_THREADS) -> tuple[Description, Runner] | None:
    """The description and runner of a .tflite, .onnx or SavedModel; None for anything else."""
    suffix = path.suffix.lower() if path.is_file() else None
    if suffix not in (".tflite", ".onnx") and not (path / "saved_model.pb").is_file():
        return None
    content, damaged = path.read_bytes() if suffix else b"", f"{path} is damaged. {EXPORT_AGAIN}"
    if change_since_export(content) == "damaged":
        raise UserError(damaged)
    if not (description := attached_description(path)):
        raise UserError(f"{path} is damaged or was not written by export: it has no labels inside.")
    size = description.architecture.framing.size
    try:  # a SavedModel, or a file from before 0.5.0, has no checksum of ours
        opener = litert_runner if suffix == ".tflite" else _onnx_runner
        runner = opener(content, threads) if suffix else _saved_model_runner(path)
        runner(np.zeros((1, size, size, 3), "uint8"))
    except MemoryError:
        raise
    except Exception as error:  # the runtimes' errors share no narrower class
        raise UserError(damaged) from error
    return description, runner
