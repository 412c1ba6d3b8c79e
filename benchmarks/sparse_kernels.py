"""Whether LiteRT's sparse kernels speed up a run from `prune --sparsity`.

python benchmarks/sparse_kernels.py RUN
"""

import sys
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_effnet.modeling.operations import run_graph
from keras_effnet.pretrained.loader import read_checkpoint
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.runners import litert_runner
from keras_effnet.runtime.timing import milliseconds

checkpoint = read_checkpoint(sys.argv[1])
graph, size = fold(checkpoint), checkpoint.architecture.framing.size
image = np.zeros((1, size, size, 3), "float32")
network = tf.function(lambda x: keras.ops.softmax(run_graph(graph, x)), autograph=False)
converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function(image)])
converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
files = {"dense, as exported": to_litert(graph), "sparse encoding": converter.convert()}
times = milliseconds([partial(litert_runner(x), image) for x in files.values()], rounds=10)
for (title, content), latency in zip(files.items(), times, strict=True):
    print(f"{title:20}{latency:6.2f} ms{len(content) / 1e6:7.1f} MB")
