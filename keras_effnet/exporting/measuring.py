"""Measures each tensor's reach on calibration images, and how much its errors matter."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_effnet.exporting.graph import Graph, Node, compute, run
from keras_effnet.progress import progress

_BATCH_VALUES = 2**23


@dataclass(frozen=True)
class Reach:
    """`lows` and `highs` are by image and channel.

    `sensitivity` is by channel: noise of variance 1 there adds this much variance to the
    margin between the two best classes, which is what decides whether an answer changes.
    """

    lows: np.ndarray
    highs: np.ndarray
    sensitivity: np.ndarray
    side: int

    def times(self, gain: np.ndarray | float) -> "Reach":
        return Reach(self.lows * gain, self.highs * gain, self.sensitivity / gain**2, self.side)

    def above(self, floor: float) -> "Reach":
        return Reach(np.maximum(self.lows, floor), self.highs, self.sensitivity, self.side)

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
        best = tf.math.top_k(run(graph, pixels, keep), 2).values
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


def measure(graph: Graph, images: np.ndarray) -> dict[str, Reach]:
    """Every tensor's reach on framed uint8 `images`."""
    found = defaultdict(list)
    for batch in progress(in_batches(graph, images), "Calibrating", unit="step"):
        for name, figures in _measure_batch(graph, batch).items():
            found[name].append(np.stack(figures))
    reaches = {}
    for node in graph:
        lows, highs, squares = np.concatenate(found[node.name], axis=1)
        reaches[node.name] = Reach(lows, highs, squares.mean(axis=0), node.side)
    return reaches
