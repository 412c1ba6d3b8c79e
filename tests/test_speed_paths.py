"""The fast paths give what the plain ones do. Their speed is measured in `benchmarks/`."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import enliven, pixels, python
from numpy.testing import assert_allclose

import keras_effnet as ke
from keras_effnet.modeling.folded import folded_model, split_at_frozen

SMALL = ke.Scaling(depth=0.5, width=0.25, resolution=32 / 224)


@pytest.mark.parametrize(
    "options",
    [
        {"classes": 5},
        {"classes": 1, "classifier_activation": "sigmoid"},
        {"include_top": False},
        {"include_top": False, "pooling": "max", "input_shape": (None, None, 3)},
    ],
)
def test_predict_runs_folded_and_follows_the_weights(options):
    model, x = enliven(ke.EfficientNet(scaling=SMALL, seed=0, **options)), pixels(5, 32, 32, 3)
    for _ in range(2):
        assert folded_model(model, x) is not None
        assert_allclose(model.predict(x, batch_size=4, verbose=0), model(x), atol=2e-3)
        model.get_layer("head_norm").beta.assign_add(tf.ones(320))


def test_predict_takes_datasets_and_bytes():
    model, x = enliven(ke.MobileNetV1(0.25, 32 / 224, classes=4)), pixels(5, 32, 32, 3).round()
    batches = tf.data.Dataset.from_tensor_slices((x.astype("uint8"), np.arange(5))).batch(2)
    assert_allclose(model.predict(batches, verbose=0), model(x), atol=1e-4)


def test_predict_leaves_other_shapes_and_edited_models_to_keras():
    model = enliven(ke.MobileNetV1(0.25, shallow=True, include_top=False, seed=0))
    config = model.get_config()
    edited = type(model).from_config(json.loads(json.dumps(config).replace('"relu6"', '"tanh"')))
    edited.set_weights(model.get_weights())
    for network, x in ((model, pixels(2, 32, 64, 3)), (edited, pixels(2, 32, 32, 3))):
        assert folded_model(network, x) is None
        assert_allclose(network.predict(x, verbose=0), network(x), atol=1e-3)
    with pytest.raises(ValueError, match="expected shape"):
        ke.MobileNetV1(0.25, 32 / 224).predict(pixels(1, 64, 64, 3), verbose=0)


@pytest.mark.parametrize(
    "first_learner", ["stem_conv", "block1_1_se", "block3_1_expand_conv", "block6_2_se", "logits"]
)
def test_the_frozen_front_and_the_rest_make_the_model(first_learner):
    model, x = enliven(ke.EfficientNet(scaling=SMALL, classes=4, seed=0)), pixels(3, 32, 32, 3)
    for layer in model.layers[: model.layers.index(model.get_layer(first_learner))]:
        layer.trainable = False
    front, rest = split_at_frozen(model)
    assert (front is None) == (first_learner in ("stem_conv", "block1_1_se"))
    assert len(rest.trainable_weights) == len(model.trainable_weights)
    assert_allclose(rest(front(x) if front else x), model(x), atol=1e-4)


def test_the_trainer_follows_frozen_weights_that_change_and_any_shape():
    model = enliven(
        ke.MobileNetV1(0.25, shallow=True, classes=2, input_shape=(None, None, 3), seed=0)
    )
    for layer in model.layers[:12]:
        layer.trainable = False
    model.compile("sgd", "categorical_crossentropy")
    trainer, labels = ke.Trainer(model), np.eye(2, dtype="float32")
    model.get_layer("stem_norm").beta.assign_add(tf.ones(8))
    for x in (pixels(2, 64, 64, 3), pixels(2, 32, 64, 3)):
        found = trainer.evaluate(x, labels, verbose=0, return_dict=True)["loss"]
        assert found == pytest.approx(model.evaluate(x, labels, verbose=0), rel=1e-3)


def test_a_file_saved_as_a_plain_functional_model_still_opens(run, colours, tmp_path):
    """As every file of release 0.1.0 was."""
    model = keras.saving.load_model(run / "model.keras")
    keras.Model(model.input, model.output, name=model.name).save(tmp_path / "model.keras")
    assert ke.evaluate(tmp_path, colours) == ke.evaluate(run, colours)


@pytest.mark.end_to_end
def test_the_benchmark_runs():
    benchmark = Path(__file__).parents[1] / "benchmarks" / "speed"
    options = ["--models", "mobilenet", "--batch-sizes", 1, "--seconds", 0, "--skip", "keras"]
    result = python(benchmark, "--only", "step", "--backend", "jax", *options)
    assert "images/s" in result.stdout, result.stderr
