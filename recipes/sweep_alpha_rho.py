"""The MobileNet paper's trade-off between width (alpha) and resolution (rho), on your data.

    python recipes/sweep_alpha_rho.py DATA OUT [--weights none] [--base-size 96] [--epochs N]

Expect sixteen run folders in OUT, the frontier in OUT/report.html, and the paper's plot in
OUT/alpha-rho.png. docs/experiments.md has ours. If interrupted, run it again.
"""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import keras_effnet as ke
from keras_effnet.recipes import plot_accuracy, read_record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out", type=Path)
parser.add_argument("--weights", default="imagenet", help="imagenet, none, or a MobileNetV1 run")
parser.add_argument("--base-size", type=int, default=224, help="the largest input side")
parser.add_argument("--trials", type=int)
parser.add_argument("--epochs", type=int)
arguments = parser.parse_args()

sizes = [round(arguments.base_size * paper / 224) for paper in (128, 160, 192, 224)]
result = ke.search(
    arguments.data,
    arguments.out,
    space="mobilenet",
    values={"alpha": (0.25, 0.5, 0.75, 1.0), "rho": [size / 224 for size in sizes]},
    weights=arguments.weights,
    trials=arguments.trials,
    epochs=arguments.epochs,
    stop_early=False,  # the plot wants the poor models too
)

lines = {}
for trial in sorted(result["trials"], key=lambda trial: tuple(trial["values"].values())):
    if trial["run"]:
        run = read_record(trial["run"])
        split, scores = run["metrics"].popitem()  # the test images, if there are any
        name, spent = f"alpha {trial['values']['alpha']:g}", trial["multiply_adds"]
        lines.setdefault(name, []).append((spent, scores["accuracy"]))
        print(f"{name:12}{run['size']:4} pixels{spent / 1e6:8.1f}M{scores['accuracy']:8.1%}")
plot_accuracy(arguments.out / "alpha-rho.png", lines, f"{split} accuracy")
