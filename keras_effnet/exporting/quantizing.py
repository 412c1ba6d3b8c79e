"""Post-training quantization: equalise, choose ranges, correct the biases."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from keras import ops

from keras_effnet.exporting.equalising import choose_gains
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.graph import CONVOLUTIONS, Node, apply, compute, run
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.measuring import in_batches, measure
from keras_effnet.exporting.ranges import choose_grids
from keras_effnet.layers.dispatch import Tensor
from keras_effnet.pretrained.checkpoint import Checkpoint

USUAL_SHARE = 0.95
_CORRECTION_IMAGES = 32


def correct_biases(model: Quantized, images: np.ndarray) -> Quantized:
    """Round the kernels, and move the mean error that this causes into the biases.

    Correcting for the tensors' rounding too does harm: that error is not spread evenly.
    """
    rounded = {node.name: model.snapped(node) for node in model.graph}
    shifts: dict[str, list[np.ndarray]] = defaultdict(list)

    def note_error(node: Node, *inputs: Tensor) -> Tensor:
        if node.op in CONVOLUTIONS:
            lost = replace(node, kernel=node.kernel - rounded[node.name].kernel, bias=0.0)
            shifts[node.name].extend(np.asarray(ops.mean(apply(lost, *inputs), axis=(1, 2))))
        return compute(node, *inputs)

    for batch in in_batches(model.graph, images[:_CORRECTION_IMAGES]):
        run(model.graph, ops.convert_to_tensor(batch, "float32"), note_error)
    for name, shift in shifts.items():
        rounded[name] = replace(rounded[name], bias=rounded[name].bias + np.mean(shift, axis=0))
    return replace(model, graph=list(rounded.values()))


class Quantizer:
    """Measures a model once on framed uint8 images; `errors` then ranks its tensors."""

    def __init__(self, checkpoint: Checkpoint, images: np.ndarray) -> None:
        self._checkpoint, self._images = checkpoint, images
        self._graph = fold(checkpoint)
        self._reaches = measure(self._graph, images)
        self.errors: dict[str, float] = {}

    def quantize(self, share: float = USUAL_SHARE) -> Quantized:
        """`share` is how much of the avoidable swish error to remove, at some cost in speed."""
        graph = fold(self._checkpoint, choose_gains(self._graph, self._reaches, share))
        grids, self.errors = choose_grids(graph, self._reaches)
        return correct_biases(Quantized.of(graph, grids), self._images)
