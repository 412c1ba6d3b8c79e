"""The one way from a Keras model to a checkpoint: each layer must compute what its folding does.

Real images would miss a change that shows on few of them, and could not name the layer. So both
sides get the same small random maps, faint and strong, in place of each layer's output.
"""

import zlib

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from keras_effnet.architecture.checkpoint import Checkpoint, Weights, first_misfit
from keras_effnet.architecture.cost import parts_by_layer
from keras_effnet.architecture.description import Architecture
from keras_effnet.errors import UserError
from keras_effnet.internals import is_plain_graph
from keras_effnet.layers.dispatch import Tensor
from keras_effnet.modeling.inspection import describe, run_layers
from keras_effnet.modeling.operations import compute
from keras_effnet.runtime.folding import fold, fold_body
from keras_effnet.runtime.graph import INPUT, LOGITS, Graph, Node

_LAYERS_OF_NO_PART = ("pixels", "pool", "dropout", "predictions")
_AMPLITUDES, _SIDE = np.array([1, 30], "float32").reshape(-1, 1, 1, 1), 8
# Of the error's length over the output's.
_TOLERANCE = 1e-4


class Altered(UserError):
    """A model does not compute what its description says."""


def _probe(name: str, side: int, channels: int) -> np.ndarray:
    """Padding depends on whether a side is odd. Each channel has a mean, for pooling to find."""
    draws = np.random.default_rng(zlib.crc32(name.encode()))
    side = 1 if name in ("pool", LOGITS) else min(side + 2, _SIDE + side % 2)
    shapes = [(len(_AMPLITUDES), n, n, channels) for n in (side, 1)]
    return _AMPLITUDES * sum(draws.standard_normal(shape, "float32") for shape in shapes)


def _folded_outputs(graph: Graph, image: np.ndarray) -> dict[str, tuple[Node, np.ndarray]]:
    """By layer name: its node, and its output given the probes of the layers before."""
    outputs, tensors = {}, {INPUT: ops.convert_to_tensor(image)}
    for node in graph:
        y = compute(node, *(tensors[name] for name in node.inputs))
        if node.layer:
            outputs[node.layer] = node, ops.convert_to_numpy(y) / node.gain
            y = ops.convert_to_tensor(_probe(node.layer, node.side, node.channels) * node.gain)
        tensors[node.name] = y
    return outputs


def _is_close(found: Tensor, expected: np.ndarray) -> bool:
    values = ops.convert_to_numpy(ops.cast(found, "float32"))
    if values.squeeze().shape != expected.squeeze().shape:
        return False
    errors = (values.reshape(expected.shape) - expected).reshape(len(expected), -1)
    lengths = np.linalg.norm(expected.reshape(errors.shape), axis=1)
    return bool((np.linalg.norm(errors, axis=1) <= _TOLERANCE * lengths + 1e-12).all())


def _differs(*names: str) -> Altered:
    layers = " or ".join(map(repr, names))
    return Altered(f"The layer {layers} does not compute what the model's description says.")


def _compare(model: keras.Model, graph: Graph, as_classifier: bool) -> None:
    known = {*parts_by_layer(describe(model).architecture), *_LAYERS_OF_NO_PART}
    image = 128 + 2 * _probe(INPUT, graph[0].side, model.inputs[0].shape[-1])
    waiting, since = _folded_outputs(graph, image), list[str]()

    def check(layer: keras.Operation, y: Tensor) -> Tensor:
        if layer.name not in known:
            raise Altered(f"The layer {layer.name!r} is not in the model's description.")
        since.append(layer.name)
        if layer.name not in waiting:
            return y
        node, expected = waiting.pop(layer.name)
        if not _is_close(y, expected):
            raise _differs(*since)
        since.clear()
        probe = _probe(layer.name, node.side, node.channels)
        return ops.cast(probe[:, 0, 0] if len(y.shape) == 2 else probe, y.dtype)

    try:
        end = None if as_classifier else model.get_layer(graph[-1].layer).output
        output = run_layers(model, ops.convert_to_tensor(image), check, end)
    except Altered:
        raise
    except Exception as error:  # a changed layer may raise anything on a map of another size
        raise _differs(*since, *list(waiting)[:1] or [model.layers[-1].name]) from error
    if waiting:
        raise Altered(f"The layer {next(iter(waiting))!r} is missing from the model.")
    if as_classifier:
        logits = _probe(LOGITS, 1, graph[-1].channels)[:, 0, 0]
        if not any(_is_close(output, y) for y in (logits, softmax(logits, axis=1))):
            raise Altered(f"The layer {model.layers[-1].name!r} gives neither softmax nor logits.")


def _in_float32(model: keras.Model) -> keras.Model:
    """The model's own layers, without the rounding that would hide a small change."""
    if all(layer.compute_dtype == "float32" for layer in model.layers):
        return model

    def copy(layer: keras.Operation) -> keras.Operation:
        precision = {"dtype": "float32"} if isinstance(layer, keras.Layer) else {}
        return type(layer).from_config(layer.get_config() | precision)

    try:
        clone = keras.models.clone_model(model, clone_function=copy)
        clone.set_weights([np.asarray(array, "float32") for array in model.get_weights()])
    except (ValueError, TypeError, NotImplementedError) as error:
        raise Altered(f"The layers of {model.name!r} cannot be copied in float32.") from error
    return clone


def _require_classifier(model: keras.Model, architecture: Architecture) -> None:
    size, inputs = architecture.framing.size, getattr(model, "inputs", [])
    if [x.shape[1:] for x in inputs] not in ([(size, size, 3)], [(None, None, 3)]):
        raise Altered(f"The model's input is not one RGB image of {size} by {size} pixels.")
    if len(model.outputs) != 1 or architecture.classes < 2:
        raise Altered(f"The layer {model.layers[-1].name!r} is not the builder's classifier.")


def checkpoint_of(
    model: keras.Model, front: Architecture | None = None, *, as_classifier: bool = False
) -> Checkpoint:
    """`model`'s weights, once it is seen to compute what they describe. Raises Altered if not.

    `front` is its first blocks or its body, to check and describe only that. `as_classifier` also
    requires one square RGB image as the input, and the logits or their softmax as the output.
    """
    description = describe(model)
    architecture = front or description.architecture
    if as_classifier:
        _require_classifier(model, architecture)
    if not is_plain_graph(model):
        raise Altered(f"The model {model.name!r} has a `call` of its own.")
    with keras.device("cpu"):
        model = _in_float32(model)
    arrays = {layer.name: layer.get_weights() for layer in model.layers if layer.weights}
    if name := first_misfit(architecture, arrays):
        raise Altered(f"The layer {name!r} is missing or has another shape.")
    checkpoint = Checkpoint(description, Weights.of_layers(architecture, arrays))
    checkpoint = checkpoint.with_architecture(architecture)
    try:
        graph = fold(checkpoint) if architecture.classes else fold_body(checkpoint)
    except UserError as error:
        raise Altered(str(error)) from error
    # A GPU may round float32 to ten bits, and a layer that is set to train would learn the probes.
    with keras.device("cpu"), keras.StatelessScope():
        _compare(model, graph, as_classifier)
    return checkpoint
