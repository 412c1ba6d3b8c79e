import os
from functools import partial

import keras
import numpy as np
import pytest
from helpers import as_numpy, enliven, pixels, python
from numpy.testing import assert_allclose, assert_array_equal
from tiny import few_blocks

import keras_effnet as ke

small_efficientnet = partial(ke.EfficientNet, scaling=ke.Scaling(depth=0.3, width=0.25), seed=0)
small_mobilenet = partial(ke.MobileNetV1, 0.25, shallow=True, seed=0)
SYMMETRIC = ke.Conventions(padding="symmetric", epsilon=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        ke.EfficientNet,
        partial(ke.EfficientNet, -2.5, lite=True, classes=7),
        partial(ke.MobileNetV1, 0.25, 0.45, separable=False),
    ],
)
def test_a_built_model_costs_what_its_architecture_does(make):
    model = make()
    assert ke.cost(model) == ke.cost(ke.describe(model).architecture)
    assert ke.cost(model).parameters == sum(np.prod(w.shape) for w in model.trainable_weights)


def test_cost_includes_a_users_own_head():
    base = small_mobilenet(include_top=False, pooling="avg", input_shape=(64, 64, 3))
    model = keras.Sequential([keras.Input((64, 64, 3)), base, keras.layers.Dense(3)])
    assert ke.cost(model).multiply_adds == ke.cost(base).multiply_adds + 256 * 3


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"classes": 5}, (None, 5)),
        ({"include_top": False}, (None, None, None, 256)),
        ({"include_top": False, "pooling": "max"}, (None, 256)),
        ({"include_top": False, "input_shape": (65, 97, 1)}, (None, 3, 4, 256)),
        ({"input_shape": (28, 28, 4)}, (None, 1000)),
    ],
)
def test_options_mean_what_they_do_in_keras_applications(options, shape):
    assert small_mobilenet(**options).output_shape == shape


@pytest.mark.parametrize("conventions", [None, SYMMETRIC])
def test_any_size_and_gray_builds_equal_the_fixed_rgb_one(conventions):
    make = partial(small_efficientnet, include_top=False, conventions=conventions)
    free = enliven(make(input_shape=(None, None, 1)))
    for height, width in [(28, 28), (45, 64)]:
        fixed = make(input_shape=(height, width, 3))
        fixed.set_weights(free.get_weights())
        gray = pixels(2, height, width, 1)
        expected = as_numpy(fixed(gray.repeat(3, axis=-1)))
        assert expected.std() > 0.01
        assert_allclose(as_numpy(free(gray)), expected, atol=1e-4)


@pytest.mark.parametrize("make", [small_efficientnet, small_mobilenet])
def test_feature_maps_have_strides_2_to_32(make):
    maps = ke.feature_maps(make(input_shape=(64, 96, 3), dtype="mixed_bfloat16"))
    assert [x.shape[1:3] for x in maps.outputs] == [(64 // s, 96 // s) for s in (2, 4, 8, 16, 32)]
    assert {x.dtype for x in maps.outputs} == {"float32"}
    with pytest.raises(ke.UserError, match="2, 4, 8, 16, 32"):
        ke.feature_maps(maps, [64])


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.fused_kernels
def test_each_precision_learns_and_returns_float32(policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = few_blocks()(small_efficientnet)(classes=2, input_shape=(32, 32, 3))
    finally:
        keras.config.set_dtype_policy("float32")
    labels = np.arange(16) % 2
    images = pixels(16, 32, 32, 3) / 2 + 120 * labels[:, None, None, None]
    model.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy")
    losses = model.fit(images, labels, epochs=25, verbose=0).history["loss"]
    assert model.get_layer("head_conv").dtype_policy.name == policy
    assert min(losses[-5:]) < 0.7 * losses[0]
    assert model.predict(images, verbose=0).dtype == "float32"


def test_reloading_in_a_new_process_is_exact_and_importing_changes_nothing(tmp_path):
    model = enliven(small_efficientnet(class_names=["é", "b"], input_shape=(32, 32, 3)))
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x := pixels(2, 32, 32, 3))
    script = """
import os, sys
if os.environ.get("KERAS_BACKEND") == "jax":
    sys.modules["tensorflow"] = None
import keras, numpy as np
def state():
    settings = keras.config.dtype_policy().name, keras.config.image_data_format()
    return dict(os.environ), settings, keras.config.floatx(), keras.config.epsilon()
before = state()
import keras_effnet as ke
assert state() == before
model = keras.saving.load_model("model.keras", safe_mode=True)
assert ke.describe(model).class_names == ("\\xe9", "b")
np.save("y.npy", model.predict(np.load("x.npy"), verbose=0))
"""
    result = python("-c", script, cwd=tmp_path, env=os.environ)
    assert result.returncode == 0, result.stderr
    assert_array_equal(np.load(tmp_path / "y.npy"), model.predict(x, verbose=0))


def test_weights_load_only_under_their_own_conventions(tmp_path):
    make = partial(small_mobilenet, input_shape=(32, 32, 3))
    source, path = enliven(make(conventions=SYMMETRIC, seed=1)), tmp_path / "m.weights.h5"
    source.save_weights(path)
    with pytest.raises(ValueError, match=r"epsilon=1e-05, padding='symmetric'"):
        make().load_weights(path)
    with pytest.raises(ValueError, match="shape"):
        make().set_weights(source.get_weights())
    same = make(conventions=SYMMETRIC)
    same.load_weights(path)
    x = pixels(1, 32, 32, 3)
    assert_array_equal(as_numpy(same(x)), as_numpy(source(x)))


def test_a_saved_model_serves_as_weights(tmp_path):
    source = enliven(small_mobilenet(class_names=["a", "b"], input_shape=(32, 32, 3), seed=1))
    source.save(path := tmp_path / "m.keras")
    x = pixels(1, 32, 32, 3)
    assert_array_equal(as_numpy(small_mobilenet(weights=path)(x)), as_numpy(source(x)))
    renewed = small_mobilenet(weights=path, classes=4)
    assert (renewed.output_shape, ke.describe(renewed).class_names) == ((None, 4), ())
    with pytest.raises(ke.UserError, match=r"are for mobilenet-v1-0\.25-shallow"):
        ke.EfficientNet(weights=path)


def test_a_cut_model_is_refused_as_weights(tmp_path):
    ke.feature_maps(small_mobilenet(), [4]).save(path := tmp_path / "cut.keras")
    with pytest.raises(ke.UserError, match="'block3_1_depthwise_conv' is missing"):
        small_mobilenet(weights=path)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs SavedModel")
def test_keras_own_export_works(tmp_path):
    import tensorflow as tf

    model = enliven(small_efficientnet(classes=3, input_shape=(32, 32, 3)))
    model.export(tmp_path / "served", verbose=False)
    x = pixels(2, 32, 32, 3)
    served = tf.saved_model.load(tmp_path / "served")
    assert_allclose(served.serve(x), model(x), atol=1e-5)
