"""Writes a graph as ONNX, for any batch size."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_effnet.runtime.graph import CONVOLUTIONS, INPUT, LOGITS, Graph, Node, Op

OPSET, _IR_VERSION = 13, 7
_OPERATORS = {
    Op.OFFSET: "Add",
    Op.ADD: "Add",
    Op.RESCALE: "Mul",
    Op.MULTIPLY: "Mul",
    Op.SIGMOID: "Sigmoid",
    Op.MEAN: "GlobalAveragePool",
}


def _pads(node: Node, input_side: int, margin: int) -> list[int]:
    total = max((node.side - 1) * node.stride + len(node.kernel) - input_side, 0)
    before, after = (margin, margin) if margin else (total // 2, total - total // 2)
    return [before, before, after, after]


def write_onnx(path: Path, graph: Graph, name: str, properties: Mapping[str, str]) -> None:
    """The input is channels-last like every other format's; inside, ONNX has channels first."""
    operators: list[Any] = []
    constants: list[Any] = []

    def add(kind: str, inputs: list[Any], output: str, **attributes: Any) -> None:
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                inputs[index] = f"{output}/{index}"
                array = np.asarray(value, "float32")
                constants.append(numpy_helper.from_array(array, inputs[index]))
        operators.append(helper.make_node(kind, inputs, [output], output, **attributes))

    nodes = {node.name: node for node in graph}
    add("Transpose", [INPUT], "planes", perm=[0, 3, 1, 2])
    for node in graph:
        inputs: list[Any] = ["planes" if x == INPUT else x for x in node.inputs]
        if node.op in CONVOLUTIONS:
            source, output = nodes[inputs[0]], node.name + "/linear" * node.relu6
            add(
                "Conv",
                [
                    *(source.inputs if source.margin else inputs),
                    node.kernel.transpose(3, 2, 0, 1),
                    node.bias,
                ],
                output,
                kernel_shape=node.kernel.shape[:2],
                strides=[node.stride] * 2,
                pads=_pads(node, source.side, source.margin),
                group=node.channels if node.op is Op.DEPTHWISE else 1,
            )
            if node.relu6:
                add("Clip", [output, 0.0, 6.0], node.name)
        elif node.op is not Op.PAD:  # the convolution after it does the padding
            operands = [] if node.constant is None else [node.constant[:, None, None]]
            add(_OPERATORS[node.op], inputs + operands, node.name)
    add("Flatten", [LOGITS], "scores")
    add("Softmax", ["scores"], "probabilities")

    side, real = graph[0].side, onnx.TensorProto.FLOAT
    image = helper.make_tensor_value_info(INPUT, real, ["batch", side, side, 3])
    output = helper.make_tensor_value_info("probabilities", real, ["batch", graph[-1].channels])
    model = helper.make_model(
        helper.make_graph(operators, name, [image], [output], constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="keras_effnet",
    )
    helper.set_model_props(model, dict(properties))
    path.write_bytes(model.SerializeToString())
