"""Milliseconds from a photo's file to its class, in a process that is already running.

python benchmarks/prediction.py RUN FOLDER
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras
import numpy as np

import keras_effnet as ke
from keras_effnet.data.folders import pictures_under

run, photos = sys.argv[1], list(pictures_under(Path(sys.argv[2])))[:320]
stock = keras.applications.EfficientNetB0(weights=None)


def stock_predict(paths: list[Path]) -> np.ndarray:
    images = [
        keras.utils.load_img(p, target_size=(224, 224), interpolation="bicubic") for p in paths
    ]
    return stock.predict(np.stack(images), verbose=0)


def milliseconds(predict: Callable[[list[Path]], object], batches: list[list[Path]]) -> float:
    predict(batches[0])
    start = time.perf_counter()
    for batch in batches:
        predict(batch)
    return 1000 * (time.perf_counter() - start) / sum(map(len, batches))


for title, batches in {"one at a time": [[p] for p in photos[:60]], "a folder": [photos]}.items():
    ours = milliseconds(lambda paths: ke.predict(run, paths), batches)
    theirs = milliseconds(stock_predict, batches)
    print(f"{title:14} ke.predict {ours:.1f} ms, stock B0 {theirs:.1f} ms: {theirs / ours:.1f}x")
