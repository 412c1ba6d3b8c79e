"""Training kernels for TensorFlow on a CPU.

Outside the convolutions a step is bound by passes over memory. Each chain of element-wise
work is therefore one small XLA function with a hand-derived gradient that keeps only its input.
The convolutions stay outside XLA, where oneDNN runs them faster.
"""

import os
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

ACTIVATIONS = (None, "swish", "relu6")
_PIXELS, _FOLDS = (0, 1, 2), 8
# Past this ratio of squared mean to variance, E[x²] - E[x]² loses too many float32 digits.
_CANCELLATION_LIMIT = 1000.0


def is_only_device() -> bool:
    """Whether TensorFlow has no accelerator, on which the whole step would be compiled."""
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


@cache
def prefer_wide_vectors() -> None:
    """Let XLA use AVX-512, unless the user set its flags or it has compiled something already.

    It reads the variable once, at its first compilation, so the environment is put back.
    """
    if "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"
        try:
            with tf.init_scope():
                _compiled(lambda x: x + 1)(tf.zeros(1))
        finally:
            del os.environ["XLA_FLAGS"]


def read(*weights: Any) -> list[Tensor]:
    """The current values of Keras weights, as the kernels take them."""
    return [tf.convert_to_tensor(weight) for weight in weights]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


def _custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tf.custom_gradient`, which would keep each traced gradient, and so its graph, for good."""

    def owned_by_graph(*inputs: Tensor) -> Any:
        outputs, gradient = function(*inputs)
        if tf.executing_eagerly():
            return outputs, gradient
        graph = tf.compat.v1.get_default_graph()
        graph.own_gradients = [*getattr(graph, "own_gradients", ()), gradient]
        weak = weakref.proxy(gradient)
        return outputs, lambda *upstream: weak(*upstream)

    return tf.custom_gradient(owned_by_graph)


def _untaped(*tensors: Tensor) -> list[Tensor]:
    """Hide tensors from the tape, which would make a compiled call keep its intermediates."""
    return [tf.stop_gradient(tensor) for tensor in tensors]


def _float32(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def _sigmoid(z: Tensor) -> Tensor:
    return 0.5 + 0.5 * tf.tanh(0.5 * z)  # XLA's tanh is faster than its logistic


def _activate(z: Tensor, activation: str | None) -> Tensor:
    if activation == "swish":
        return z * _sigmoid(z)
    return tf.nn.relu6(z) if activation == "relu6" else z


def _through_activation(dy: Tensor, z: Tensor, activation: str | None) -> Tensor:
    if activation == "swish":
        gate = _sigmoid(z)
        return dy * gate * (1 + z * (1 - gate))
    return dy * _float32((z > 0) & (z < 6)) if activation == "relu6" else dy


@_compiled
def _moments(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    x = _float32(x)
    mean = tf.reduce_mean(x, _PIXELS)
    quick = tf.maximum(tf.reduce_mean(x * x, _PIXELS) - mean * mean, 0.0)
    cancels = tf.reduce_any(mean * mean > _CANCELLATION_LIMIT * (quick + epsilon))
    return mean, tf.cond(
        cancels, lambda: tf.reduce_mean(tf.square(x - mean), _PIXELS), lambda: quick
    )


@_compiled
def _affine(x: Tensor, scale: Tensor, shift: Tensor, activation: str | None) -> Tensor:
    return tf.cast(_activate(_float32(x) * scale + shift, activation), x.dtype)


@_compiled
def _affine_backward(
    dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor, activation: str | None
) -> Tensor:
    dz = _through_activation(_float32(dy), _float32(x) * scale + shift, activation)
    return tf.cast(dz * scale, x.dtype)


@_compiled
def _partial_sums(
    dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor, activation: str | None
) -> Any:
    """dz and dz·x, added up over `_FOLDS` slices of the pixels, and for the pixels left over.

    XLA would write dz out and read it twice. As one complex number, both take a single pass.
    """
    dy, x = (tf.reshape(tensor, (-1, x.shape[-1])) for tensor in (dy, x))
    length = tf.shape(x)[0] // _FOLDS

    def pair(rows: slice) -> Tensor:
        inputs = _float32(x[rows])
        dz = _through_activation(_float32(dy[rows]), inputs * scale + shift, activation)
        return tf.complex(dz, dz * inputs)

    folds = [pair(slice(n * length, (n + 1) * length)) for n in range(_FOLDS)]
    return tf.add_n(folds), pair(slice(_FOLDS * length, None))


@_custom_gradient
def _as_pairs(numbers: Tensor) -> Any:
    """A view of complex numbers as (real, imaginary), for which XLA would make a copy."""
    return tf.bitcast(numbers, tf.float32), lambda pairs: tf.bitcast(pairs, tf.complex64)


@_compiled
def _channel_terms(
    partial_sums: list[Tensor], mean: Tensor, inverse: Tensor, scale: Tensor, shape: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of gamma and beta, and the line in x that the statistics add to x's.

    Compiled with the next function, these would be worked out again for each pixel.
    """
    width = 2 * mean.shape[0]
    sums = tf.add_n([tf.reduce_sum(tf.reshape(part, (-1, width)), 0) for part in partial_sums])
    dbeta = sums[::2]
    dgamma = (sums[1::2] - mean * dbeta) * inverse
    share = -scale / _float32(tf.reduce_prod(shape[:3]))
    slope = share * dgamma * inverse
    return dgamma, dbeta, slope, share * dbeta - slope * mean


@_compiled
def _normalize_backward(
    dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor, line: list[Tensor], activation: str | None
) -> Tensor:
    inputs, (slope, offset) = _float32(x), line
    dz = _through_activation(_float32(dy), inputs * scale + shift, activation)
    return tf.cast(dz * scale + (inputs * slope + offset), x.dtype)


def moments(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Per-channel mean and variance. Pass them to `normalize`, which owns their gradient."""

    # Only a second derivative reaches this gradient.
    @_custom_gradient
    def run(x: Tensor) -> Any:
        mean, variance = _moments(*_untaped(x), epsilon)

        def gradient(dmean: Tensor, dvariance: Tensor) -> Tensor:
            dx = dmean + 2 * dvariance * (_float32(x) - mean)
            return tf.cast(dx / _float32(tf.reduce_prod(tf.shape(x)[:3])), x.dtype)

        return (mean, variance), gradient

    return run(x)


def normalize(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    epsilon: float,
    activation: str | None,
) -> Tensor:
    """Batch normalisation and its activation, given the `moments` of `x`."""

    @_custom_gradient
    def run(x: Tensor, gamma: Tensor, beta: Tensor) -> Any:
        inverse = tf.math.rsqrt(variance + epsilon)
        scale = gamma * inverse
        shift = beta - mean * scale

        def gradient(dy: Tensor) -> Any:
            sums = [_as_pairs(part) for part in _partial_sums(dy, x, scale, shift, activation)]
            dgamma, dbeta, *line = _channel_terms(sums, mean, inverse, scale, tf.shape(x))
            return _normalize_backward(dy, x, scale, shift, line, activation), dgamma, dbeta

        return _affine(*_untaped(x, scale, shift), activation), gradient

    return run(x, gamma, beta)


def frozen_affine(x: Tensor, scale: Tensor, shift: Tensor, activation: str | None) -> Tensor:
    """A frozen batch norm and its activation: only `x` has a gradient."""
    scale, shift = _untaped(scale, shift)

    @_custom_gradient
    def run(x: Tensor) -> Any:
        y = _affine(*_untaped(x), scale, shift, activation)
        return y, lambda dy: _affine_backward(dy, x, scale, shift, activation)

    return run(x)


def _gate(pooled: Tensor, weights: list[Tensor], activation: Callable[[Tensor], Tensor]) -> Tensor:
    reduce_kernel, reduce_bias, expand_kernel, expand_bias = map(_float32, weights)
    hidden = activation(pooled @ reduce_kernel + reduce_bias)
    return tf.sigmoid(hidden @ expand_kernel + expand_bias)[:, None, None, :]


@_compiled
def _excite(x: Tensor, weights: list[Tensor], activation: Any) -> tuple[Tensor, Tensor]:
    pooled = tf.reduce_mean(_float32(x), (1, 2))
    return tf.cast(_float32(x) * _gate(pooled, weights, activation), x.dtype), pooled


@_compiled
def _excite_backward(
    dy: Tensor, dpooled: Tensor, x: Tensor, pooled: Tensor, weights: list[Tensor], activation: Any
) -> list[Tensor]:
    with tf.GradientTape() as tape:
        tape.watch([pooled, *weights])
        gate = _gate(pooled, weights, activation)
    dgate = tf.reduce_sum(_float32(dy) * _float32(x), (1, 2))[:, None, None, :]
    through_gate, *dweights = tape.gradient(gate, [pooled, *weights], dgate)
    spread = (through_gate + dpooled)[:, None, None, :] / (x.shape[1] * x.shape[2])
    return [tf.cast(_float32(dy) * gate + spread, x.dtype), *dweights]


def squeeze_excite(x: Tensor, weights: list[Tensor], activation: Any) -> Tensor:
    """Pool, two dense layers and the gate; `weights` are their kernels and biases in order."""

    @_custom_gradient
    def run(x: Tensor, *weights: Tensor) -> Any:
        def gradient(dy: Tensor, dpooled: Tensor) -> Any:
            return _excite_backward(dy, dpooled, x, pooled, list(weights), activation)

        return _excite(*_untaped(x), _untaped(*weights), activation), gradient

    outputs, pooled = run(x, *weights)
    return outputs


def pointwise(x: Tensor, kernel: Tensor) -> Tensor:
    """A 1x1 convolution as a matrix product, whose gradients need no layout changes."""
    _, height, width, channels = x.shape
    product = tf.reshape(x, (-1, channels)) @ tf.reshape(kernel, (channels, -1))
    return tf.reshape(product, (-1, height, width, kernel.shape[-1]))


def depthwise(x: Tensor, kernel: Tensor, stride: int, padding: str) -> Tensor:
    """A depthwise convolution for kernels wider than 3, or than their map.

    oneDNN has no vectorised filter gradient for those and can be 20 times slower than
    TensorFlow's own kernel. Spelling out the padding keeps that one operation from oneDNN.
    """
    strides = [1, stride, stride, 1]

    @_custom_gradient
    def run(x: Tensor, kernel: Tensor) -> Any:
        y = tf.nn.depthwise_conv2d(x, kernel, strides, padding)
        totals = [
            max((y.shape[axis] - 1) * stride + kernel.shape[axis - 1] - x.shape[axis], 0)
            for axis in (1, 2)
        ]
        explicit = [[total // 2, total - total // 2] for total in (0, *totals, 0)]

        def gradient(dy: Tensor) -> Any:
            dx = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), kernel, dy, strides, padding)
            dkernel = tf.nn.depthwise_conv2d_backprop_filter(
                _float32(x), kernel.shape, _float32(dy), strides, explicit
            )
            return dx, tf.cast(dkernel, kernel.dtype)

        return y, gradient

    return run(x, kernel)
