"""Measures latency on this machine."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.graph import INPUT, Node
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.runners import DEFAULT_THREADS, litert_runner


def milliseconds(
    calls: Sequence[Callable[[], object]], rounds: int = 5, turn_seconds: float = 0.15
) -> list[float]:
    """Each call's median time. They take turns, to share any slow spell."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            call()
            deadline = time.perf_counter() + turn_seconds
            while (start := time.perf_counter()) < deadline or not own:
                call()
                own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def side_by_side(*checkpoints: Checkpoint, rounds: int = 5) -> list[float]:
    """Milliseconds for one image in float32 LiteRT."""

    def call(checkpoint: Checkpoint) -> Callable[[], object]:
        image = np.full((1, *[checkpoint.architecture.framing.size] * 2, 3), 128, "uint8")
        return partial(litert_runner(to_litert(fold(checkpoint))), image)

    return milliseconds([call(checkpoint) for checkpoint in checkpoints], rounds)


def piece_milliseconds(nodes: Sequence[Node], source: Node) -> float:
    """Of a run of nodes that all come from `source`, without copying their input or output."""
    graph = [
        replace(node, inputs=[INPUT if name == source.name else name for name in node.inputs])
        for node in nodes
    ]
    content = to_litert(graph, input_shape=(source.side, source.side, source.channels))
    interpreter = Interpreter(model_content=content, num_threads=DEFAULT_THREADS)
    interpreter.allocate_tensors()
    interpreter.tensor(interpreter.get_input_details()[0]["index"])().fill(1)
    return milliseconds([interpreter.invoke], rounds=1, turn_seconds=0.015)[0]
