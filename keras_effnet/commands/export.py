"""`export`: a file for a device or a server, verified by running it."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_effnet.architecture.builder import build, describe
from keras_effnet.classifier import keras_runner
from keras_effnet.data.sources import Data
from keras_effnet.errors import UserError, require_number, require_whole
from keras_effnet.exporting import formats, source
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.litert import operator_versions, to_litert
from keras_effnet.exporting.remedies import Remedies
from keras_effnet.exporting.runners import DEFAULT_THREADS, Runner, litert_runner, open_exported
from keras_effnet.exporting.samples import made_up_images
from keras_effnet.exporting.simulation import simulated_layer
from keras_effnet.exporting.verification import Comparison, answers, latencies
from keras_effnet.files import replacing, size_in_bytes
from keras_effnet.opening import ModelLike, open_model
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import PathLike
from keras_effnet.progress import note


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

    `precision` is float32 by default, or int8 for a quantization-aware model. If the file loses
    more than `max_drop` points after every remedy, nothing is written and UserError is raised.
    """
    require_number("max_drop", max_drop, 0, 100)
    require_whole("threads", threads, 1, 256)
    target = Path(os.path.realpath(Path(out).expanduser()))
    formats.check_target(target, precision or "float32")
    opened = open_model(model)
    if not isinstance(opened, Checkpoint) and (layer := simulated_layer(opened)):
        if (precision := precision or "int8") != "int8" or target.suffix.lower() != ".tflite":
            raise UserError("A quantization-aware model exports only as an int8 .tflite file.")
        checkpoint, trained, reference = Checkpoint(describe(opened), {}), layer.quantized(), opened
    else:
        checkpoint, trained, precision = source.exportable(opened), None, precision or "float32"
        reference = build(checkpoint.description, checkpoint.weights, dtype="float32")

    samples = source.samples_for(model, checkpoint.description, data)
    attempts: Iterable[tuple[str, Quantized | None]] = [("folding", None)]
    if trained:
        attempts = [("quantization-aware training", trained)]
    elif precision == "int8":
        attempts = Remedies(checkpoint, source.require_samples(samples))
    images = samples.verification if samples else made_up_images(checkpoint.architecture.framing)
    labels = images.labels if samples and samples.labelled else None
    expected = answers(keras_runner(reference), images, "Running the model")

    with replacing(target) as draft:

        def written(int8: Quantized | None) -> Runner:
            formats.write(draft, checkpoint, precision, int8)
            return open_exported(draft, threads)[1]  # type: ignore[index]

        tried = []
        for method, int8 in attempts:
            runner = written(int8)
            comparison = Comparison(expected, answers(runner, images, "Running the file"), labels)
            tried.append((method, int8, comparison))
            if not comparison.wants_remedy(max_drop):
                break
            note(f"After {method}, the file loses {comparison.loss:.1f} points.")
        best = min(tried, key=lambda one: (bool(one[2].fault(max_drop)), one[2].loss))
        method, int8, comparison = best
        if fault := comparison.fault(max_drop):
            worst = attempts.worst_layers() if isinstance(attempts, Remedies) else ""
            raise UserError(
                f"The {precision} file was not written: {fault}. {worst}"
                "Try more or more typical --data, a higher precision or a larger --max-drop."
            )
        if best is not tried[-1]:
            runner = written(int8)
        in_float = to_litert(trained.graph if trained else fold(checkpoint))
        times = latencies([runner, litert_runner(in_float, threads)], [images.crops([0])] * 2)
        is_litert = target.suffix.lower() == ".tflite"
        return {
            "path": str(out),
            "format": formats.FORMATS[target.suffix.lower()],
            "precision": precision,
            "method": method,
            "real_images": samples is not None,
            **comparison.figures(),
            "bytes": size_in_bytes(draft),
            "compressed_bytes": len(zlib.compress(draft.read_bytes())) if draft.is_file() else None,
            "float_bytes": len(in_float),
            "latency_ms": times[0],
            "float_latency_ms": times[1],
            "threads": threads,
            "operators": operator_versions(draft.read_bytes()) if is_litert else {},
        }
