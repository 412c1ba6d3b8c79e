"""Random changes to a training image, each a pure function of a seed."""

import math
from dataclasses import dataclass

import tensorflow as tf

_LOG_ASPECT = math.log(4 / 3)


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """A random crop resized to `size`, a change of brightness and contrast, and a mirror."""

    size: int
    min_area: float
    lighting: float
    flip: bool

    def __call__(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """uint8 of any size to float32 from 0 to 255."""
        draws = tf.random.stateless_uniform([7], seed)
        area, aspect, top, left, brightness, contrast, mirror = tf.unstack(draws)
        sides = tf.cast(tf.shape(image)[:2], tf.float32)
        side = tf.reduce_min(sides) * tf.sqrt(self.min_area + (1 - self.min_area) * area)
        extent = tf.clip_by_value(
            side * tf.exp((aspect - 0.5) * [_LOG_ASPECT, -_LOG_ASPECT]), 1, sides
        )
        corner = tf.cast((sides - extent) * tf.stack([top, left]), tf.int32)
        extent = tf.cast(extent, tf.int32)
        image = tf.slice(image, [corner[0], corner[1], 0], [extent[0], extent[1], 3])
        image = tf.image.resize(image, (self.size, self.size))
        if self.flip:
            image = tf.cond(mirror < 0.5, lambda: tf.reverse(image, [1]), lambda: image)
        gain = 1 + self.lighting * (2 * brightness - 1)
        stretch = 1 + self.lighting * (2 * contrast - 1)
        offset = tf.reduce_mean(image) * gain * (1 - stretch)
        return tf.clip_by_value(image * (gain * stretch) + offset, 0, 255)
