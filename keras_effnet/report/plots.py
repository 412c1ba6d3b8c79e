"""The page's pictures, as data URLs. No user's text goes into them."""

import base64
import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image


def _data_url(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def photo(image: Image.Image, side: int = 224) -> str:
    image.resize((side, side)).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _data_url("jpeg", buffer)


def learning_curves(history: Mapping[str, Sequence[float]]) -> str:
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for key, label in ((measure, "training"), (f"val_{measure}", "validation")):
            if values := history.get(key):
                axes.plot(range(1, len(values) + 1), values, marker=".", label=label)
        axes.set(xlabel="epoch", ylabel=measure)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return _data_url("svg+xml", buffer)
