"""Top-1, agreement, size and latency of int8 by each tool, all run in LiteRT.

    python benchmarks/int8.py MODEL DATA

Every tool gets the same calibration images and is scored on the same others. The peers convert
the model as stock Keras layers; ai-edge-quantizer must be installed.
"""

import os
import sys
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

from functools import partial

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe

from keras_effnet.evaluation.classifier import answers
from keras_effnet.evaluation.opening import open_model
from keras_effnet.evaluation.samples import require_samples, samples_for
from keras_effnet.exporting.comparison import Comparison
from keras_effnet.modeling.stock import stock_model
from keras_effnet.quantization.post_training import Quantizer
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.runners import DEFAULT_THREADS, Runner
from keras_effnet.runtime.timing import milliseconds

checkpoint = open_model(sys.argv[1]).checkpoint()
samples = require_samples(samples_for(sys.argv[1], checkpoint.description, sys.argv[2]))
calibration = samples.calibration()
singles = calibration.astype("float32")[:, None]


def tensorflow_converter(int8: bool) -> bytes:
    image = keras.Input(batch_shape=singles.shape[1:], name="image")
    model = keras.Model(image, stock_model(checkpoint)(image))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([single] for single in singles)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    return converter.convert()


def ai_edge_quantizer() -> bytes:
    tool = quantizer.Quantizer(bytearray(tensorflow_converter(False)), recipe.static_wi8_ai8())
    ranges = tool.calibrate({"serving_default": [{"image": x} for x in singles]}, num_threads=2)
    return bytes(tool.quantize(ranges, enable_progress_report=False).quantized_model)


def runner_of(content: bytes) -> Runner:
    """Unlike ours, a peer's file may want its input scaled."""
    interpreter = Interpreter(model_content=content, num_threads=DEFAULT_THREADS)
    interpreter.allocate_tensors()
    (image,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    step, zero = image["quantization"]
    table = np.round(np.arange(256) / (step or 1) + zero)
    table = (table.clip(-128, 127) if image["dtype"] == np.int8 else table).astype(image["dtype"])

    def run_one(crop: np.ndarray) -> np.ndarray:
        interpreter.set_tensor(image["index"], table.take(crop[None]))
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])[0].astype("float32")

    return lambda batch: np.stack([run_one(crop) for crop in batch])


def ours(share: float | None = None) -> bytes:
    tool = Quantizer(checkpoint, calibration)
    return to_litert(tool.quantize() if share is None else tool.quantize(share))


TOOLS = {
    "float32, keras_effnet": lambda: to_litert(fold(checkpoint)),
    "float32, TensorFlow's converter": lambda: tensorflow_converter(False),
    "int8, TensorFlow's converter": lambda: tensorflow_converter(True),
    "int8, ai-edge-quantizer": ai_edge_quantizer,
    "int8, keras_effnet, no swish equalised": lambda: ours(share=0),
    "int8, keras_effnet": ours,
}

rows, runners, expected = [], [], None
for name, tool in TOOLS.items():
    start = time.perf_counter()
    content = tool()
    seconds = time.perf_counter() - start
    runners.append(runner_of(content))
    found = answers(runners[-1], samples.verification, name)
    expected = found if expected is None else expected
    figures = Comparison(expected, found, samples.verification.labels).figures()
    rows.append(
        f"{name:40} top-1 {figures['accuracy']:6.1%}  same answer {figures['agreement']:6.1%}  "
        f"{len(content) / 1e6:5.2f} MB  made in {seconds:3.0f} s"
    )
print(f"{len(calibration)} calibration images, {len(samples.verification)} scored")
crop = samples.verification.crops([0])
for row, latency in zip(rows, milliseconds([partial(x, crop) for x in runners]), strict=True):
    print(f"{row}  {latency:5.2f} ms")
