"""Chooses each tensor's int8 range by the error that it would cause at the output."""

from collections.abc import Mapping

import numpy as np

from keras_effnet.exporting.graph import INPUT, LOGITS, Graph
from keras_effnet.exporting.grids import PIXEL_GRID, SIGMOID_GRID, Grid
from keras_effnet.exporting.measuring import Reach

# Beyond this, an int8 sigmoid is already 0 or 1.
SATURATION = 6.5
_CUTS = np.geomspace(1, 0.05, 28, dtype="float32")


def _clipping(reach: Reach, peaks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Error of cutting off at each of `ends`. A peak stands for half a row of pixels."""
    over = peaks > ends.min()
    weights = np.broadcast_to(reach.sensitivity, peaks.shape)[over]
    excess = np.maximum(peaks[over] - ends[:, None], 0)
    return excess**2 @ weights * max(0.5 / reach.side, 1 / reach.side**2) / len(peaks)


def best_range(reach: Reach, keep_low: bool = False) -> tuple[float, float, float]:
    """The low and high end that best trade rounding against clipping, and their error."""
    highs = max(reach.highs.max(), 0) * _CUTS
    depths = max(-reach.lows.min(), 0) * _CUTS[: 1 if keep_low else None]
    errors = reach.sensitivity.sum() * ((depths[:, None] + highs) / 255) ** 2 / 12
    errors += _clipping(reach, -reach.lows, depths)[:, None] + _clipping(reach, reach.highs, highs)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return -float(depths[row]), float(highs[column]), float(errors[row, column])


def swish_input_range(reach: Reach) -> tuple[float, float, float]:
    """What feeds a swish may be cut where the swish is zero, but not above that."""
    return best_range(reach.above(-SATURATION), keep_low=True)


def choose_grids(
    graph: Graph, reaches: Mapping[str, Reach]
) -> tuple[dict[str, Grid], dict[str, float]]:
    """A grid for every tensor, and the error that each is expected to cause."""
    grids, errors = {INPUT: PIXEL_GRID}, {}
    names = {node.name for node in graph}
    gated = {node.inputs[0] for node in graph if node.op == "sigmoid"}
    for node in graph:
        if node.op == "pad":
            grids[node.name] = grids[node.inputs[0]]
        elif node.op == "sigmoid":
            grids[node.name] = SIGMOID_GRID
        elif node.op == "offset":
            grids[node.name] = Grid.spanning(node.constant.min(), 255 + node.constant.max())
        elif node.op == "rescale":
            grids[node.name] = Grid.spanning(-SATURATION, SATURATION)
        else:
            reach = reaches[node.name].times(node.gain)
            if f"{node.name}_swish" in names:
                low, high, errors[node.name] = swish_input_range(reach)
            elif node.name in gated:
                low, high = np.clip([reach.lows.min(), reach.highs.max()], -SATURATION, SATURATION)
            elif node.name == LOGITS:  # two winners cut off together would tie
                low, high = np.quantile(reach.lows, 0.001), 1.1 * reach.highs.max()
            else:
                low, high, errors[node.name] = best_range(reach)
            grids[node.name] = Grid.spanning(float(low), float(high))
    return grids, errors
