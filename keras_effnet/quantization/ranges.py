"""Measures each tensor on calibration images, and chooses the int8 range that harms least."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_effnet.modeling.operations import compute, run_graph
from keras_effnet.progress import progress
from keras_effnet.runtime.graph import INPUT, LOGITS, Graph, Node, Op
from keras_effnet.runtime.quantized import PIXEL_PARAMS, SIGMOID_PARAMS, QuantParams

_BATCH_VALUES = 2**23
# Beyond this, an int8 sigmoid is already 0 or 1.
SATURATION = 6.5
_CUTS = np.geomspace(1, 0.05, 28, dtype="float32")


@dataclass(frozen=True)
class Activations:
    """`lows` and `highs` are by image and channel.

    `sensitivity` is by channel: noise of variance 1 there adds this much variance to the
    margin between the two best classes, which is what decides whether an answer changes.
    """

    lows: np.ndarray
    highs: np.ndarray
    sensitivity: np.ndarray
    side: int

    def times(self, gain: np.ndarray | float) -> "Activations":
        return Activations(
            self.lows * gain, self.highs * gain, self.sensitivity / gain**2, self.side
        )

    def above(self, floor: float) -> "Activations":
        return Activations(np.maximum(self.lows, floor), self.highs, self.sensitivity, self.side)

    @property
    def peaks(self) -> np.ndarray:
        """Each channel's magnitude, but for its rarest outliers."""
        return np.quantile(np.maximum(self.highs, -self.lows), 0.99, axis=0)


def in_batches(graph: Graph, images: np.ndarray) -> list[np.ndarray]:
    """Batches small enough to keep all of their tensors."""
    largest = max(node.side**2 * node.channels for node in graph)
    count = min(max(1, _BATCH_VALUES // largest), 16)
    return np.array_split(images, -(-len(images) // count))


def _measure_batch(graph: Graph, images: np.ndarray) -> dict[str, list[tf.Tensor]]:
    tensors, pixels = {}, tf.constant(images, tf.float32)

    def keep(node: Node, *inputs: tf.Tensor) -> tf.Tensor:
        tensors[node.name] = compute(node, *inputs)
        return tensors[node.name]

    with tf.GradientTape() as tape:
        tape.watch(pixels)
        best = tf.math.top_k(run_graph(graph, pixels, keep), 2).values
        margins = best[:, 0] - best[:, 1]
    gradients = tape.gradient(margins, tensors)
    return {
        name: [
            tf.reduce_min(x, (1, 2)),
            tf.reduce_max(x, (1, 2)),
            tf.reduce_sum(tf.square(gradients[name]), (1, 2)),
        ]
        for name, x in tensors.items()
    }


def measure(graph: Graph, images: np.ndarray) -> dict[str, Activations]:
    """Every tensor's range on framed uint8 `images`."""
    found = defaultdict(list)
    for batch in progress(in_batches(graph, images), "Calibrating", unit="step"):
        for name, figures in _measure_batch(graph, batch).items():
            found[name].append(np.stack(figures))
    activations = {}
    for node in graph:
        lows, highs, squares = np.concatenate(found[node.name], axis=1)
        activations[node.name] = Activations(lows, highs, squares.mean(axis=0), node.side)
    return activations


def _clipping(seen: Activations, peaks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Error of cutting off at each of `ends`. A peak stands for half a row of pixels."""
    over = peaks > ends.min()
    weights = np.broadcast_to(seen.sensitivity, peaks.shape)[over]
    excess = np.maximum(peaks[over] - ends[:, None], 0)
    return excess**2 @ weights * max(0.5 / seen.side, 1 / seen.side**2) / len(peaks)


def best_range(seen: Activations, keep_low: bool = False) -> tuple[float, float, float]:
    """The low and high end that best trade rounding against clipping, and their error."""
    highs = max(seen.highs.max(), 0) * _CUTS
    depths = max(-seen.lows.min(), 0) * _CUTS[: 1 if keep_low else None]
    errors = seen.sensitivity.sum() * ((depths[:, None] + highs) / 255) ** 2 / 12
    errors += _clipping(seen, -seen.lows, depths)[:, None] + _clipping(seen, seen.highs, highs)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return -float(depths[row]), float(highs[column]), float(errors[row, column])


def swish_input_range(seen: Activations) -> tuple[float, float, float]:
    """What feeds a swish may be cut where the swish is zero, but not above that."""
    return best_range(seen.above(-SATURATION), keep_low=True)


def choose_params(
    graph: Graph, activations: Mapping[str, Activations]
) -> tuple[dict[str, QuantParams], dict[str, float]]:
    """A scale and zero point for every tensor, and the error that each is expected to cause."""
    params, errors = {INPUT: PIXEL_PARAMS}, {}
    gated = {node.inputs[0] for node in graph if node.op is Op.SIGMOID}
    for node in graph:
        if node.op is Op.PAD:
            params[node.name] = params[node.inputs[0]]
        elif node.op is Op.SIGMOID:
            params[node.name] = SIGMOID_PARAMS
        elif node.op is Op.OFFSET:
            params[node.name] = QuantParams.spanning(node.constant.min(), 255 + node.constant.max())
        elif node.op is Op.RESCALE:
            params[node.name] = QuantParams.spanning(-SATURATION, SATURATION)
        else:
            seen = activations[node.name].times(node.gain)
            if node.swish:
                low, high, errors[node.name] = swish_input_range(seen)
            elif node.name in gated:
                low, high = np.clip([seen.lows.min(), seen.highs.max()], -SATURATION, SATURATION)
            elif node.name == LOGITS:  # two winners cut off together would tie
                low, high = np.quantile(seen.lows, 0.001), 1.1 * seen.highs.max()
            else:
                low, high, errors[node.name] = best_range(seen)
            params[node.name] = QuantParams.spanning(float(low), float(high))
    return params, errors
