"""What earlier releases stored still opens, and answers as it did. See `stored/make.py`."""

import json
import shutil
from pathlib import Path

import keras
import pytest
from stored.make import answers

import keras_effnet as ke

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("format-*.zip"))
RUNS = ["run", "pruned", "search/trial-00"]
FILES = ["efficientnet.keras", "aware.keras", "stock.keras", "model.onnx", "served"]
FILES += ["float.tflite", "half.tflite", "int8.tflite"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def recorded(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("recorded.json").read_bytes())


def assert_alike(model, expected, tolerance):
    assert answers(model) == [pytest.approx(row, abs=tolerance) for row in expected]


@pytest.mark.parametrize("name", RUNS + FILES)
def test_a_stored_model_answers_as_it_did(name, recorded):
    is_int8 = name in ("aware.keras", "int8.tflite")  # whose rounding depends on the processor
    assert_alike(
        name,
        recorded["answers"][name],
        0.03 if is_int8 else 1e-3 if name == "half.tflite" else 1e-4,
    )
    assert ke.info(name)["classes"] == 3


def test_a_stored_run_exports_and_knows_what_it_held_out(recorded):
    assert keras.saving.load_model("run/model.keras").name == ke.info("run")["model"]
    record = json.loads(Path("run/run.json").read_bytes())
    assert ke.evaluate("run", "data").items() >= {"images": record["images"]["validation"]}.items()
    assert ke.export("run", "float.tflite")["verified"]
    assert_alike("float.tflite", recorded["answers"]["run"], 1e-3)


def test_a_stored_search_has_nothing_left_to_do(recorded):
    found = ke.search("data", "search", **recorded["search"]["options"])
    assert found["trials"] == recorded["search"]["trials"]


def test_an_unfinished_run_ends_as_it_would_have(recorded):
    record = ke.train("data", "unfinished", resume=True, **recorded["unfinished"]["options"])
    assert record["resumed_from_step"] == 2 * record["settings"]["steps_per_epoch"]
    assert_alike("unfinished", recorded["unfinished"]["answers"], 0.03)
