import os
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import pixels, python
from hypothesis import given, strategies
from numpy.testing import assert_array_equal

import keras_effnet as ke
from keras_effnet.pruning import MagnitudePruning
from keras_effnet.pruning.magnitude import mask_for

DATA = pixels(16, 8), np.eye(4, dtype="float32")[np.arange(16) % 4]


def dense_model(**options):
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(20), keras.layers.Dense(4, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.01, **options), "categorical_crossentropy")
    return model


def zeros(model):
    return [float(np.mean(layer.kernel.numpy() == 0)) for layer in model.layers]


@pytest.mark.end_to_end
def test_our_masks_are_tfmots_and_we_work_after_importing_it(tmp_path):
    draws = np.random.default_rng(0)
    kernels = {"even": draws.normal(size=(16, 24)), "odd": draws.normal(size=(13, 7))}
    kernels["tied"] = draws.integers(-3, 4, (8, 12))
    kernels = {name: kernel.astype("float32") for name, kernel in kernels.items()}
    np.savez(tmp_path / "in.npz", **kernels)
    result = python(
        Path(__file__).with_name("tfmot_masks.py"), tmp_path / "in.npz", tmp_path / "out.npz"
    )
    assert result.returncode == 0, result.stderr
    theirs = np.load(tmp_path / "out.npz")
    for name, kernel in kernels.items():
        for title, pattern in {
            "single": (1, 1),
            "1x4": (1, 4),
            "4x3": (4, 3),
            "2:4": "2:4",
        }.items():
            if name != "tied" or title != "4x3":  # there, the order of rounding breaks the ties
                assert_array_equal(mask_for(kernel, 0.7, pattern), theirs[f"{name} {title}"], title)
    assert np.mean(theirs["ours"] == 0) == 0.5


def test_tfmots_schedules_leave_keras_and_the_environment_alone():
    before = dict(os.environ)
    schedule = ke.pruning.PolynomialDecay(0.0, 0.8, begin_step=0, end_step=10, frequency=5)
    assert [float(value) for value in schedule(5)] == pytest.approx([1, 0.7])
    assert dict(os.environ) == before
    assert "tf_keras" not in sys.modules
    assert tf.keras.Model is keras.Model


@given(
    shape=strategies.tuples(strategies.integers(1, 30), strategies.integers(1, 30)),
    sparsity=strategies.floats(0, 0.99),
)
def test_a_mask_keeps_the_largest_and_enough(shape, sparsity):
    kernel = np.random.default_rng(0).normal(size=shape).astype("float32")
    mask = mask_for(kernel, sparsity)
    assert abs(mask.sum() - kernel.size * (1 - sparsity)) <= 1
    assert np.abs(kernel[~mask]).max(initial=0) <= np.abs(kernel[mask]).min()
    fours = mask_for(kernel, sparsity, "2:4")[: shape[0] // 4 * 4].reshape(-1, 4, shape[1])
    assert (fours.sum(axis=1) == 2).all()


@pytest.mark.parametrize("averaging", ["optimiser", "trainer"])
def test_zeros_survive_averaging_saving_and_a_second_fit(averaging, tmp_path):
    def pruning():
        return [MagnitudePruning(ke.pruning.PolynomialDecay(0.0, 0.75, 0, 6, frequency=2))]

    model = dense_model(use_ema=averaging == "optimiser")
    trainer = ke.Trainer(model, average=0.9) if averaging == "trainer" else model
    trainer.fit(*DATA, batch_size=4, epochs=3, callbacks=pruning(), verbose=0)
    if averaging == "trainer":
        trainer.adopt_average()
    assert zeros(model) == [0.75, 0.75]

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.fit(*DATA, batch_size=4, callbacks=pruning(), verbose=0)
    before, after = (m.layers[0].kernel.numpy() for m in (model, loaded))
    assert_array_equal(before == 0, after == 0)
    assert (before != after).any()


@pytest.mark.parametrize("pattern", ["1:4", (0, 1), 4, (1, 2, 3)])
def test_an_unknown_pattern_is_refused(pattern):
    with pytest.raises(ke.UserError, match="pattern"):
        MagnitudePruning(ke.pruning.ConstantSparsity(0.5, 0), pattern)
