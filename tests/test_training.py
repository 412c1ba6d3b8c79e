import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import COLOURS, picture, pixels, recipe, write_classes
from numpy.testing import assert_allclose, assert_array_equal
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.architecture.families import efficientnet
from keras_effnet.data.splits import load_data
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.training.calibration import refresh_statistics
from keras_effnet.training.finetuning import starting_network
from keras_effnet.training.optimizers import FusedAdamW
from keras_effnet.training.run import open_run
from keras_effnet.training.settings import default_settings


def test_a_run_learns_and_holds_its_files(run, colours):
    record = json.loads((run / "run.json").read_text())
    assert (record["format_version"], record["size"]) == (1, 32)
    assert record["crop"] in (0.875, 1)
    assert record["metrics"]["test"]["accuracy"] == 1
    assert (run / "labels.txt").read_text() == "blue\ngreen\nred\n"
    assert not list(run.glob(".*"))
    model = keras.saving.load_model(run / "model.keras")
    assert model.input_shape == (None, 32, 32, 3)
    assert all(layer.trainable for layer in model.layers)
    assert ke.evaluate(run, colours).items() >= record["metrics"]["test"].items()


def test_from_scratch_shortcut_blocks_start_by_adding_nothing(colours):
    start = starting_point(efficientnet(scaling=ke.Scaling(depth=0.5, width=0.1)), None)
    settings = default_settings(start, load_data(colours, start, size=32))
    model, blocks = starting_network(start, settings), start.architecture.blocks
    silent = [not np.any(model.get_layer(f"{b.name}_project_norm").gamma) for b in blocks]
    assert silent == [block.shortcut for block in blocks] and any(silent)


@pytest.mark.fused_kernels
def test_test_images_never_steer_training_and_seeds_repeat(run, colours, tmp_path):
    shutil.copytree(colours / "train", tmp_path / "data")
    train(tmp_path / "data", tmp_path / "run", **TINY)
    first, second = (keras.saving.load_model(f / "model.keras") for f in (run, tmp_path / "run"))
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


def test_one_epoch_from_an_earlier_run_is_accurate_on_new_classes(run, tmp_path):
    classes = {"left": COLOURS["red"], "right": COLOURS["blue"]}
    images = np.stack([picture(c, seed=i) for i in range(20) for c in classes.values()])
    labels = list(classes) * 20
    record = train((images, labels), tmp_path / "run", weights=run, epochs=1)
    assert record["model"] == "mobilenet-v1-0.25"
    assert ke.evaluate(tmp_path / "run", (images, labels))["accuracy"] >= 0.9


@pytest.mark.fused_kernels
def test_refreshed_statistics_are_those_of_the_data():
    x = pixels(32, 16, 16, 3)
    x[:16] /= 4
    model = ke.MobileNetV1(0.25, shallow=True, input_shape=(16, 16, 3))
    refresh_statistics(model, tf.data.Dataset.from_tensor_slices((x, x)).batch(16))
    inputs = keras.Model(model.input, model.get_layer("stem_conv").output)(x).numpy()
    norm = model.get_layer("stem_norm")
    assert_allclose(norm.moving_mean, inputs.mean(axis=(0, 1, 2)), atol=1e-5)
    assert_allclose(norm.moving_variance, inputs.var(axis=(0, 1, 2)), rtol=1e-3)
    assert norm.momentum == 0.99


def test_an_existing_or_claimed_folder_is_never_overwritten(run, colours, tmp_path):
    before = (run / "model.keras").read_bytes()
    with pytest.raises(ke.UserError, match="never overwritten"):
        train(colours, run, **TINY)
    assert (run / "model.keras").read_bytes() == before
    with open_run(tmp_path / "busy"), pytest.raises(ke.UserError, match="Another run"):
        train(colours, tmp_path / "busy", **TINY)


@pytest.mark.parametrize("option", ["epochs", "batch_size", "size", "learning_rate"])
def test_a_refused_run_leaves_no_folder(option, colours, tmp_path):
    with pytest.raises(ke.UserError, match=option):
        train(colours, tmp_path / "run", **{**TINY, option: 0})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-2.1, 2.6), (0, 65535)])
def test_scaled_arrays_are_refused_with_their_range(low, high, run, tmp_path):
    images = np.linspace(low, high, 4 * 8 * 8 * 3).reshape(4, 8, 8, 3)
    for attempt in (
        lambda: ke.predict(run, images),
        lambda: ke.evaluate(run, (images, [0, 1, 2, 0])),
        lambda: train((images, [0, 1, 0, 1]), tmp_path / "run", **TINY),
    ):
        with pytest.raises(ke.UserError, match=f"range from {low} to"):
            attempt()


def test_predict_treats_files_and_arrays_alike(run, colours):
    from_file = ke.predict(run, colours / "test" / "red" / "0.png")[0]
    image = picture(COLOURS["red"], seed=[1, 0])
    for same in (image, np.asarray(image), np.asarray(image, "float32")[None]):
        assert ke.predict(run, same)[0] == {**from_file, "path": "array[0]"}


@pytest.mark.end_to_end
@pytest.mark.usefixtures("b0_checkpoint")
def test_the_recipe_writes_a_run(tmp_path):
    data = write_classes(tmp_path / "data", 6)
    recipe("finetune", data, tmp_path / "run", "--epochs", 4)
    assert ke.evaluate(tmp_path / "run", data)["accuracy"] > 0.9


def test_fused_adamw_equals_keras_adamw():
    def trained(optimizer):
        variables = [
            keras.Variable(pixels(3, 4), name="kernel"),
            keras.Variable(pixels(4), name="bias"),
        ]
        for step in range(5):
            gradients = [tf.constant(pixels(*v.shape, seed=step) - 128) for v in variables]
            optimizer.apply(gradients, variables)
        return np.concatenate([variable.numpy().ravel() for variable in variables])

    stock = keras.optimizers.AdamW(0.1, weight_decay=0.05)
    stock.exclude_from_weight_decay(var_names=["bias"])
    assert_allclose(trained(FusedAdamW(0.1, kernel_decay=0.05)), trained(stock), atol=1e-4)
