"""Writes a graph as a LiteRT flatbuffer of built-in operators.

Writing it directly takes a fraction of a second, and puts into the file exactly the operators
and int8 ranges that were chosen and simulated.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from keras_effnet.runtime.graph import CONVOLUTIONS, INPUT, LOGITS, Graph, Node, Op
from keras_effnet.runtime.quantized import Quantized, QuantParams, constant_params

# For each op: LiteRT's operator, its options table, and its version for int8 (float's is 1).
_OPERATORS = {
    Op.CONVOLUTION: ("CONV_2D", "Conv2DOptions", 3),
    Op.DEPTHWISE: ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", 3),
    Op.PAD: ("PAD", "PadOptions", 2),
    Op.OFFSET: ("ADD", "AddOptions", 2),
    Op.ADD: ("ADD", "AddOptions", 2),
    Op.RESCALE: ("MUL", "MulOptions", 2),
    Op.MULTIPLY: ("MUL", "MulOptions", 2),
    Op.SIGMOID: ("LOGISTIC", None, 2),
    Op.MEAN: ("MEAN", "ReducerOptions", 2),
}


class _Builder(flatbuffers.Builder):
    """Aligns weights for vector loads, and stores equal vectors, such as zero points, once."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._written: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        key = x.dtype.str, x.tobytes()
        if key not in self._written:
            self.Prep(16 if x.dtype == "uint8" else 4, x.nbytes)
            self._written[key] = super().CreateNumpyVector(x)
        return self._written[key]


class _Writer:
    def __init__(self, precision: str, quantized: Quantized | None) -> None:
        self.precision, self.quantized = precision, quantized
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.codes: dict[tuple[str, int], int] = {}
        self.index_of: dict[str, int] = {}

    def tensor(self, name: str, shape: Any, dtype: str, params: Any = None, axis: int = 0) -> int:
        tensor = schema.TensorT(shape=np.array(shape, "int32"), name=name)
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if params is not None:
            scales = np.atleast_1d(params[0]).astype("float32")
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=np.full(len(scales), params[1], "int64"),
                quantizedDimension=axis,
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, name: str, values: np.ndarray, params: Any = None, axis: int = 0) -> int:
        index = self.tensor(name, values.shape, values.dtype.name, params, axis)
        self.tensors[index].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), "uint8")))
        return index

    def operator(
        self, kind: str, version: int, inputs: Any, output: int, table: Any = None, **options: Any
    ) -> int:
        operator = schema.OperatorT(inputs=inputs, outputs=[output])
        operator.opcodeIndex = self.codes.setdefault((kind, version), len(self.codes))
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, f"{table}T")(**options)
        self.operators.append(operator)
        return output

    def _kernel_and_bias(self, node: Node) -> list[int]:
        name, axis = node.name, 3 if node.op is Op.DEPTHWISE else 0
        order = (2, 0, 1, 3) if node.op is Op.DEPTHWISE else (3, 0, 1, 2)
        if model := self.quantized:
            kernel, bias = model.integers(node)
            return [
                self.constant(
                    f"{name}/w", kernel.transpose(order), (model.kernel_scales[name], 0), axis
                ),
                self.constant(f"{name}/b", bias, (model.bias_scales(node), 0)),
            ]
        arrays = {f"{name}/w": node.kernel.transpose(order), f"{name}/b": node.bias}
        stored = [self.constant(key, array.astype(self.precision)) for key, array in arrays.items()]
        if self.precision == "float32":
            return stored
        return [
            self.operator("DEQUANTIZE", 3, [index], self.tensor(f"{key}32", array.shape, "float32"))
            for index, (key, array) in zip(stored, arrays.items(), strict=True)
        ]

    def _operand(self, node: Node) -> int:
        # Spelled out for a row of pixels, since broadcasting three channels is slow.
        values = np.tile(node.constant, (1, 1, node.side if node.op is Op.OFFSET else 1, 1))
        if not self.quantized:
            return self.constant(f"{node.name}/c", values)
        params = constant_params(node)
        return self.constant(f"{node.name}/c", params.integers(values), params)

    def node(self, node: Node) -> None:
        inputs, options = [self.index_of[name] for name in node.inputs], {}
        if node.op in CONVOLUTIONS:
            inputs += self._kernel_and_bias(node)
            activations = schema.ActivationFunctionType
            options = {
                "padding": getattr(schema.Padding, node.padding.upper()),
                "strideW": node.stride,
                "strideH": node.stride,
                "fusedActivationFunction": activations.RELU6 if node.relu6 else activations.NONE,
            } | ({"depthMultiplier": 1} if node.op is Op.DEPTHWISE else {})
        elif node.op is Op.PAD:
            margins = np.array([[m, m] for m in (0, node.margin, node.margin, 0)], "int32")
            inputs.append(self.constant(f"{node.name}/margins", margins))
        elif node.op is Op.MEAN:
            inputs.append(self.constant(f"{node.name}/axes", np.array([1, 2], "int32")))
            options = {"keepDims": True}
        elif node.constant is not None:
            inputs.append(self._operand(node))
        kind, table, version = _OPERATORS[node.op]
        output = self.activation(node.name, (1, node.side, node.side, node.channels))
        self.operator(kind, version if self.quantized else 1, inputs, output, table, **options)

    def activation(self, name: str, shape: tuple[int, ...]) -> int:
        kind = ("int8", self.quantized.params[name]) if self.quantized else ("float32", None)
        self.index_of[name] = self.tensor(name, shape, *kind)
        return self.index_of[name]

    def network(self, graph: Graph, input_shape: tuple[int, ...] | None) -> tuple[int, int]:
        """Write everything, and return the indices of the input and the output."""
        shape = (1, *(input_shape or (graph[0].side, graph[0].side, 3)))
        classes = graph[-1].channels
        image = self.activation(INPUT, shape)
        if self.quantized:
            self.tensors[image].name = "signed"
            signed, image = image, self.tensor(INPUT, shape, "uint8", QuantParams(1.0, 0))
            self.operator("QUANTIZE", 1, [image], signed)
        for node in graph:
            self.node(node)
        x = self.index_of[graph[-1].name]
        if graph[-1].name != LOGITS:  # a body alone gives its last map
            return image, x
        if self.quantized:  # an int8 softmax would round small probabilities to 0
            real = self.tensor("real", (1, 1, 1, classes), "float32")
            x = self.operator("DEQUANTIZE", 2, [x], real)
        row = self.constant("row", np.array([1, classes], "int32"))
        x = self.operator("RESHAPE", 1, [x, row], self.tensor("scores", (1, classes), "float32"))
        output = self.tensor("probabilities", (1, classes), "float32")
        return image, self.operator("SOFTMAX", 1, [x], output, "SoftmaxOptions", beta=1.0)


