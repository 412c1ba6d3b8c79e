"""The papers' recipes against values worked out by hand, and each script's smoke test."""

import ast
import json
import re
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import COLOURS, picture, pixels, recipe, save
from numpy.testing import assert_allclose
from tiny import few_blocks

import keras_effnet as ke
from keras_effnet import recipes
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.training.finetuning import optimizer_for
from keras_effnet.training.optimizers import PaperRMSprop
from keras_effnet.training.settings import paper_settings
from keras_effnet.tuning.isolation import Processes

IMAGENET = 1_281_167
RECIPES = Path(__file__).parents[1] / "recipes"


def test_the_efficientnet_schedule():
    settings = paper_settings("efficientnet", efficientnet(0), IMAGENET, replicas=8)
    assert (settings.steps_per_epoch, settings.accumulation, settings.average) == (625, 2, 0.9999)
    steps = [0, 625, 3124, 3125, 4499, 4500, 350 * 625 - 1]
    rates = [0, 0.0256, 0.12795904, 0.1204352, 0.1204352, 0.116822144, 0.128 * 0.97**145]
    assert_allclose([optimizer_for(settings)._learning_rate(s) for s in steps], rates, rtol=1e-5)


def test_the_mobilenet_schedule():
    settings = paper_settings("mobilenet", mobilenet_v1(), IMAGENET)
    assert (settings.epochs, settings.steps_per_epoch, settings.accumulation) == (500, 312, 32)
    rates = [optimizer_for(settings)._learning_rate(step) for step in (780, 1560, 2339, 2340)]
    assert_allclose(rates, [0.128, 0.2262016, 0.2262016, 0.212629504], rtol=1e-5)


def test_rmsprop_takes_the_papers_steps():
    weight, optimizer = keras.Variable([2.0]), PaperRMSprop(0.1, l2=0.25)
    optimizer.apply([tf.constant([0.5])], [weight])
    # The gradient is 0.5 + 0.25 x 2 = 1, the accumulator 0.9 + 0.1 = 1, the move 0.1 / √1.001.
    assert_allclose(weight.numpy(), 2 - 0.09995004, rtol=1e-6)
    optimizer.apply([tf.constant([2 - 0.25 * 1.90004996])], [weight])
    # Now 2 and 0.9 + 0.4 = 1.3: the move is 0.9 x 0.09995004 + 0.2 / √1.301.
    assert_allclose(weight.numpy(), 1.90004996 - 0.08995504 - 0.17534418, rtol=1e-6)


@pytest.mark.parametrize("decays_depthwise", [True, False])
def test_l2_spares_batch_norm_and_mobilenets_depthwise_kernels(decays_depthwise):
    model = ke.MobileNetV1(0.25, shallow=True, classes=2)
    weights = model.trainable_weights
    for weight in weights:
        weight.assign(np.ones(weight.shape))
    PaperRMSprop(0.1, 0.5, decays_depthwise).apply([tf.zeros(w.shape) for w in weights], weights)
    for weight in weights:
        is_spared = "_norm" in weight.path or ("depthwise" in weight.path and not decays_depthwise)
        assert (weight.numpy() == 1).all() == is_spared, weight.path


def small_model():
    inputs = keras.Input((4, 4, 3))
    x = keras.layers.Conv2D(4, 1, kernel_initializer=keras.initializers.GlorotNormal(0))(inputs)
    x = ke.layers.FusedBatchNormalization("swish", momentum=0.5)(x)
    x = keras.layers.GlobalAveragePooling2D()(x)
    model = keras.Model(inputs, keras.layers.Dense(2, "softmax", kernel_initializer="identity")(x))
    model.compile(keras.optimizers.SGD(0.5), "categorical_crossentropy", metrics=["accuracy"])
    return model


BATCH = pixels(8, 4, 4, 3) / 255, np.eye(2, dtype="float32")[np.arange(8) % 2]


