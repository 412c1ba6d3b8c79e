"""A model's accuracy, latency and size, before and after pruning."""

import zlib
from typing import Any

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.cost import cost
from keras_effnet.data.store import ImageSet
from keras_effnet.evaluation.classifier import answers
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.runners import parallel_runner
from keras_effnet.runtime.timing import side_by_side


def share_of_zeros(checkpoint: Checkpoint) -> float:
    """Among the weights of all kernels."""
    kernels = [array for array in checkpoint.weights.arrays() if array.ndim > 1]
    return sum(int((kernel == 0).sum()) for kernel in kernels) / sum(k.size for k in kernels)


def _figures(checkpoint: Checkpoint, images: ImageSet, latency: float) -> dict[str, Any]:
    architecture, content = checkpoint.architecture, to_litert(fold(checkpoint))
    images = images.reframed(architecture.framing)
    chosen = answers(parallel_runner(content), images, "Comparing").argmax(axis=1)
    return {
        "accuracy": float((chosen == images.labels).mean()),
        "latency_ms": latency,
        "bytes": len(content),
        "compressed_bytes": len(zlib.compress(content)),
        "parameters": cost(architecture).parameters,
        "multiply_adds": cost(architecture).multiply_adds,
        "sparsity": share_of_zeros(checkpoint),
        "size": architecture.framing.size,
    }


def compare(before: Checkpoint, after: Checkpoint, images: ImageSet) -> dict[str, Any]:
    """Both as float32 LiteRT files, on the same images."""
    slow, fast = side_by_side(before, after, rounds=10)
    return {
        "images": len(images),
        "before": _figures(before, images, slow),
        "after": _figures(after, images, fast),
        "speedup": slow / fast,
    }
