"""Measures latency in LiteRT, and estimates it for narrower forms of a model."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_effnet.architecture.cost import Cost, cost
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.graph import INPUT, Node
from keras_effnet.exporting.litert import to_litert
from keras_effnet.exporting.runners import DEFAULT_THREADS, litert_runner
from keras_effnet.exporting.verification import latencies
from keras_effnet.pretrained.checkpoint import Checkpoint

_REPEATS = 30


def side_by_side(*checkpoints: Checkpoint, rounds: int = 5) -> list[float]:
    """Milliseconds for one image in float32, the models taking turns."""
    runners = [litert_runner(to_litert(fold(checkpoint))) for checkpoint in checkpoints]
    sizes = (checkpoint.architecture.framing.size for checkpoint in checkpoints)
    return latencies(runners, [np.full((1, n, n, 3), 128, "uint8") for n in sizes], rounds)


def _seconds(nodes: list[Node], source: Node) -> float:
    """Of a run of nodes that all come from `source`."""
    graph = [
        replace(node, inputs=[INPUT if name == source.name else name for name in node.inputs])
        for node in nodes
    ]
    content = to_litert(graph, input_shape=(source.side, source.side, source.channels))
    interpreter = Interpreter(model_content=content, num_threads=DEFAULT_THREADS)
    interpreter.allocate_tensors()
    interpreter.tensor(interpreter.get_input_details()[0]["index"])().fill(1)
    times = [time.perf_counter()]
    for _ in range(_REPEATS):
        interpreter.invoke()
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


def _work(counted: Cost) -> dict[str, int]:
    """What each part's time grows with. A gate's is its map, as is its depthwise layer's."""
    layers = counted.layers
    work = {x.name.removesuffix("_conv"): x.multiply_adds for x in layers if x.name[-5:] == "_conv"}
    gates = (layer.name for layer in layers if layer.kind == "squeeze-excite")
    return work | {name: work[name.replace("_se", "_depthwise")] for name in gates}


class LatencyModel:
    """Times each part of a model alone, and takes that time to shrink with the part."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        graph, work = fold(checkpoint), _work(cost(checkpoint.architecture))
        by_name, parts = {node.name: node for node in graph}, defaultdict(list)
        for node in graph:
            owners = [name for name in work if f"{node.name}_".startswith(f"{name}_")]
            parts[owners[0] if owners else ""].append(node)
        times = {x: _seconds(parts[x], by_name[parts[x][0].inputs[0]]) for x in work}
        self._rates = {name: times[name] / sum(times.values()) / work[name] for name in work}

    def __call__(self, counted: Cost) -> float:
        """The share of the model's time that a narrower form with this cost would take."""
        return sum(self._rates[name] * amount for name, amount in _work(counted).items())
