"""Makes one of everything that users store, with its answers, as the installed release writes it.

    python tests/stored/make.py tests/stored/format-N.zip

Run it once for each new format version, at the commit that brings it. Version 1 is from 8913a34.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from PIL import Image

import keras_effnet as ke
from keras_effnet.training.callbacks import Checkpoints

TRAIN = {"model": "mobilenet-v1", "alpha": 0.04, "weights": None, "size": 32}
SEARCH = {
    "space": "mobilenet",
    "values": {"alpha": [0.04], "rho": [32 / 224]},
    "weights": None,
    "epochs": 2,
}
UNFINISHED = {**TRAIN, "epochs": 3, "learning_rate": 1e-4}
COLOURS = {"blue": (40, 60, 200), "red": (200, 50, 40), "緑": (40, 180, 60)}


def draw_data():
    draws = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        Path("data", name).mkdir(parents=True)
        for index in range(12):
            pixels = draws.normal(colour, 40, (12, 14, 3)).clip(0, 255).astype("uint8")
            Image.fromarray(pixels).save(f"data/{name}/{index}.png")


def answers(model):
    """Every class's probability, for a few of the pictures."""
    results = ke.predict(model, *sorted(Path("data").glob("*/[01].png")), top_k=3)
    return [{guess["label"]: guess["probability"] for guess in x["top"]} for x in results]


def efficientnet():
    """Its squeeze-excite gates, shortcuts and swish are what the runs lack."""
    options = {"class_names": list(COLOURS), "input_shape": (32, 32, 3), "seed": 0}
    model = ke.EfficientNet(scaling=ke.Scaling(depth=0.3, width=0.05), **options)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    pictures = [Image.open(path).resize((32, 32)) for path in sorted(Path("data").glob("*/*"))]
    model(np.stack(pictures).astype("float32"), training=True)
    return model


def make():
    draw_data()
    ke.train("data", "run", epochs=40, **TRAIN)
    ke.prune("run", None, "pruned", speedup=1.1, epochs=10)
    efficientnet().save("efficientnet.keras")
    ke.quantization_aware("run").save("aware.keras")
    exports = {"float.tflite": None, "half.tflite": "float16", "int8.tflite": "int8"}
    exports |= dict.fromkeys(("model.onnx", "stock.keras", "served"))
    for name, precision in exports.items():
        ke.export("run", name, precision=precision, max_drop=100)
    found = ke.search("data", "search", **SEARCH)
    with (
        mock.patch.object(Checkpoints, "on_epoch_begin", lambda _, epoch, logs: 1 / (2 - epoch)),
        suppress(ZeroDivisionError),
    ):
        ke.train("data", "unfinished", **UNFINISHED)
    ke.train("data", shutil.copytree("unfinished", "finished"), resume=True, **UNFINISHED)
    models = ["run", "pruned", "efficientnet.keras", "aware.keras", "search/trial-00", *exports]
    recorded = {
        "answers": {name: answers(name) for name in models},
        "search": {"options": SEARCH, "trials": found["trials"]},
        "unfinished": {"options": UNFINISHED, "answers": answers("finished")},
    }
    Path("recorded.json").write_text(json.dumps(recorded))
    shutil.rmtree("finished")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make()
        for path in [*Path().rglob("*.json"), *Path().rglob("*.html")]:
            path.write_bytes(path.read_bytes().replace(os.fsencode(Path.cwd()) + b"/", b""))
        shutil.make_archive(str(target.with_suffix("")), "zip")
