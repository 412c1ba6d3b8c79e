import json
import re
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import COLOURS, enliven, picture, pixels, python, recipe, save
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import keras_effnet as ke
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.sources import list_data
from keras_effnet.evaluation.classifier import open_classifier
from keras_effnet.evaluation.samples import choose_samples
from keras_effnet.exporting import formats
from keras_effnet.exporting.comparison import Comparison
from keras_effnet.modeling.checking import checkpoint_of
from keras_effnet.modeling.simulation import Int8Network
from keras_effnet.quantization.equalising import choose_gains
from keras_effnet.quantization.ranges import measure
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.quantized import QuantParams
from keras_effnet.runtime.runners import litert_runner
from keras_effnet_cli import text

RECIPES = Path(__file__).parents[1] / "recipes"
SMALL = {"classes": 4, "input_shape": (45, 45, 3), "seed": 0}
NARROW = ke.Scaling(depth=0.5, width=0.25)
MODELS = {
    "efficientnet": lambda: ke.EfficientNet(scaling=NARROW, **SMALL),
    "lite": lambda: ke.EfficientNet(scaling=NARROW, lite=True, **SMALL),
    "symmetric": lambda: ke.EfficientNet(
        scaling=NARROW, conventions=ke.Conventions(padding="symmetric", epsilon=1e-5), **SMALL
    ),
    "mobilenet": lambda: ke.MobileNetV1(0.25, shallow=True, **SMALL),
}
CROPS = pixels(6, 45, 45, 3).astype("uint8")


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return enliven(MODELS[request.param]())


@pytest.fixture(scope="module")
def int8(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "int8.tflite"
    return path, ke.export(run, path, precision="int8")


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [
        ("m.tflite", "float32", 1e-3),
        ("m.tflite", "float16", 5e-2),
        ("m.onnx", "float32", 1e-3),
        ("m.keras", "float32", 1e-3),
    ],
)
def test_float_formats_answer_as_the_model_does(model, name, precision, tolerance, tmp_path):
    formats.write(tmp_path / name, checkpoint_of(model), precision, None)
    expected = model(CROPS).numpy()
    assert expected.std(axis=0).max() > 0.005
    assert_allclose(open_classifier(tmp_path / name).run(CROPS), expected, atol=tolerance)


def test_equalisation_is_exact_in_float(model):
    checkpoint = checkpoint_of(model)
    graph = fold(checkpoint)
    gains = choose_gains(graph, measure(graph, CROPS), share=1)
    assert any((gain != 1).any() for gain in gains.values())
    found = litert_runner(to_litert(fold(checkpoint, gains)))(CROPS)
    assert_allclose(found, model(CROPS), atol=1e-3)


def test_int8_is_checked_small_and_whole(int8, run, colours):
    path, result = int8
    assert (result["images"], result["accuracy"], result["agreement"]) == (24, 1, 1)
    assert result["bytes"] == path.stat().st_size < result["float_bytes"] / 3.2
    assert "CONV_2D v3" in text.exported(result)
    assert result["verified"] is False  # so few images could hide a loss
    assert re.search(r"not verified: the loss is -?[\d.]+ to [\d.]+ points", text.exported(result))
    interpreter = Interpreter(str(path))
    (image,) = interpreter.get_input_details()
    assert (image["dtype"], list(image["shape"])) == (np.uint8, [1, 32, 32, 3])
    assert sum(t["dtype"] == np.float32 for t in interpreter.get_tensor_details()) == 3
    assert zipfile.ZipFile(path).read("labels.txt") == (run / "labels.txt").read_bytes()
    assert ke.evaluate(path, colours)["accuracy"] == 1
    assert ke.info(path) == ke.info(run)


def test_the_device_example_needs_neither_keras_nor_us(int8, colours):
    photo = colours / "test/green/0.png"
    result = python("-X", "importtime", RECIPES / "run_on_device.py", int8[0], photo)
    assert result.stdout.startswith("green "), result.stderr
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "ai_edge_litert" in imported
    assert not imported & {"keras", "keras_effnet", "tensorflow"}


def test_saved_model_and_stock_keras_load_without_this_package(run, colours, tmp_path):
    for name in ("served", "served", "stock.keras"):
        assert ke.export(run, tmp_path / name)["largest_difference"] < 1e-4
    assert ke.predict(tmp_path / "served", colours / "test/red/0.png")[0]["label"] == "red"
    script = """
import keras, numpy, sys, tensorflow
x = numpy.full((2, 32, 32, 3), (200, 50, 40), "float32")
served = tensorflow.saved_model.load("served")
for model in keras.saving.load_model("stock.keras"), served.serve:
    print(numpy.argmax(model(x)[0]))
assert "keras_effnet" not in sys.modules
"""
    result = python("-c", script, cwd=tmp_path)
    assert (result.returncode, result.stdout.split()) == (0, ["2", "2"]), result.stderr


def test_a_mixed_precision_model_exports_without_data(tmp_path):
    model = enliven(ke.MobileNetV1(0.25, shallow=True, dtype="mixed_bfloat16", **SMALL))
    result = ke.export(model, tmp_path / "m.tflite")
    assert (result["real_images"], result["verified"]) == (False, True)
    with pytest.raises(ke.UserError, match="int8 needs --data"):
        ke.export(model, tmp_path / "m.tflite", precision="int8")


