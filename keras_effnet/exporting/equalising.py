"""Evens out the channels of a tensor, which all share one int8 range. Exact in float."""

from collections.abc import Mapping

import numpy as np

from keras_effnet.exporting.graph import CONVOLUTIONS, LOGITS, Graph, Node
from keras_effnet.exporting.measuring import Reach
from keras_effnet.exporting.ranges import best_range, swish_input_range

_MOST_GAIN = 32
_SWISH_CEILINGS = (3, 6, 12, 24)


def _linear_gains(graph: Graph, reaches: Mapping[str, Reach]) -> dict[str, np.ndarray]:
    """Gains for projections, which cost nothing. Those joined by shortcuts share theirs.

    The square root splits the unevenness with the next kernel, which is rounded too.
    """
    streams: dict[str, list[Node]] = {}
    for node in graph:
        if node.name.endswith("_project") and not node.relu6:
            streams[node.name] = [node]
        elif node.op == "add":
            branch, skipped = node.inputs
            streams[node.name] = [*streams.pop(skipped, []), *streams.pop(branch), node]
            if not any(member.name == skipped for member in streams[node.name]):
                streams[node.name] = []  # it began at an activation, whose gain is not ours
    gains: dict[str, np.ndarray] = {}
    for stream in filter(None, streams.values()):
        peaks = np.max([reaches[node.name].peaks for node in stream], axis=0) + 1e-6
        gain = np.sqrt(np.minimum(peaks.max() / peaks, _MOST_GAIN))
        gains |= {node.name: gain for node in stream if node.op in CONVOLUTIONS}
    return gains


def _relu6_gain(reach: Reach) -> np.ndarray:
    """Raise quiet channels, keeping them well below the cut at 6, which does not scale."""
    return np.clip(3 / (reach.highs.max(axis=0) + 1e-6), 1, 4)


def _swish_gain(name: str, reaches: Mapping[str, Reach]) -> tuple[np.ndarray, float]:
    """The best gain that lowers a swish's loud channels to a ceiling, and the error it saves."""
    before = reaches[name]
    after = [reaches[f"{name}_swish"]]
    if (gated := name.replace("_depthwise", "_se")) != name and gated in reaches:
        after += [reaches[gated], reaches[f"{gated}_mean"]]

    def error(gain: np.ndarray) -> float:
        return swish_input_range(before.times(gain))[2] + sum(
            best_range(r.times(gain))[2] for r in after
        )

    def gain_for(ceiling: float) -> np.ndarray:
        undo = np.clip(after[0].peaks / ceiling, 1, _MOST_GAIN)
        steps = 255 // undo.max()  # so that `constant_grid` holds the undoing factors exactly
        return steps / np.ceil(undo * steps)

    gains = [gain_for(ceiling) for ceiling in (np.inf, *_SWISH_CEILINGS)]
    errors = [error(gain) for gain in gains]
    return gains[int(np.argmin(errors))], errors[0] - min(errors)


def choose_gains(graph: Graph, reaches: Mapping[str, Reach], share: float) -> dict[str, np.ndarray]:
    """Gains for `fold`.

    An equalised swish costs one more multiplication, so only the swishes that repay it best
    are, until `share` of the error that could be saved is.
    """
    gains = _linear_gains(graph, reaches)
    skipped = {node.inputs[1] for node in graph if node.op == "add"}
    offers = []
    for node in graph:
        if node.name in (LOGITS, *skipped) or f"{node.name}_swish" in skipped:
            continue
        if node.relu6:
            gains[node.name] = _relu6_gain(reaches[node.name])
        elif f"{node.name}_swish" in reaches:
            offers.append((node, *_swish_gain(node.name, reaches)))
    offers.sort(key=lambda offer: -offer[2] / (offer[0].side ** 2 * offer[0].channels))
    wanted = share * sum(saved for _, _, saved in offers)
    for node, gain, saved in offers:
        if wanted > 0 and saved > 0:
            gains[node.name], wanted = gain, wanted - saved
    return gains
