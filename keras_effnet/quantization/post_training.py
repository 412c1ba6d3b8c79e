"""Post-training quantization: equalise, choose ranges, correct the biases."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from keras import ops

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.layers.dispatch import Tensor
from keras_effnet.modeling.operations import apply, compute, run_graph
from keras_effnet.quantization.equalising import choose_gains
from keras_effnet.quantization.ranges import choose_params, in_batches, measure
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.graph import CONVOLUTIONS, Node
from keras_effnet.runtime.quantized import Quantized

USUAL_SHARE = 0.95
_CORRECTION_IMAGES = 32


def correct_biases(model: Quantized, images: np.ndarray) -> Quantized:
    """Round the kernels, and move the mean error that this causes into the biases.

    Correcting for the tensors' rounding too does harm: that error is not spread evenly.
    """
    rounded = {node.name: model.rounded(node) for node in model.graph}
    shifts: dict[str, list[np.ndarray]] = defaultdict(list)

    def note_error(node: Node, *inputs: Tensor) -> Tensor:
        if node.op in CONVOLUTIONS:
            lost = replace(node, kernel=node.kernel - rounded[node.name].kernel, bias=0.0)
            shifts[node.name].extend(np.asarray(ops.mean(apply(lost, *inputs), axis=(1, 2))))
        return compute(node, *inputs)

    for batch in in_batches(model.graph, images[:_CORRECTION_IMAGES]):
        run_graph(model.graph, ops.convert_to_tensor(batch, "float32"), note_error)
    for name, shift in shifts.items():
        rounded[name] = replace(rounded[name], bias=rounded[name].bias + np.mean(shift, axis=0))
    return replace(model, graph=list(rounded.values()))


class Quantizer:
    """Measures a model once on framed uint8 images; `errors` then ranks its tensors."""

    def __init__(self, checkpoint: Checkpoint, images: np.ndarray) -> None:
        self._checkpoint, self._images = checkpoint, images
        self._graph = fold(checkpoint)
        self._activations = measure(self._graph, images)
        self.errors: dict[str, float] = {}

    def quantize(self, share: float = USUAL_SHARE) -> Quantized:
        """`share` is how much of the avoidable swish error to remove, at some cost in speed."""
        graph = fold(self._checkpoint, choose_gains(self._graph, self._activations, share))
        params, self.errors = choose_params(graph, self._activations)
        return correct_biases(Quantized.of(graph, params), self._images)
