"""Looks into a Keras model: its description, the cost of its real layers, and their outputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from keras_effnet import internals, layers
from keras_effnet.architecture.cost import Cost, Kind, Layer, cost, count, parts_by_layer
from keras_effnet.architecture.description import Architecture, Description, Part
from keras_effnet.errors import UserError
from keras_effnet.internals import is_plain_graph
from keras_effnet.layers.dispatch import Tensor
from keras_effnet.layers.pixels import DescribedLayer

_KINDS = {
    layers.SqueezeExcite: Kind.GATE,
    keras.layers.BatchNormalization: Kind.NORM,
    keras.layers.DepthwiseConv2D: Kind.DEPTHWISE,
    keras.layers.Dense: Kind.DENSE,
    keras.layers.Conv2D: Kind.FULL,
}
# Given a layer and its output, returns what the next layers get.
Hook = Callable[[keras.Operation, Tensor], Tensor]


def own_network(model: keras.Model) -> keras.Model:
    """`model`, or the model nested in it, that carries our description."""
    candidates = [model] if isinstance(model, keras.Model) else []
    for candidate in candidates:
        if any(isinstance(layer, DescribedLayer) for layer in candidate.layers):
            return candidate
        candidates += [layer for layer in candidate.layers if isinstance(layer, keras.Model)]
    name = getattr(model, "name", type(model).__name__)
    raise UserError(f"The model {name!r} was not built by keras_effnet.")


def describe(model: keras.Model) -> Description:
    """The architecture, framing and class names that a model of ours carries."""
    pixels = next(x for x in own_network(model).layers if isinstance(x, DescribedLayer))
    return Description.from_json(pixels.description)


def _counted(layer: keras.Layer, part: Part | None) -> Layer:
    kind = next((kind for known, kind in _KINDS.items() if isinstance(layer, known)), None)
    if kind is None:
        raise UserError(f"cost cannot count the {type(layer).__name__} layer {layer.name!r}.")
    sides = () if kind in (Kind.GATE, Kind.NORM) else layer.output.shape[1:-1]
    if None in sides:
        raise UserError("cost needs the input size: build the model with a full input_shape.")
    if kind is Kind.FULL and layer.kernel_size == (1, 1):
        kind = Kind.POINTWISE
    shapes = [tuple(weight.shape) for weight in layer.weights]
    return Layer(layer.name, part, kind, shapes, math.prod(sides))


def _layers(model: keras.Model, parts: Mapping[str, Part]) -> Iterator[Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _layers(layer, parts)
        elif layer.weights and not isinstance(layer, layers.PixelNormalization):
            yield _counted(layer, parts.get(layer.name))


def model_cost(model: keras.Model | Architecture) -> Cost:
    """Count a model or an architecture. One built for any size is counted at its usual size."""
    if isinstance(model, Architecture):
        return cost(model)
    try:
        architecture = describe(model).architecture
    except UserError:  # someone else's model
        return count(_layers(model, {}))
    if None in model.inputs[0].shape[1:] and model.name == architecture.name:
        return cost(architecture)
    return count(_layers(model, parts_by_layer(architecture)))


def run_layers(model: keras.Model, x: Tensor, hook: Hook, output: Any = None) -> Tensor:
    """`model`'s output for `x`, or its inner tensor `output`. Nested models are entered."""

    def call(layer: Any, *arguments: Any, **options: Any) -> Tensor:
        if is_plain_graph(layer) and len(layer.inputs) == len(layer.outputs) == 1:
            return run_layers(layer, (arguments or tuple(options.values()))[0], hook)
        return hook(layer, layer(*arguments, **options))

    graph = keras.Function(model.inputs, model.outputs[0] if output is None else output)
    return internals.run_function(graph, x, call)
