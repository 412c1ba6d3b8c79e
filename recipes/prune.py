"""From a run to a pruned int8 file.

    python recipes/prune.py RUN DATA OUT

Expect a model twice as fast in float, and OUT/model.tflite several times smaller than the float
original. OUT/report.html compares them.
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras_effnet as ke

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("data")
parser.add_argument("out", type=Path)
parser.add_argument("--speedup", type=float, default=2)
parser.add_argument("--epochs", type=int)
arguments = parser.parse_args()

out = arguments.out
record = ke.prune(
    arguments.run, arguments.data, out, speedup=arguments.speedup, epochs=arguments.epochs
)
file = ke.export(out, out / "model.tflite", precision="int8")

before, after = record["pruning"]["before"], record["pruning"]["after"]
for title, model in {"original": before, "pruned": after, "pruned int8": file}.items():
    print(
        f"{title:12}{model['accuracy']:7.1%}{model['latency_ms']:7.2f} ms"
        f"{model['bytes'] / 1e6:7.2f} MB"
    )
