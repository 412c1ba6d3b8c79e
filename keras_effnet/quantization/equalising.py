"""Evens out the channels of a tensor, which all share one int8 range. Exact in float."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from keras_effnet.architecture.description import Role
from keras_effnet.quantization.ranges import Activations, best_range, swish_input_range
from keras_effnet.runtime.graph import CONVOLUTIONS, Graph, Node, Op

_MOST_GAIN = 32
_SWISH_CEILINGS = (3, 6, 12, 24)


def _linear_gains(graph: Graph, activations: Mapping[str, Activations]) -> dict[str, np.ndarray]:
    """Gains for projections, which cost nothing. Those joined by shortcuts share theirs.

    The square root splits the unevenness with the next kernel, which is rounded too.
    """
    streams: dict[str, list[Node]] = {}
    for node in graph:
        role = node.part and node.part.role
        if node.op is Op.CONVOLUTION and role is Role.PROJECT and not node.relu6:
            streams[node.name] = [node]
        elif node.op is Op.ADD:
            branch, skipped = node.inputs
            streams[node.name] = [*streams.pop(skipped, []), *streams.pop(branch), node]
            if not any(member.name == skipped for member in streams[node.name]):
                streams[node.name] = []  # it began at an activation, whose gain is not ours
    gains: dict[str, np.ndarray] = {}
    for stream in filter(None, streams.values()):
        peaks = np.max([activations[node.name].peaks for node in stream], axis=0) + 1e-6
        gain = np.sqrt(np.minimum(peaks.max() / peaks, _MOST_GAIN))
        gains |= {node.name: gain for node in stream if node.op in CONVOLUTIONS}
    return gains


def _relu6_gain(seen: Activations) -> np.ndarray:
    """Raise quiet channels, keeping them well below the cut at 6, which does not scale."""
    return np.clip(3 / (seen.highs.max(axis=0) + 1e-6), 1, 4)


def _swish_gain(before: Activations, after: Sequence[Activations]) -> tuple[np.ndarray, float]:
    """The best gain that lowers a swish's loud channels to a ceiling, and the error it saves.

    `after` are the swish and the other tensors that take its gain.
    """

    def error(gain: np.ndarray) -> float:
        later = sum(best_range(seen.times(gain))[2] for seen in after)
        return swish_input_range(before.times(gain))[2] + later

    def gain_for(ceiling: float) -> np.ndarray:
        undo = np.clip(after[0].peaks / ceiling, 1, _MOST_GAIN)
        steps = 255 // undo.max()  # so that `constant_params` holds the undoing factors exactly
        return steps / np.ceil(undo * steps)

    gains = [gain_for(ceiling) for ceiling in (np.inf, *_SWISH_CEILINGS)]
    errors = [error(gain) for gain in gains]
    return gains[int(np.argmin(errors))], errors[0] - min(errors)


def choose_gains(
    graph: Graph, activations: Mapping[str, Activations], share: float
) -> dict[str, np.ndarray]:
    """Gains for `fold`.

    An equalised swish costs one more multiplication, so only the swishes that repay it best
    are, until `share` of the error that could be saved is.
    """
    gains = _linear_gains(graph, activations)
    skipped = {node.inputs[1] for node in graph if node.op is Op.ADD}
    offers, readers = [], defaultdict(list)
    for node in graph:
        readers[node.inputs[0]].append(node)
    for node in graph:
        if node.relu6 and node.name not in skipped:
            gains[node.name] = _relu6_gain(activations[node.name])
        elif node.swish and (swish := readers[node.name][-1]).name not in skipped:
            gate = [x for x in readers[swish.name] if x.op in (Op.MULTIPLY, Op.MEAN)]
            after = [swish, *reversed(gate if gate[1:] else [])]  # a mean alone is the last pooling
            seen = activations[node.name], [activations[x.name] for x in after]
            offers.append((node, *_swish_gain(*seen)))
    offers.sort(key=lambda offer: -offer[2] / (offer[0].side ** 2 * offer[0].channels))
    wanted = share * sum(saved for _, _, saved in offers)
    for node, gain, saved in offers:
        if wanted > 0 and saved > 0:
            gains[node.name], wanted = gain, wanted - saved
    return gains
