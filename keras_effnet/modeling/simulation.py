"""An int8 graph as a Keras layer that trains."""

import json
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_effnet.architecture.description import Description
from keras_effnet.files import to_json
from keras_effnet.internals import is_plain_graph
from keras_effnet.layers.dispatch import Tensor, register
from keras_effnet.layers.pixels import DescribedLayer
from keras_effnet.modeling.operations import compute, run_graph
from keras_effnet.runtime.graph import CONVOLUTIONS, Node, Op
from keras_effnet.runtime.quantized import KERNEL_LEVELS, PIXEL_PARAMS, Quantized, QuantParams

# A bias is learned in units of this many output steps, to move at about its kernel's pace.
_BIAS_UNIT = 32
_STORED_FIELDS = (
    *("name", "op", "inputs", "side", "channels"),
    *("stride", "padding", "margin", "relu6", "constant"),
)


def _round(x: Tensor) -> Tensor:
    """With a straight-through gradient."""
    return x + ops.stop_gradient(ops.round(x) - x)


def _fake_quantize(x: Tensor, params: QuantParams) -> Tensor:
    """The nearest value that int8 holds. The gradient passes where nothing was cut off."""
    return _round(ops.clip(x, *params.ends) * (1 / params.scale)) * params.scale


@register
class Int8Network(DescribedLayer):
    """From pixels to logits, rounding every weight and tensor as the int8 file will.

    Ranges stay fixed. Each kernel is learned as a fraction of its channel's range, so that
    one learning rate suits all the layers although batch norm is folded.

    Args:
        layout: JSON of the nodes, without their weights, and of each tensor's scale and zero point.
        description: JSON, as `keras_effnet.describe` reads it.
    """

    def __init__(self, layout: str, description: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.layout, self.description = layout, description
        self.kernels, self.biases, self.scales = [], [], []
        for name, shape in json.loads(layout)["kernels"].items():
            zeros = {"shape": shape[-1:], "initializer": "zeros"}
            self.kernels.append(self.add_weight(shape, "zeros", name=f"{name}_kernel"))
            self.biases.append(self.add_weight(name=f"{name}_bias", **zeros))
            self.scales.append(self.add_weight(name=f"{name}_step", trainable=False, **zeros))
        self.built = True

    @classmethod
    def of(cls, model: Quantized, description: Description) -> "Int8Network":
        convolutions = [node for node in model.graph if node.op in CONVOLUTIONS]
        layout = {
            "nodes": [
                {name: getattr(node, name) for name in _STORED_FIELDS} for node in model.graph
            ],
            "grids": dict(model.params),
            "kernels": {node.name: node.kernel.shape for node in convolutions},
        }
        layer = cls(to_json(layout), description.to_json(), name="int8")
        for index, node in enumerate(convolutions):
            scales = model.kernel_scales[node.name]
            layer.scales[index].assign(scales)
            layer.kernels[index].assign(node.kernel / scales / KERNEL_LEVELS)
            layer.biases[index].assign(node.bias / model.params[node.name].scale / _BIAS_UNIT)
        return layer

    def _rounded(self) -> Quantized:
        """The graph with this layer's present weights, as differentiable tensors."""
        layout = json.loads(self.layout)
        params = {name: QuantParams(*pair) for name, pair in layout["grids"].items()}
        weights = zip(self.kernels, self.biases, self.scales, strict=True)
        graph, kernel_scales = [], {}
        for node in (Node(**stored | {"op": Op(stored["op"])}) for stored in layout["nodes"]):
            if node.op in CONVOLUTIONS:
                kernel, bias, scales = next(weights)
                kernel_scales[node.name] = scales
                # No gradient revives a pruned weight.
                kernel = ops.where(ops.equal(kernel, 0), 0.0, kernel)
                kernel = _round(ops.clip(kernel, -1, 1) * KERNEL_LEVELS) * scales
                step = scales * params[node.inputs[0]].scale
                bias = _round(bias * (_BIAS_UNIT * params[node.name].scale) / step) * step
                node = replace(node, kernel=kernel, bias=bias)
            elif node.constant is not None:
                node = replace(node, constant=np.array(node.constant, "float32"))
            graph.append(node)
        return Quantized(graph, params, kernel_scales)

    def call(self, inputs: Tensor) -> Tensor:
        model = self._rounded()
        pixels = _fake_quantize(inputs, PIXEL_PARAMS)
        return run_graph(
            model.graph, pixels, lambda n, *x: _fake_quantize(compute(n, *x), model.params[n.name])
        )

    def quantized(self) -> Quantized:
        """What the file is written from."""
        model, array = self._rounded(), ops.convert_to_numpy
        graph = [
            replace(n, kernel=array(n.kernel), bias=array(n.bias)) if n.op in CONVOLUTIONS else n
            for n in model.graph
        ]
        return Quantized(graph, model.params, {k: array(v) for k, v in model.kernel_scales.items()})

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], self.biases[-1].shape[0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layout": self.layout, "description": self.description}


def simulation_of(model: Quantized, description: Description, softmax: bool = True) -> keras.Model:
    """A Keras model that answers as the int8 file of `model` would."""
    size = description.architecture.framing.size
    image = keras.Input((size, size, 3), dtype="float32", name="image")
    logits = Int8Network.of(model, description)(image)
    last = keras.layers.Activation(
        "softmax" if softmax else "linear", name="predictions", dtype="float32"
    )
    return keras.Model(image, last(logits), name=f"{description.architecture.name}-int8")


def simulated_layer(model: keras.Model) -> Int8Network | None:
    """The int8 layer of a quantization-aware model, if the model is still that layer alone."""
    inner = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
    is_alone = (
        [type(layer) for layer in inner] == [Int8Network, keras.layers.Activation]
        and inner[1].activation in (keras.activations.softmax, keras.activations.linear)
        and is_plain_graph(model)
        and len(getattr(model, "operations", model.layers)) == len(model.layers)
    )
    return inner[0] if is_alone else None
