"""Exported files in real runtimes. `.ci/run` installs those and names their folder."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import enliven, pixels
from numpy.testing import assert_allclose

import keras_effnet as ke
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.checking import checkpoint_of

RUNTIMES = os.environ.get("KERAS_EFFNET_RUNTIMES")
pytestmark = [
    pytest.mark.end_to_end,
    pytest.mark.skipif(not RUNTIMES, reason="only .ci/run installs the runtimes"),
]
NAMES, PICTURES = ["a cat", "猫", "zebra, striped"], pixels(8, 64, 64, 3).astype("uint8")
OPTIONS = {"class_names": NAMES, "input_shape": (64, 64, 3), "seed": 0}


@pytest.fixture(scope="module", params=["efficientnet", "mobilenet"])
def model(request):
    """With no crop, so that a picture of the input's size is already framed."""
    if request.param == "efficientnet":
        model = ke.EfficientNet(scaling=ke.Scaling(depth=0.5, width=0.25), **OPTIONS)
    else:
        symmetric = ke.Conventions(padding="symmetric")
        model = ke.MobileNetV1(0.25, shallow=True, conventions=symmetric, **OPTIONS)
    checkpoint = checkpoint_of(enliven(model))
    return build(checkpoint.with_framing(replace(checkpoint.architecture.framing, crop=1.0)))


def answers_in(runtime, path):
    np.save(pictures := path.with_suffix(".npy"), PICTURES)
    script = Path(__file__).with_name("in_runtime.py")
    command = [Path(RUNTIMES, runtime, "bin", "python"), script, path, pictures]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def predicted(path):
    results = ke.predict(path, PICTURES, top_k=3)
    rows = [{guess["label"]: guess["probability"] for guess in x["top"]} for x in results]
    assert np.std([row["猫"] for row in rows]) > 0.005
    return rows


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_mediapipe_names_the_classes_and_answers_as_predict_does(model, precision, tmp_path):
    data = pixels(24, 64, 64, 3, seed=1), None
    ke.export(model, path := tmp_path / "m.tflite", precision=precision, data=data, max_drop=100)
    for found, expected in zip(answers_in("mediapipe", path), predicted(path), strict=True):
        assert found == pytest.approx(expected, abs=1e-4)


def test_opencv_answers_as_predict_does(model, tmp_path):
    ke.export(model, path := tmp_path / "m.onnx")
    expected = [[row[name] for name in NAMES] for row in predicted(path)]
    for runtime in ("opencv-4.10", "opencv-4.12"):
        assert_allclose(answers_in(runtime, path), expected, atol=1e-4)