def test_a_flat_folder_calibrates_and_no_image_is_used_twice(run, tmp_path):
    for index, colour in enumerate(list(COLOURS.values()) * 8):
        save(picture(colour, seed=index % 12), tmp_path / "flat" / f"{index}.png")
    listing = list_data(tmp_path / "flat", needs_labels=False)
    samples = choose_samples(listing, open_classifier(run).description, Fingerprints())
    hashes = [
        p.pixel_hash for part in (samples.fitting, samples.verification) for p in part.pictures
    ]
    assert len(hashes) == len(set(hashes)) == 12
    result = ke.export(run, tmp_path / "m.tflite", precision="int8", data=tmp_path / "flat")
    assert (result["accuracy"], result["agreement"]) == (None, 1)


def test_a_failed_export_tries_every_method_and_keeps_the_earlier_file(
    int8, run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(Comparison, "fault", lambda self, max_drop: "it is too poor")
    earlier = shutil.copy(int8[0], tmp_path)
    with pytest.raises(ke.UserError, match=r"too poor\. The worst layers are \w+ \(\d+%\)"):
        ke.export(run, earlier, precision="int8")
    assert "After quantization-aware training" in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [int8[0].read_bytes()]


def test_targets_that_would_lose_something_are_refused(run, colours, tmp_path):
    for target, options, message in [
        (run / "model.keras", {}, "not an earlier export"),
        (colours, {}, "not an earlier export"),
        (tmp_path / "m.h5", {}, r"\.tflite, \.onnx or \.keras"),
        (tmp_path / "m.onnx", {"precision": "int8"}, r"for \.tflite"),
    ]:
        with pytest.raises(ke.UserError, match=message):
            ke.export(run, target, **options)


def test_an_altered_model_is_run_as_it_is_and_not_exported(tmp_path):
    base = enliven(MODELS["mobilenet"]())
    model = keras.Model(base.input, keras.layers.Dense(4, name="own")(base.output), name=base.name)
    assert_allclose(open_classifier(model).run(CROPS), tf.nn.softmax(model(CROPS)), atol=1e-6)
    with pytest.raises(ke.UserError, match=r"model\.export"):
        ke.export(model, tmp_path / "m.tflite")


def test_a_changed_or_damaged_file_is_not_served_from_memory(int8, colours, tmp_path):
    path, photo = Path(shutil.copy(int8[0], tmp_path)), colours / "test/red/0.png"
    assert ke.predict(path, photo)[0]["label"] == "red"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ke.UserError, match="damaged"):
        ke.predict(path, photo)


def test_the_simulation_computes_what_the_file_does(model):
    images = pixels(32, 45, 45, 3, seed=3).astype("uint8")
    simulated = ke.quantization_aware(model, (images, np.arange(32) % 4))
    from_file = open_classifier(simulated).run(images)
    rounding = np.abs(from_file - model(images)).mean()
    assert np.abs(from_file - simulated(images)).mean() < rounding < 0.1


def test_a_quantization_aware_model_trains_saves_and_exports(run, colours, tmp_path):
    model = ke.quantization_aware(run)
    images = np.stack([picture(c, (32, 32), i) for i in range(8) for c in COLOURS.values()])
    swapped = np.tile([1, 0, 2], 8)
    model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy")
    model.fit(images, swapped, epochs=60, shuffle=False, verbose=0)
    model.save(tmp_path / "aware.keras")
    assert_array_equal(keras.saving.load_model(tmp_path / "aware.keras")(images), model(images))
    assert (
        ke.export(tmp_path / "aware.keras", tmp_path / "m.tflite", data=colours)["agreement"] == 1
    )
    assert_array_equal(open_classifier(tmp_path / "m.tflite").run(images).argmax(axis=1), swapped)


def test_the_recipe_writes_an_int8_file(run, colours, tmp_path):
    assert "Accuracy 100.0%" in recipe(
        "quantize", run, colours, tmp_path / "m.tflite", "--steps", 2
    )
    assert (
        json.loads(zipfile.ZipFile(tmp_path / "m.tflite").read("preprocessing.json"))["size"] == 32
    )


@given(st.floats(-300, 300), st.floats(0, 300), st.floats(0, 1))
def test_quantization_holds_zero_and_rounds_within_a_step(low, width, share):
    params, value = QuantParams.spanning(low, low + width), np.array(low + share * width)
    assert -128 <= params.zero_point <= 127
    assert (
        abs((int(params.integers(value)) - params.zero_point) * params.scale - value)
        <= 0.51 * params.scale
    )


@pytest.mark.end_to_end
@pytest.mark.usefixtures("b0_checkpoint")
def test_b0_keeps_its_answers_in_int8(shared_data, tmp_path):
    photos = sorted((shared_data / "imagenet-photos" / "images").iterdir())[:200]
    (tmp_path / "photos").mkdir()
    for photo in photos:
        shutil.copy(photo, tmp_path / "photos")
    result = ke.export(
        "efficientnet-b0", tmp_path / "b0.tflite", precision="int8", data=tmp_path / "photos"
    )
    assert result["agreement"] >= 0.92
    assert result["float_bytes"] / result["bytes"] >= 3.3


def test_an_unknown_operation_is_refused(run):
    config = ke.quantization_aware(run).get_layer("int8").get_config()
    config["layout"] = config["layout"].replace('"op": "mean"', '"op": "median"')
    with pytest.raises(ValueError, match="median"):
        Int8Network.from_config(config).quantized()
