"""Random changes to training images, each a pure function of a seed."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from keras_effnet.data.rand_augment import rand_augment

_ASPECTS = (3 / 4, 4 / 3)


def _stream(seed: Tensor, number: int) -> Tensor:
    """Another seed, which no run's own seed can equal."""
    return seed + tf.constant([number << 32, 0], tf.int64)


def _beta(alpha: float, seed: Tensor) -> Tensor:
    first, second = tf.unstack(tf.random.stateless_gamma([2], seed, alpha))
    return tf.math.divide_no_nan(first, first + second)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A random crop resized to `size`, then changes to its looks, then mixing within a batch.

    Args:
        min_area: The least crop, as a share of the square of the short side.
        lighting: The most that brightness and contrast change.
        paper_crop: Draw the crop as the papers do, `min_area` being a share of the whole image.
        rand_augment: RandAugment's magnitude, from 0 (off) to 10.
        mixup, cutmix: The parameter of each one's beta distribution; 0 is off.
    """

    size: int
    min_area: float
    lighting: float = 0.0
    flip: bool = False
    paper_crop: bool = False
    rand_augment: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0

    def _window(self, shape: Tensor, draws: Tensor, seed: Tensor) -> Tensor:
        """Top, left, height and width."""
        if self.paper_crop:
            corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
                shape,
                tf.zeros((1, 0, 4)),
                _stream(seed, 1),
                min_object_covered=0.0,
                aspect_ratio_range=_ASPECTS,
                area_range=(self.min_area, 1),
                use_image_if_no_bounding_boxes=True,
            )
            return tf.concat([corner[:2], extent[:2]], 0)
        area, aspect, top, left = tf.unstack(draws)
        sides, log_aspect = tf.cast(shape[:2], tf.float32), math.log(_ASPECTS[1])
        side = tf.reduce_min(sides) * tf.sqrt(self.min_area + (1 - self.min_area) * area)
        extent = side * tf.exp((aspect - 0.5) * [log_aspect, -log_aspect])
        extent = tf.clip_by_value(extent, 1, sides)
        return tf.cast(tf.concat([(sides - extent) * tf.stack([top, left]), extent], 0), tf.int32)

    def _crop(self, image: Tensor, draws: Tensor, seed: Tensor) -> Tensor:
        top, left, height, width = tf.unstack(self._window(tf.shape(image), draws, seed), 4)
        return tf.slice(image, [top, left, 0], [height, width, 3])

    def resize(self, images: Tensor, **options: Any) -> Tensor:
        return tf.image.resize(images, (self.size, self.size), **options)

    def _resized_crop(self, image: Tensor, draws: Tensor, seed: Tensor) -> Tensor:
        if image.dtype != tf.string:  # decoded, and reduced to about this size already
            return self.resize(self._crop(image, draws, seed))

        def only_the_crop() -> Tensor:
            window = self._window(tf.io.extract_jpeg_shape(image), draws, seed)
            return tf.io.decode_and_crop_jpeg(image, window, channels=3)

        def from_the_whole() -> Tensor:
            return self._crop(tf.io.decode_image(image, 3, expand_animations=False), draws, seed)

        crop = tf.cond(tf.io.is_jpeg(image), only_the_crop, from_the_whole)
        return self.resize(tf.ensure_shape(crop, (None, None, 3)), method="bicubic", antialias=True)

    def __call__(self, image: Tensor, seed: Tensor) -> Tensor:
        """uint8 of any size, or an encoded image, to float32 from 0 to 255."""
        seed = tf.cast(seed, tf.int64)
        draws = tf.random.stateless_uniform([7], seed)
        brightness, contrast, mirror = tf.unstack(draws[4:])
        image = self._resized_crop(image, draws[:4], seed)
        if self.flip:
            image = tf.cond(mirror < 0.5, lambda: tf.reverse(image, [1]), lambda: image)
        if self.lighting:
            gain = 1 + self.lighting * (2 * brightness - 1)
            stretch = 1 + self.lighting * (2 * contrast - 1)
            image = image * (gain * stretch) + tf.reduce_mean(image) * gain * (1 - stretch)
        image = tf.clip_by_value(image, 0, 255)
        if self.rand_augment:
            return rand_augment(image, self.rand_augment, _stream(seed, 2))
        return image

    def _box(self, area: Tensor, centre: Tensor) -> Tensor:
        """A mask that is 1 in a square of about `area`, cut off at the image's edges."""
        places = (tf.range(self.size, dtype=tf.float32) + 0.5) / self.size
        rows, columns = tf.unstack(tf.abs(places - centre[:, None]) < tf.sqrt(area) / 2)
        return tf.cast(rows[:, None] & columns, tf.float32)[..., None]

    def mixed(self, images: Tensor, labels: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
        """A batch blended with its reverse by MixUp or CutMix; given both, by either."""
        if not (self.mixup or self.cutmix):
            return images, labels
        draws = tf.random.stateless_uniform([3], _stream(seed, 3))
        seed = _stream(seed, 4)
        masks = []
        if self.mixup:
            masks.append(tf.fill((self.size, self.size, 1), _beta(self.mixup, seed)))
        if self.cutmix:
            masks.append(self._box(_beta(self.cutmix, seed), draws[1:]))
        mask = tf.where(draws[0] < 0.5, masks[0], masks[-1])
        share = tf.reduce_mean(mask)
        return images + mask * (images[::-1] - images), labels + share * (labels[::-1] - labels)
