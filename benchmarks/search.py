"""Our search against stock Keras Tuner over keras.applications, under one budget.

    python benchmarks/search.py DATA OUT [MULTIPLY_ADDS] [TRIALS]

Both start from the same B0 checkpoint, choose on the same validation images, and take the same
number of trials. Each line is a finished trial: when it ended, and the test accuracy of the model
that the search would have picked by then. DATA needs train and test folders.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
sys.path.append(str(Path(__file__).with_name("speed")))

import keras
import keras_tuner
import tensorflow as tf
from stock import pretrained_b0

import keras_effnet as ke
from keras_effnet.architecture.families import efficientnet, paper_framing
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.runs import RECORD_FILE, read_record
from keras_effnet.training.settings import default_settings

data, out = Path(sys.argv[1]), Path(sys.argv[2])
budget, trials = (*sys.argv[3:], *("96e6", "8")[len(sys.argv) - 3 :])
splits = load_splits(list_data(data), paper_framing(32))
classes = len(splits.class_names)
b0 = replace(efficientnet(), classes=classes)
sizes = [n for n in range(32, 225, 16) if ke.cost(b0.at_size(n)).multiply_adds <= float(budget)]
epochs = default_settings(starting_point(b0, "imagenet"), splits).epochs


def batches(images, size):
    def read(path, label):
        pixels = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
        return keras.ops.image.resize(pixels, (size, size), crop_to_aspect_ratio=True), label

    paths = [str(picture.example.source) for picture in images.pictures]
    rows = tf.data.Dataset.from_tensor_slices((paths, images.labels)).map(read, 2).cache()
    return (rows.shuffle(len(paths), 0) if images is splits.train else rows).batch(32).prefetch(2)


class Stock(keras_tuner.HyperModel):
    """Only B0's own width has weights, so the budget is met through the resolution."""

    def build(self, hp):
        size, base = hp.Choice("size", sizes[-2:]), pretrained_b0()
        first = hp.Choice("first_trained", ["stem", "block4a", "block6a"])
        is_frozen, trains_norms = True, hp.Boolean("trains_norms")
        for layer in base.layers:
            is_frozen &= not layer.name.startswith(first)
            layer.trainable = not is_frozen
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable, layer.momentum = trains_norms and not is_frozen, 0.9
        image = keras.Input((size, size, 3))
        x = base(keras.layers.RandomZoom((-0.4, 0))(image))
        x = keras.layers.Dropout(0.2)(keras.layers.GlobalAveragePooling2D()(x))
        model = keras.Model(image, keras.layers.Dense(classes, "softmax")(x))
        steps = epochs * len(splits.train) // 32
        rate = keras.optimizers.schedules.CosineDecay(hp.Choice("rate", [3e-4, 1e-3]), steps)
        loss = "sparse_categorical_crossentropy"
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
        return model

    def fit(self, hp, model, **options):
        train, validation = (batches(x, hp["size"]) for x in (splits.train, splits.validation))
        history = model.fit(train, validation_data=validation, shuffle=False, **options)
        ended = time.time()
        tested = model.evaluate(batches(splits.test, hp["size"]), verbose=0)[1]
        untimed.append(time.time() - ended)
        seconds = time.time() - started - sum(untimed)
        rows.append((seconds, history.history["val_accuracy"][-1], tested, hp.values))
        return history


def show(title, rows):
    print(title)
    rows = sorted(rows, key=lambda row: row[0])
    for count, (seconds, validation, test, values) in enumerate(rows, start=1):
        picked = max(rows[:count], key=lambda row: row[1])[2]
        print(f"{seconds:6.0f} s  picked {picked:.1%}  own {validation:.1%}, {test:.1%}  {values}")


rows, started = [], time.time()
options = ["--out", out / "ours", "--max-multiply-adds", budget, "--trials", trials, "--json"]
command = [sys.executable, "-m", "keras_effnet_cli", "search", data, *options]
for trial in json.loads(subprocess.check_output(command))["trials"]:
    if trial["run"]:
        ended = Path(trial["run"], RECORD_FILE).stat().st_mtime
        test = read_record(trial["run"])["metrics"]["test"]["accuracy"]
        rows.append((ended - started, trial["accuracy"], test, trial["values"]))
show(f"keras-effnet search, {time.time() - started:.0f} s in all", rows)

rows, untimed, started = [], [], time.time()
tuner = keras_tuner.RandomSearch(Stock(), "val_accuracy", int(trials), seed=1, directory=out)
tuner.search(epochs=epochs, verbose=0)
show("Stock Keras Tuner", rows)