def to_litert(
    model: Graph | Quantized,
    precision: str = "float32",
    input_shape: tuple[int, ...] | None = None,
    metadata: bytes = b"",
) -> bytes:
    """The flatbuffer: int8 for a quantized model, else with weights in `precision`.

    `input_shape` is for a piece of a graph, which does not start from pixels. `metadata` is
    the standard `TFLITE_METADATA`.
    """
    writer = _Writer(precision, model if isinstance(model, Quantized) else None)
    graph = model.graph if isinstance(model, Quantized) else model
    image, output = writer.network(graph, input_shape)
    codes = [(getattr(schema.BuiltinOperator, kind), version) for kind, version in writer.codes]
    file = schema.ModelT(
        version=3,
        description="keras_effnet",
        operatorCodes=[
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version)
            for code, version in codes
        ],
        subgraphs=[schema.SubGraphT(writer.tensors, [image], [output], writer.operators, "main")],
        buffers=writer.buffers,
        signatureDefs=[
            schema.SignatureDefT(
                inputs=[schema.TensorMapT(INPUT, image)],
                outputs=[schema.TensorMapT("probabilities", output)],
                signatureKey="serving_default",
            )
        ],
    )
    if metadata:
        file.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(writer.buffers))]
        writer.buffers.append(schema.BufferT(data=np.frombuffer(metadata, "uint8")))
    builder = _Builder(sum(len(buffer.data) for buffer in writer.buffers[1:]) + 2**20)
    builder.Finish(file.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def operator_versions(content: bytes) -> dict[str, int]:
    """The operators, with versions, that a runtime must have to run a flatbuffer."""
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    file = schema.Model.GetRootAs(content)
    codes = [file.OperatorCodes(index) for index in range(file.OperatorCodesLength())]
    return dict(sorted((names[code.BuiltinCode()], code.Version()) for code in codes))
