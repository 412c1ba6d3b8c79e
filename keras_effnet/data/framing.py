"""Resizes and crops pictures for scoring. Only augmentation resizes in another way."""

import numpy as np
from PIL import Image

from keras_effnet.architecture.description import Framing

# Of a longer panorama, only the middle is kept.
MAX_ASPECT = 2
Box = tuple[float, float, float, float]


def _resize(image: Image.Image, size: tuple[int, int], method: str, box: Box | None) -> Image.Image:
    return image.resize(size, Image.Resampling[method.upper()], box, reducing_gap=3)


def resized(pixels: np.ndarray, side: int, box: Box | None = None) -> np.ndarray:
    """A square of `side`, from a picture or map or from the `box` in it."""
    return np.asarray(_resize(Image.fromarray(pixels), (side, side), "bicubic", box))


def reduced(image: Image.Image, framing: Framing) -> Image.Image:
    """With its short side at `framing.short_side`."""
    short = min(image.size)
    kept = [min(side, MAX_ASPECT * short) for side in image.size]
    left, top = ((side - keep) / 2 for side, keep in zip(image.size, kept, strict=True))
    width, height = (keep * framing.short_side // short for keep in kept)
    box = (left, top, left + kept[0], top + kept[1])
    return _resize(image, (width, height), framing.interpolation, box)


def centre_crop(pixels: np.ndarray, size: int) -> np.ndarray:
    """The model's input, cut from a decoded picture."""
    top, left = (round((side - size) / 2) for side in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]