def test_the_trainers_step_is_kerass():
    ours, stock = small_model(), small_model()
    found = ke.Trainer(ours).fit(*BATCH, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    expected = stock.fit(*BATCH, batch_size=4, epochs=2, shuffle=False, verbose=0).history
    assert found == {name: pytest.approx(values) for name, values in expected.items()}
    for a, b in zip(ours.get_weights(), stock.get_weights(), strict=True):
        assert_allclose(a, b, atol=1e-6)


def test_the_average_warms_up_and_includes_the_statistics():
    model = small_model()
    trainer, expected = ke.Trainer(model, average=0.26), model.get_weights()
    for decay in (2 / 11, 3 / 12, 0.26):
        trainer.fit(*BATCH, batch_size=8, verbose=0)
        pairs = zip(expected, model.get_weights(), strict=True)
        expected = [decay * average + (1 - decay) * weight for average, weight in pairs]
    validated = trainer.evaluate(*BATCH, verbose=0, return_dict=True)
    trainer.adopt_average()
    for a, b in zip(model.get_weights(), expected, strict=True):
        assert_allclose(a, b, atol=1e-6)
    assert validated == pytest.approx(model.evaluate(*BATCH, verbose=0, return_dict=True))


def test_accumulation_keeps_the_batchs_update():
    models = [small_model(), small_model()]
    for model, parts in zip(models, (1, 4), strict=True):
        model.layers[2].trainable = False
        ke.Trainer(model, accumulation=parts).fit(*BATCH, batch_size=8, epochs=2, verbose=0)
    for a, b in zip(*(model.get_weights() for model in models), strict=True):
        assert_allclose(a, b, atol=1e-6)


def test_several_steps_an_execution_stop_at_each_epochs_end():
    models, batches = [small_model(), small_model()], tf.data.Dataset.from_tensor_slices(BATCH)
    for model, together in zip(models, (1, 3), strict=True):
        trainer = ke.Trainer(model, steps_per_execution=together)
        options = {"epochs": 2, "steps_per_epoch": 5, "validation_data": batches.batch(3)}
        history = trainer.fit(batches.repeat().batch(2, True), verbose=0, **options).history
        assert trainer.step == model.optimizer.iterations.numpy() == 10
        assert history["val_loss"][-1] == pytest.approx(model.evaluate(*BATCH, verbose=0)[0])
    for a, b in zip(*(model.get_weights() for model in models), strict=True):
        assert_allclose(a, b, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("imagenet_efficientnet", ["--phi", -10]),
        ("imagenet_mobilenet", ["--alpha", 0.25, "--rho", 0.15]),
    ],
)
@few_blocks()
def test_the_imagenet_recipes_run(name, size, colours, tmp_path):
    options = ["--data", colours, "--epochs", 2, "--batch-size", 16, "--accumulation", 2]
    recipe(name, tmp_path, *size, *options)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["optimizer"] == "rmsprop"
    assert record["crop"] == record["size"] / (record["size"] + 32)
    assert np.isfinite(record["history"]["val_loss"]).sum() == 2


def test_the_small_image_recipe_learns(tmp_path):
    for name, colour in COLOURS.items():
        for index in range(20):
            save(picture(colour, (28, 28), index), tmp_path / "data" / name / f"{index}.png")
    recipe("small_images", tmp_path / "data", tmp_path / "run", "--epochs", 20)
    assert ke.evaluate(tmp_path / "run", tmp_path / "data")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("name", "options", "plot", "first_word"),
    [
        (
            "sweep_alpha_rho",
            ["--weights", "none", "--base-size", 56, "--trials", 1],
            "alpha-rho",
            "alpha",
        ),
        ("compare_scaling", ["--times", 1], "scaling", "baseline"),
    ],
)
@few_blocks()
def test_the_experiments_draw_their_plots(
    name, options, plot, first_word, colours, tmp_path, monkeypatch
):
    monkeypatch.setattr(Processes, "run", lambda self, job, title: job())
    printed = recipe(name, colours, tmp_path, "--epochs", 1, *options)
    assert [line.split()[0] for line in printed.splitlines()] == [first_word]
    assert (tmp_path / f"{plot}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.py")), ids=lambda path: path.stem)
def test_a_recipe_uses_only_public_names(path):
    public = {"keras_effnet": {*ke.__all__, "recipes"}, "keras_effnet.recipes": {*recipes.__all__}}
    public |= {"ke": public["keras_effnet"], "recipes": public["keras_effnet.recipes"]}
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_effnet"):
            assert {alias.name for alias in node.names} <= public.get(node.module, set())
        elif isinstance(node, ast.Import):
            assert not any(alias.name.startswith("keras_effnet.") for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in public:
            assert node.attr in public[node.value.id]


def test_the_reference_lists_every_public_name():
    page = (RECIPES.parent / "docs" / "api.md").read_text("utf-8")
    names = [*(f"ke.{name}" for name in ke.__all__), *recipes.__all__]
    assert [name for name in names if not re.search(rf"`{name}\b", page)] == []


@few_blocks()
def test_mistakes_in_a_script_are_named(colours, tmp_path):
    initial = recipes.starting_point(architecture := recipes.mobilenet_v1(0.25, 32 / 224))
    splits = recipes.load_data(colours, initial)
    settings = recipes.default_settings(initial, splits)
    with recipes.open_run(tmp_path) as run:
        for mistake, message in [
            (lambda: recipes.load_data(colours, architecture), "takes a starting_point"),
            (lambda: replace(settings, optimizer="sgd"), "'adamw', 'rmsprop'"),
            (
                lambda: run.build(initial, splits, replace(settings, accumulation=3)),
                "multiple of 3",
            ),
            (run.save, "nothing to save"),
        ]:
            with pytest.raises(ke.UserError, match=message):
                mistake()
        run.build(initial, splits, replace(settings, epochs=1))
        run.start()
        run.fit()
        run.model.get_layer("stem_norm").activation = "tanh"
        with pytest.raises(ke.UserError, match="'stem_norm'"):
            run.save()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.npz"]
