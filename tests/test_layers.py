import keras
import numpy as np
import pytest
from helpers import as_numpy
from numpy.testing import assert_allclose, assert_array_equal

from keras_effnet import layers

pytestmark = pytest.mark.fused_kernels
tensorflow_only = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="tests the TensorFlow kernels"
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def outputs_gradients_and_state(function, layer, x, traced=True):
    import tensorflow as tf

    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cast(function(x), "float32")
            loss = tf.reduce_sum(y * normal(*y.shape, seed=5))
        return [y, *tape.gradient(loss, [x, *layer.trainable_weights])]

    results = (tf.function(step, autograph=False) if traced else step)(tf.constant(x))
    return [*map(as_numpy, results), *layer.get_weights()]


def give_same_weights(ours, stock, shape):
    ours.build(shape)
    stock.build(shape)
    weights = [0.5 + np.abs(normal(*w.shape, seed=i)) for i, w in enumerate(stock.weights)]
    ours.set_weights(weights)
    stock.set_weights(weights)


def assert_same(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


@tensorflow_only
@pytest.mark.parametrize("activation", [None, "swish", "relu6", "gelu"])
@pytest.mark.parametrize(("trainable", "traced"), [(True, True), (True, False), (False, True)])
def test_fused_norm_trains_like_the_stock_layers(activation, trainable, traced):
    x = 3 * normal(4, 5, 6, 8) + 1
    ours, stock = layers.FusedBatchNormalization(activation), keras.layers.BatchNormalization()
    give_same_weights(ours, stock, x.shape)
    ours.trainable = stock.trainable = trainable
    activate = keras.activations.get(activation)
    assert_same(
        outputs_gradients_and_state(lambda x: ours(x, training=True), ours, x, traced),
        outputs_gradients_and_state(lambda x: activate(stock(x, training=True)), stock, x, traced),
    )


@tensorflow_only
@pytest.mark.parametrize(
    ("policy", "offset", "tolerance"),
    [("float32", 1000, 2e-3), ("mixed_float16", 1, 5e-3), ("mixed_bfloat16", 1, 4e-2)],
)
def test_fused_norm_keeps_its_precision(policy, offset, tolerance):
    x = normal(4, 9, 9, 8) + offset
    ours = layers.FusedBatchNormalization("swish", dtype=policy)
    stock = keras.layers.BatchNormalization(dtype=policy)
    give_same_weights(ours, stock, x.shape)
    assert_same(
        outputs_gradients_and_state(lambda x: ours(x, training=True), ours, x),
        outputs_gradients_and_state(lambda x: keras.ops.silu(stock(x, training=True)), stock, x),
        tolerance,
    )


@tensorflow_only
def test_second_derivatives_are_right():
    import tensorflow as tf

    x = tf.constant(normal(4, 5, 5, 8))
    ours, stock = layers.FusedBatchNormalization("swish"), keras.layers.BatchNormalization()
    give_same_weights(ours, stock, x.shape)
    gate = layers.SqueezeExcite(seed=0)

    def penalty_gradient(function):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                loss = tf.reduce_sum(function(x) * normal(*x.shape, seed=1))
            penalty = tf.reduce_sum(inner.gradient(loss, x) ** 2)
        return [outer.gradient(penalty, x).numpy()]

    assert_same(
        penalty_gradient(lambda x: gate(ours(x, training=True), training=True)),
        penalty_gradient(lambda x: gate(keras.ops.silu(stock(x, training=True)))),
        1e-3,
    )


@tensorflow_only
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.SqueezeExcite(3),
        lambda: layers.PointwiseConv2D(5, 1, use_bias=False),
        lambda: layers.PointwiseConv2D(5, 1, activation="relu"),
        lambda: layers.FastDepthwiseConv2D(5, 1, "same", use_bias=False),
        lambda: layers.FastDepthwiseConv2D(5, 2, "same", use_bias=False),
        lambda: layers.FastDepthwiseConv2D(5, 2, "valid", use_bias=False),
    ],
)
def test_training_kernels_equal_the_plain_operations(make):
    x, layer = normal(3, 9, 12, 8), make()
    layer.build(x.shape)
    assert_same(
        outputs_gradients_and_state(lambda x: layer(x, training=True), layer, x),
        outputs_gradients_and_state(lambda x: layer(x, training=False), layer, x),
    )


def test_fused_norm_is_a_batch_norm_that_freezes():
    layer = layers.FusedBatchNormalization("relu6", trainable=False)
    x = 4 * normal(2, 3, 3, 4)
    assert isinstance(layer, keras.layers.BatchNormalization)
    assert_allclose(as_numpy(layer(x, training=True)), (x / 1.001**0.5).clip(0, 6), atol=1e-5)
    assert not as_numpy(layer.moving_mean).any()


def test_squeeze_excite_follows_its_formula():
    x, layer = normal(2, 3, 4, 8), layers.SqueezeExcite()
    y = as_numpy(layer(x))
    reduce_kernel, reduce_bias, expand_kernel, expand_bias = layer.get_weights()
    hidden = x.mean(axis=(1, 2)) @ reduce_kernel + reduce_bias
    logits = hidden / (1 + np.exp(-hidden)) @ expand_kernel + expand_bias
    assert reduce_kernel.shape == (8, 2)
    assert_allclose(y, x / (1 + np.exp(-logits[:, None, None])), atol=1e-5)


def test_stochastic_depth_drops_rows_or_batches_and_rescales():
    x = np.ones((2000, 2, 2, 1), "float32")
    rows = as_numpy(layers.StochasticDepth(0.2, seed=0)(x, training=True))
    assert_allclose(np.unique(rows.mean(axis=(1, 2, 3))), [0, 1.25])
    assert rows.mean() == pytest.approx(1, abs=0.05)
    batch = layers.StochasticDepth(0.5, "batch", seed=0)
    assert {float(as_numpy(batch(x, training=True)).mean()) for _ in range(20)} == {0, 2}
    assert_array_equal(as_numpy(batch(x)), x)
    assert not as_numpy(layers.StochasticDepth(1)(x, training=True)).any()


@pytest.mark.parametrize(
    "layer",
    [
        layers.StochasticDepth(0.3, "batch", seed=4),
        layers.SqueezeExcite(5, "relu"),
        layers.FusedBatchNormalization("swish", epsilon=1e-5),
    ],
)
def test_layers_serialise(layer):
    copy = keras.layers.deserialize(keras.layers.serialize(layer))
    assert type(copy) is type(layer)
    assert copy.get_config() == layer.get_config()
