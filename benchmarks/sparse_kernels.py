"""Whether LiteRT's sparse kernels speed up a run from `prune --sparsity`.

python benchmarks/sparse_kernels.py RUN
"""

import sys
from itertools import repeat

import keras
import numpy as np
import tensorflow as tf

from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.graph import run
from keras_effnet.exporting.litert import to_litert
from keras_effnet.exporting.runners import litert_runner
from keras_effnet.exporting.verification import latencies
from keras_effnet.pretrained.loader import read_checkpoint

checkpoint = read_checkpoint(sys.argv[1])
graph, size = fold(checkpoint), checkpoint.architecture.framing.size
image = np.zeros((1, size, size, 3), "float32")
network = tf.function(lambda x: keras.ops.softmax(run(graph, x)), autograph=False)
converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function(image)])
converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
files = {"dense, as exported": to_litert(graph), "sparse encoding": converter.convert()}
times = latencies([litert_runner(content) for content in files.values()], repeat(image), rounds=10)
for (title, content), milliseconds in zip(files.items(), times, strict=True):
    print(f"{title:20}{milliseconds:6.2f} ms{len(content) / 1e6:7.1f} MB")
