"""Each test fails if a library changes a private name that `keras_effnet.internals` uses."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import picture, save
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tensorflow_datasets.core.download import downloader

from keras_effnet import internals

X = np.float32([[1, 2], [3, 5]])


def small_model():
    inputs = keras.Input((2,))
    x = keras.layers.Dropout(0.5, seed=7)(keras.layers.Dense(2, name="first")(inputs))
    return keras.Model(inputs, keras.layers.Dense(2, "softmax", name="last")(x))


def test_a_model_with_its_own_call_is_no_plain_graph():
    class Doubling(keras.Model):
        def call(self, x):
            return 2 * x

    model = small_model()
    assert internals.is_plain_graph(model)
    assert internals.is_plain_graph(keras.Sequential([keras.Input((2,)), model]))
    assert not internals.is_plain_graph(Doubling(model.input, model.output))


def test_a_function_runs_through_our_call():
    model = small_model()
    function = keras.Function(model.input, model.output)
    assert_array_equal(internals.run_function(function, X, lambda layer, x, **_: x + 1), X + 3)


def test_a_softmax_remembers_its_logits():
    assert_array_equal(internals.logits_behind(keras.activations.softmax(tf.constant(X))), X)


def test_layers_inside_other_layers_are_found():
    outer = keras.layers.TimeDistributed(inner := keras.layers.BatchNormalization())
    assert inner in internals.all_layers(keras.Sequential([outer]))


def test_a_seed_state_is_the_seed_and_a_counter():
    assert [list(state.numpy()) for state in internals.seed_states(small_model())] == [[7, 0]]


@pytest.mark.parametrize("is_built", [False, True])
def test_fit_builds_through_one_method_and_marks_its_evaluations(is_built):
    marks = []

    class Noting(*[internals.AlreadyBuilt] * is_built, keras.Model):
        def call(self, x):
            return x

        def evaluate(self, *arguments, **options):
            marks.append(internals.pop_is_from_fit(options))
            return super().evaluate(*arguments, **options)

    overridden = {name for name in vars(internals.AlreadyBuilt) if not name.startswith("__")}
    assert overridden and all(name in inspect.getsource(keras.Model.fit) for name in overridden)
    model = Noting()
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(X, X, validation_data=(X, X), verbose=0)
    model.evaluate(X, X, verbose=0)
    assert marks == [True, False]


def test_the_optimisers_slots_hold_what_we_take_them_to():
    other, weight = keras.Variable([0.0, 0.0]), keras.Variable([1.0])
    adam, rmsprop = keras.optimizers.Adam(use_ema=True), keras.optimizers.RMSprop(rho=0.5)
    for optimizer in (rmsprop, adam):
        optimizer.apply([tf.zeros(2), tf.constant([2.0])], [other, weight])
        assert internals.variable_index(optimizer, weight) == 1
    assert_allclose(internals.first_moments(adam)[1], 0.1 * 2, rtol=1e-4)
    assert_allclose(internals.second_moments(adam)[1], 0.001 * 4, rtol=1e-4)
    assert_allclose(internals.second_moments(rmsprop)[1], 0.5 * 4)
    variable, average = internals.moving_averages(adam)[1]
    assert variable is weight
    assert_allclose(average, weight)


def test_tfmots_schedules_load_from_their_file():
    assert internals.tfmot_schedules().ConstantSparsity(0.5, 0)(0)[1] == 0.5


def test_tfds_reads_its_retries_when_it_downloads():
    usual = downloader.MAX_RETRIES
    with internals.few_tfds_retries():
        assert usual > downloader.MAX_RETRIES
    assert usual == downloader.MAX_RETRIES
    assert "MAX_RETRIES" in inspect.getsource(downloader).partition("\ndef ")[2]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_pillows_tiles_tell_how_unread_pixels_are_stored(name, tmp_path):
    with Image.open(path := save(picture(), tmp_path / name)) as image:
        assert internals.unread_file(image).name == str(path)
        assert internals.raw_mode(image) == "RGB"
        internals.set_raw_mode(image, "BGR")
        assert_array_equal(image, np.asarray(picture())[..., ::-1])
        assert internals.unread_file(image) is None
