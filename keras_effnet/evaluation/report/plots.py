"""The pages' pictures, as data URLs, and the recipes'. No user's text goes into them."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter
from PIL import Image


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def photo(image: Image.Image, side: int = 224) -> str:
    image.resize((side, side)).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _data_url("jpeg", buffer)


def _drawing(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return _data_url("svg+xml", buffer)


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)


def learning_curves(history: Mapping[str, Sequence[float]]) -> str:
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for key, label in ((measure, "training"), (f"val_{measure}", "validation")):
            if values := history.get(key):
                axes.plot(range(1, len(values) + 1), values, marker=".", label=label)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _tidy(axes)
    return _drawing(figure)


def _against_cost(axes: Axes, cost: str, accuracy: str) -> None:
    """Finish a plot of accuracy against a cost, on a logarithmic axis."""
    axes.set(xscale="log", xlabel=cost, ylabel=accuracy)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    is_count = axes.get_xlim()[0] > 1e4
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if is_count else "{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _tidy(axes)


def frontier(trials: Sequence[Mapping[str, Any]]) -> str:
    """Scored trials against each cost. The steps are the best accuracy to be had at that cost."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    costs = {"multiply_adds": "multiply-adds", "latency_ms": "LiteRT latency, ms"}
    kinds = {
        "on the frontier": ("oC0", [t for t in trials if t["on_frontier"]]),
        "beaten": ("oC7", [t for t in trials if t["run"] and not t["on_frontier"]]),
        "stopped early": ("xC7", [t for t in trials if not t["run"]]),
    }
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), costs.items(), strict=True):
        points = {
            label: np.array(sorted((t[key], t["accuracy"]) for t in group)).T
            for label, (_, group) in kinds.items()
            if group
        }
        spent, reached = points["on the frontier"]
        axes.step(spent, np.maximum.accumulate(reached), where="post", alpha=0.5)
        for label, (x, y) in points.items():
            axes.plot(x, y, kinds[label][0], label=label)
        for trial in trials:
            place = trial[key], trial["accuracy"]
            axes.annotate(trial["number"], place, (4, -10), textcoords="offset points")
        _against_cost(axes, title, "validation accuracy")
        axes.label_outer()
    return _drawing(figure)


def plot_accuracy(
    path: Path, lines: Mapping[str, Sequence[tuple[int, float]]], accuracy: str
) -> None:
    """A picture file with a line of (multiply-adds, accuracy) for each name."""
    axes = (figure := Figure(figsize=(6.4, 4), layout="constrained")).subplots()
    for name, points in lines.items():
        axes.plot(*zip(*points, strict=True), marker="o", label=name)
    _against_cost(axes, "multiply-adds", accuracy)
    figure.savefig(path)
