"""`export`: a file for a device or a server, verified by running it."""

import os
import zlib
from pathlib import Path
from typing import Any

from keras_effnet.architecture.builder import build, describe
from keras_effnet.classifier import keras_runner
from keras_effnet.data.sources import Data
from keras_effnet.errors import UserError, require_number, require_whole
from keras_effnet.exporting import formats, source
from keras_effnet.exporting.evidence import Evidence
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.litert import operator_versions, to_litert
from keras_effnet.exporting.remedies import Remedies
from keras_effnet.exporting.runners import (
    DEFAULT_THREADS,
    Runner,
    litert_runner,
    open_exported,
    parallel_runner,
)
from keras_effnet.exporting.samples import made_up_samples
from keras_effnet.exporting.simulation import simulated_layer
from keras_effnet.exporting.verification import latencies
from keras_effnet.files import replacing, size_in_bytes
from keras_effnet.opening import ModelLike, open_model
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import PathLike


def _reference(opened: Any, checkpoint: Checkpoint) -> Runner:
    """The user's very model, unless it rounds to half precision, which is no part of the file."""
    if isinstance(opened, Checkpoint) or any(x.compute_dtype != "float32" for x in opened.layers):
        opened = build(checkpoint.description, checkpoint.weights, dtype="float32")
    return keras_runner(opened)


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
    loses more than `max_drop` points after every remedy, nothing is written and UserError is
    raised. "verified" is true if it clearly loses less, and false if the images cannot tell.
    """
    require_number("max_drop", max_drop, 0, 100)
    require_whole("threads", threads, 1, 256)
    target = Path(os.path.realpath(Path(out).expanduser()))
    formats.check_target(target, precision or "float32")
    opened = open_model(model)
    if not isinstance(opened, Checkpoint) and (layer := simulated_layer(opened)):
        if (precision := precision or "int8") != "int8" or target.suffix.lower() != ".tflite":
            raise UserError("A quantization-aware model exports only as an int8 .tflite file.")
        checkpoint, trained = Checkpoint(describe(opened), {}), layer.quantized()
    else:
        checkpoint, trained, precision = source.exportable(opened), None, precision or "float32"
    checkpoint = source.with_provenance(checkpoint, model)

    real = source.samples_for(model, checkpoint.description, data)
    samples = real or made_up_samples(checkpoint.architecture.framing)
    reference = _reference(opened, checkpoint)
    in_float = to_litert(trained.graph if trained else fold(checkpoint))
    folded = reference if trained else parallel_runner(in_float)
    evidence = Evidence(samples, reference, folded, max_drop)

    with replacing(target) as draft:

        def written(int8: Quantized | None) -> Runner:
            formats.write(draft, checkpoint, precision, int8)
            return open_exported(draft, threads)[1]  # type: ignore[index]

        if precision == "int8" and not trained:
            remedies = Remedies(checkpoint, source.require_samples(real))
            method, int8, verdict = remedies.best(evidence, written, max_drop)
            runner, worst = written(int8), remedies.worst_layers()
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
        times = latencies([runner, litert_runner(in_float, threads)], [crop] * 2)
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
            "bytes": size_in_bytes(draft),
            "compressed_bytes": len(zlib.compress(draft.read_bytes())) if draft.is_file() else None,
            "float_bytes": len(in_float),
            "latency_ms": times[0],
            "float_latency_ms": times[1],
            "threads": threads,
            "operators": operator_versions(draft.read_bytes()) if is_litert else {},
        }
