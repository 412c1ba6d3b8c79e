"""What a network's channels do on some images, and so which of them matter most."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
from scipy.linalg.blas import dger

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import CLASSIFIER, STEM, Architecture, Part, Role
from keras_effnet.architecture.wiring import Spec, body
from keras_effnet.modeling.builder import build

# Enough photos to rank channels on.
RANKING_IMAGES = 256
_BATCH_SIZE, _MOST_POSITIONS_A_SIDE = 16, 10
# Shrinks the covariances, which a few hundred images give only roughly.
_RIDGE = 0.01


class Groups:
    """Channels that can only be removed together, each known by the part that first makes it.

    `made` and `read` give the group that a part's outputs and inputs are in.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.made: dict[Part, Part] = {}
        self.read: dict[Part, Part] = {}
        self.widths: dict[Part, int] = {}
        self.read[CLASSIFIER] = body(self, STEM, architecture)
        del self.read[STEM]

    def convolution(self, x: Part, spec: Spec) -> Part:
        part = spec.part
        self.read[part], self.made[part], self.widths[part] = x, part, spec.channels
        return part

    def depthwise(self, x: Part, spec: Spec) -> Part:
        return x

    def squeeze_excite(self, x: Part, spec: Spec) -> Part:
        self.read[spec.part] = x
        return x

    def shortcut(self, x: Part, skipped: Part, spec: Spec) -> Part:
        self.made[x] = skipped
        del self.widths[x]
        return skipped


@dataclass(frozen=True)
class Moments:
    """Of the channels that one layer reads."""

    mean: np.ndarray
    covariance: np.ndarray

    @cached_property
    def shrunk(self) -> np.ndarray:
        variances = np.diag(self.covariance)
        return self.covariance + np.diag(_RIDGE * (variances + 1e-3 * variances.mean()) + 1e-12)

    @property
    def power(self) -> np.ndarray:
        return np.diag(self.covariance) + self.mean**2

    def refit(self, kernel: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and offset that best give `kernel`'s outputs from the `kept` inputs alone."""
        lost = np.setdiff1d(np.arange(len(kernel)), kept)
        if not len(lost):
            return kernel[kept], np.zeros(kernel.shape[1])
        explained = self.covariance[np.ix_(kept, lost)] @ kernel[lost]
        fitted = kernel[kept] + np.linalg.solve(self.shrunk[np.ix_(kept, kept)], explained)
        return fitted, self.mean @ kernel - self.mean[kept] @ fitted


def input_moments(
    checkpoint: Checkpoint, readers: Sequence[Part], images: np.ndarray
) -> dict[Part, Moments]:
    """The moments of what each of the `readers` takes in, over a batch of framed images."""
    model = build(checkpoint, input_shape=(None, None, 3), dtype="float32", pooling="avg")
    names = {x: x.name if x.role is Role.GATE else x.convolution for x in readers}
    names[CLASSIFIER] = "pool"
    inputs = keras.Model(model.input, [model.get_layer(name).input for name in names.values()])
    products: dict[Part, np.ndarray] = {}
    for start in range(0, len(images), _BATCH_SIZE):
        batch = images[start : start + _BATCH_SIZE].astype("float32")
        for part, maps in zip(names, inputs(batch), strict=True):
            step = -(-maps.shape[1] // _MOST_POSITIONS_A_SIDE)
            rows = keras.ops.convert_to_numpy(maps)[:, step // 2 :: step, step // 2 :: step]
            rows = rows.reshape(-1, rows.shape[-1]).astype("float64")
            rows = np.pad(rows, ((0, 0), (1, 0)), constant_values=1)  # for the count and the sums
            products[part] = products.get(part, 0) + rows.T @ rows
    means = {part: product / product[0, 0] for part, product in products.items()}
    return {
        x: Moments(m[0, 1:], m[1:, 1:] - np.outer(m[0, 1:], m[0, 1:])) for x, m in means.items()
    }


def removal_order(readers: list[tuple[Moments, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """A group's channels from least to most needed, and the error that each removal adds.

    The error is that of the readers' outputs, once their kernels are refitted to the channels
    left, as in Optimal Brain Surgeon (Hassibi and Stork, 1992).
    """
    inverses = [np.asfortranarray(np.linalg.inv(moments.shrunk)) for moments, _ in readers]
    kernels = [np.array(kernel, "float64", order="F") for _, kernel in readers]
    is_left = np.ones(len(kernels[0]), bool)
    order, errors = [], []
    for _ in range(len(is_left)):
        costs = sum(
            np.einsum("io,io->i", kernel, kernel) / np.maximum(np.diag(inverse), 1e-300)
            for kernel, inverse in zip(kernels, inverses, strict=True)
        )
        channel = int(np.argmin(np.where(is_left, costs, np.inf)))
        order.append(channel)
        errors.append(np.asarray(costs)[channel])
        is_left[channel] = False
        for kernel, inverse in zip(kernels, inverses, strict=True):
            column = inverse[:, channel] / inverse[channel, channel]
            for matrix in (kernel, inverse):
                dger(-1, column, matrix[channel].copy(), a=matrix, overwrite_a=True)
    return np.array(order), np.array(errors)


def made_up_photos(size: int, count: int = 64) -> np.ndarray:
    """Overlapping shaded discs, whose edges and scales are like those of real scenes."""
    draws, places = np.random.default_rng(0), np.linspace(0, 1, size)
    images = np.empty((count, size, size, 3), "float32")
    for image in images:
        for radius in 2 / np.arange(1, 150) ** 0.9:
            row, column = draws.random(2)
            distance = np.hypot(places[:, None] - row, places - column) / radius
            colour = draws.uniform(30, 225) + draws.normal(0, 30, 3)
            image[distance < 1] = colour * (1.1 - 0.3 * distance[distance < 1, None])
    return (images + draws.normal(0, 4, images.shape)).clip(0, 255).astype("uint8")
