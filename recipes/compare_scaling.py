"""The EfficientNet paper's comparison: depth, width or resolution alone, against all three.

    python recipes/compare_scaling.py DATA OUT [--times 2 4] [--epochs N] [--seed N]

A small baseline is scaled in each way to the same multiply-adds, and trained from scratch. Expect
the paper's plot in OUT/scaling.png. docs/experiments.md has ours. If interrupted, run it again.
"""

import argparse
import os
from pathlib import Path
from typing import ClassVar

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import numpy as np

import keras_effnet as ke
from keras_effnet.recipes import efficientnet, plot_accuracy, read_record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out", type=Path)
parser.add_argument("--times", type=float, nargs="+", default=[2, 4], help="the baseline's cost")
parser.add_argument("--epochs", type=int)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

BASELINE = ke.Scaling(depth=0.5, width=0.35, resolution=64 / 224)
WAYS = {
    "depth": {"alpha": 1.6, "beta": 1, "gamma": 1},
    "width": {"alpha": 1, "beta": 1.4, "gamma": 1},
    "resolution": {"alpha": 1, "beta": 1, "gamma": 1.4},
    "compound": {"alpha": 1.2, "beta": 1.1, "gamma": 1.15},
}
PHIS = np.arange(0, 4.8, 0.05)  # up to ten times the depth, which is a scaling's limit


def body_cost(architecture):
    return sum(x.multiply_adds for x in ke.cost(architecture).layers if x.name != "logits")


class EqualCosts(ke.Space):
    name = "scaling"
    defaults: ClassVar = {"way": tuple(WAYS), "times": (1.0, *arguments.times)}

    def architecture(self, values):
        """Rounding bends the formula, so take whichever phi comes nearest to the cost."""
        wanted = values["times"] * body_cost(efficientnet(scaling=BASELINE))
        steps = (ke.compound_scaling(phi, **WAYS[values["way"]]) for phi in PHIS)
        scaled = (efficientnet(scaling=BASELINE * step) for step in steps)
        return min(scaled, key=lambda architecture: abs(body_cost(architecture) - wanted))


result = ke.search(
    arguments.data,
    arguments.out,
    space=EqualCosts(),
    weights=None,  # inherited weights would favour the shapes nearest to B0
    epochs=arguments.epochs,
    seed=arguments.seed,
    stop_early=False,
)

lines = {way: [] for way in WAYS}
for trial in sorted(result["trials"], key=lambda trial: trial["values"]["times"]):
    if trial["run"]:
        run = read_record(trial["run"])
        split, scores = run["metrics"].popitem()  # the test images, if there are any
        way = "baseline" if trial["values"]["times"] == 1 else trial["values"]["way"]
        for line in [lines[way]] if way in lines else lines.values():
            line.append((trial["multiply_adds"], scores["accuracy"]))
        print(
            f"{way:12}{run['model']:28}{run['size']:4} pixels{trial['multiply_adds'] / 1e6:8.1f}M"
            f"{trial['latency_ms']:7.2f} ms{scores['accuracy']:8.1%}"
        )
plot_accuracy(arguments.out / "scaling.png", lines, f"{split} accuracy")
