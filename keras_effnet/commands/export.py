"""`export`: a file for a device or a server, verified by running it."""

import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any, cast

import keras

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.sources import Data
from keras_effnet.errors import UserError, require_number, require_whole
from keras_effnet.evaluation.classifier import keras_runner
from keras_effnet.evaluation.opening import ModelLike, open_model
from keras_effnet.evaluation.samples import made_up_samples, require_samples, samples_for
from keras_effnet.exporting import formats
from keras_effnet.exporting.evidence import Evidence
from keras_effnet.exporting.int8 import Int8Methods
from keras_effnet.files import PathLike, replacing
from keras_effnet.modeling.builder import build
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import operator_versions, to_litert
from keras_effnet.runtime.quantized import Quantized
from keras_effnet.runtime.runners import DEFAULT_THREADS, Runner, litert_runner, parallel_runner
from keras_effnet.runtime.timing import milliseconds


def _reference(model: keras.Model | None, checkpoint: Checkpoint) -> Runner:
    """The user's very model, unless it rounds to half precision, which is no part of the file."""
    if model is None or any(layer.compute_dtype != "float32" for layer in model.layers):
        model = build(checkpoint, dtype="float32")
    return keras_runner(model)


def export(
    model: ModelLike,
    out: PathLike,
    *,
    precision: str | None = None,
    data: Data | None = None,
    max_drop: float = 1.0,
    threads: int = DEFAULT_THREADS,
) -> dict[str, Any]:
    """Write `out` in the format of its suffix, run it, and return what was measured.

    `precision` is float32 by default, or int8 for a quantization-aware model. If the file clearly
    loses more than `max_drop` points by every method, nothing is written and UserError is
    raised. "verified" is true if it clearly loses less, and false if the images cannot tell.
    """
    require_number("max_drop", max_drop, 0, 100)
    require_whole("threads", threads, 1, 256)
    target = Path(os.path.realpath(Path(out).expanduser()))
    formats.check_target(target, precision or "float32")
    opened = open_model(model)
    if trained := opened.int8():
        if (precision := precision or "int8") != "int8" or target.suffix.lower() != ".tflite":
            raise UserError("A quantization-aware model exports only as an int8 .tflite file.")
        checkpoint = Checkpoint(opened.description, provenance=opened.provenance())
    else:
        checkpoint, precision = opened.checkpoint(), precision or "float32"

    real = samples_for(model, checkpoint.description, data)
    samples = real or made_up_samples(checkpoint.architecture.framing)
    reference = _reference(opened.keras_model, checkpoint)
    in_float = to_litert(trained.graph if trained else fold(checkpoint))
    folded = reference if trained else parallel_runner(in_float)
    evidence = Evidence(samples, reference, folded, max_drop)

    with replacing(target) as draft:

        def written(int8: Quantized | None) -> Runner:
            formats.write(draft, checkpoint, precision, int8)
            return cast(Runner, open_model(draft, threads).exported)

        if precision == "int8" and not trained:
            methods = Int8Methods(checkpoint, require_samples(real))
            method, int8, verdict = methods.best(evidence, written, max_drop)
            runner, worst = written(int8), methods.worst_layers()
        else:
            method = "quantization-aware training" if trained else "folding"
            runner, worst = written(trained), ""
            verdict = evidence.verdict(runner, is_float32=precision == "float32")
        if verdict.fault:
            raise UserError(
                f"The {precision} file was not written: {verdict.fault}. {worst}"
                "Try more or more typical --data, a higher precision or a larger --max-drop."
            )
        crop = samples.verification.crops([0])
        times = milliseconds([partial(x, crop) for x in (runner, litert_runner(in_float, threads))])
        formats.check_target(target, precision)  # again, after so long
        is_litert = target.suffix.lower() == ".tflite"
        return {
            "path": str(out),
            "format": formats.FORMATS[target.suffix.lower()],
            "precision": precision,
            "method": method,
            "real_images": real is not None,
            **verdict.figures(),
            "max_drop": max_drop,
            "bytes": sum(x.stat().st_size for x in (draft, *draft.rglob("*")) if x.is_file()),
            "compressed_bytes": len(zlib.compress(draft.read_bytes())) if draft.is_file() else None,
            "float_bytes": len(in_float),
            "latency_ms": times[0],
            "float_latency_ms": times[1],
            "threads": threads,
            "operators": operator_versions(draft.read_bytes()) if is_litert else {},
        }
