"""A model that differs from its description is used as it is, or refused by layer name."""

import keras
import numpy as np
import pytest
from helpers import enliven, pixels
from numpy.testing import assert_allclose
from scipy.special import softmax

import keras_effnet as ke
from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.architecture.description import STEM, Description
from keras_effnet.evaluation.classifier import keras_runner, open_classifier
from keras_effnet.modeling.builder import Network
from keras_effnet.modeling.checking import Altered, checkpoint_of
from keras_effnet.modeling.folded import folded_model, pooled_features, split_at_frozen
from keras_effnet.runtime.folding import fold

OPTIONS = {"scaling": ke.Scaling(depth=0.6, width=0.25), "classes": 3, "input_shape": (32, 32, 3)}
CROPS = pixels(4, 32, 32, 3).astype("uint8")


@pytest.fixture(scope="module")
def model():
    return enliven(ke.EfficientNet(seed=0, **OPTIONS))


def rewired(model, name, call):
    """A copy, with `call` in place of calling the layer named."""

    def call_function(layer, *inputs, **options):
        return call(layer, *inputs) if layer.name == name else layer(*inputs, **options)

    clone = keras.models.clone_model(model, clone_function=lambda x: x, call_function=call_function)
    own = Network.from_config(Network(clone.input, clone.output, name=model.name).get_config())
    own.set_weights(clone.get_weights())
    return own


def changed(**config):
    def call(layer, x):
        y = (new := type(layer).from_config(layer.get_config() | config))(x)
        new.set_weights(layer.get_weights())
        return y

    return call


@pytest.mark.parametrize(
    ("name", "call", "named"),
    [
        ("block2_1_expand_norm", changed(activation="relu6"), None),
        ("block3_1_se", changed(activation="gelu"), None),
        ("head_norm", changed(epsilon=0.1), None),
        ("stem_conv", changed(activation="relu"), None),
        ("pixels", changed(mean=(0.5, 0.5, 0.5)), None),
        ("logits", changed(activation="tanh"), None),
        ("predictions", changed(activation="sigmoid"), None),
        ("pool", lambda _, x: keras.layers.GlobalMaxPooling2D(name="pool")(x), None),
        ("block2_2_add", lambda _, x: x[0], "block3_1_expand"),
        ("block2_2_add", lambda layer, x: layer([x[0], x[0]]), None),
        ("stem_norm", lambda layer, x: keras.ops.tanh(layer(x)), "tanh"),
        ("stem_norm", lambda layer, x: layer(x, training=True), None),
    ],
)
def test_any_change_is_found_and_named(model, name, call, named):
    weights = (altered := rewired(model, name, call)).get_weights()
    with pytest.raises(Altered, match=f"'{named or name}"):
        checkpoint_of(altered, as_classifier=True)
    assert all(map(np.array_equal, weights, altered.get_weights()))


def test_relu_is_told_from_relu6_although_no_image_would_show_it():
    model = ke.MobileNetV1(0.25, 32 / 224, shallow=True, classes=2)
    model.get_layer("block1_1_project_norm").activation = "relu"
    with pytest.raises(Altered, match="block1_1_project_norm"):
        checkpoint_of(model)


def test_an_unchanged_clone_passes(model):
    assert checkpoint_of(rewired(model, "stem_norm", changed()), as_classifier=True).weights


def test_every_road_uses_the_very_model_or_refuses(model, colours, tmp_path):
    clone = rewired(model, "stem_norm", changed(activation="relu6"))
    clone.save(path := tmp_path / "clone.keras")
    own = clone(CROPS).numpy()
    assert np.abs(own - model(CROPS)).max() > 0.01
    assert_allclose(open_classifier(path).run(CROPS), own, atol=1e-4)
    assert folded_model(clone, CROPS) is None
    kernel, bias = clone.get_layer("logits").get_weights()
    assert_allclose(softmax(pooled_features(clone)(CROPS) @ kernel + bias, axis=1), own, atol=1e-4)
    for refused in (
        lambda: ke.export(clone, tmp_path / "m.tflite"),
        lambda: ke.prune(clone, colours, tmp_path / "pruned"),
        lambda: ke.quantization_aware(clone, colours),
        lambda: ke.train(colours, tmp_path / "run", weights=path),
        lambda: ke.train(colours, tmp_path / "run", weights=None, teacher=clone),
    ):
        with pytest.raises(ke.UserError, match="'stem_norm'"):
            refused()


@pytest.mark.parametrize(
    "call",
    [changed(activation="swish"), lambda layer, x: keras.layers.GaussianNoise(0.5)(layer(x))],
)
def test_an_altered_frozen_front_is_not_folded(call):
    model = rewired(ke.MobileNetV1(0.25, 32 / 224, shallow=True, classes=2), "stem_norm", call)
    for layer in model.layers[:14]:
        layer.trainable = False
    assert split_at_frozen(model) == (None, model)


def test_folding_refuses_an_activation_that_it_does_not_know(model):
    checkpoint = checkpoint_of(model)
    text = checkpoint.description.to_json().replace('"swish"', '"gelu"')
    with pytest.raises(ke.UserError, match=r"'stem'.*'gelu'"):
        fold(Checkpoint(Description.from_json(text), checkpoint.weights))


def test_a_quantization_aware_model_with_more_layers_is_not_its_int8_layer(model, tmp_path):
    aware = ke.quantization_aware(model, (CROPS, None))
    wrapped = rewired(aware, "int8", lambda layer, x: layer(255 - x))
    assert_allclose(open_classifier(wrapped).run(CROPS), wrapped(CROPS), atol=0.02)
    with pytest.raises(ke.UserError, match="layer"):
        ke.export(wrapped, tmp_path / "m.tflite")


def test_probabilities_get_no_second_softmax(model):
    ending = keras.Model(model.input, keras.layers.Activation("linear")(model.output))
    assert_allclose(open_classifier(ending).run(CROPS), model(CROPS), atol=1e-4)


def test_logits_that_look_like_probabilities_get_their_softmax():
    model = ke.MobileNetV1(0.25, 32 / 224, shallow=True, classes=2, classifier_activation=None)
    model.get_layer("logits").set_weights([np.zeros((256, 2)), np.array([0.95, 0.05])])
    assert_allclose(keras_runner(model)(CROPS[:1])[0], softmax([0.95, 0.05]), atol=1e-3)


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "bfloat16"])
def test_half_precision_hides_no_change(dtype):
    model = ke.EfficientNet(seed=0, dtype=dtype, **OPTIONS)
    assert checkpoint_of(model, as_classifier=True).weights.kernels[STEM].dtype == "float32"
    model.get_layer("block3_1_se").activation = "hard_swish"
    with pytest.raises(Altered, match="block3_1_se"):
        checkpoint_of(model)
