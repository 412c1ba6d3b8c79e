"""Runs a Keras model one layer at a time, through Keras's private `_run_through_graph`."""

from collections.abc import Callable
from typing import Any

import keras

from keras_effnet.layers.dispatch import Tensor

# Given a layer and its output, returns what the next layers get.
Watcher = Callable[[keras.Operation, Tensor], Tensor]


def is_plain_graph(model: object) -> bool:
    """Whether calling `model` does nothing but run its layers as they are connected."""
    call = getattr(getattr(model, "call", None), "__qualname__", "")
    return call in ("Functional.call", "Sequential.call") and hasattr(model, "outputs")


def run_layers(model: keras.Model, x: Tensor, watch: Watcher, output: Any = None) -> Tensor:
    """`model`'s output for `x`, or its inner tensor `output`. Nested models are entered."""

    def call(layer: Any, *arguments: Any, **options: Any) -> Tensor:
        if is_plain_graph(layer) and len(layer.inputs) == len(layer.outputs) == 1:
            return run_layers(layer, (arguments or tuple(options.values()))[0], watch)
        return watch(layer, layer(*arguments, **options))

    graph = keras.Function(model.inputs, model.outputs[0] if output is None else output)
    return graph._run_through_graph(x, call_fn=call)
