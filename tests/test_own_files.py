"""A command replaces only what it wrote itself, and names any file that it cannot use."""

import csv
import json
import os
import shutil

import pytest
from helpers import COLOURS, command, enliven, picture, save

import keras_effnet as ke
from keras_effnet.runs import read_record


def test_predict_replaces_only_its_own_unedited_table(run, colours, tmp_path):
    table, photos = tmp_path / "labels.csv", colours / "test"
    for _ in range(2):
        results = ke.predict(run, photos, csv=table)
    written = table.read_bytes()
    *_, last = csv.reader(written.decode("utf-8-sig").splitlines())
    assert float(last[2]) == pytest.approx(results[-1]["probability"], abs=2e-6)
    for content in (b"path,label\n1.png,a\n", written.replace(b",red,", b",blue,", 1), b"x"):
        table.write_bytes(content)
        with pytest.raises(ke.UserError, match=r"labels\.csv exists and is not an earlier predict"):
            ke.predict(run, photos, csv=table)
        assert table.read_bytes() == content


def test_evaluate_replaces_only_its_own_page(run, colours, tmp_path):
    for _ in range(2):
        ke.evaluate(run, colours, report=tmp_path / "page.html")
    (tmp_path / "index.html").write_text("<p>Mine")
    for page in (tmp_path / "index.html", run / "report.html"):
        with pytest.raises(ke.UserError, match="not an earlier evaluate"):
            ke.evaluate(run, colours, report=page)


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx"])
def test_an_export_is_replaced_only_while_it_is_whole(name, run, colours, tmp_path):
    for _ in range(2):
        ke.export(run, path := tmp_path / name)
    whole = path.read_bytes()
    for start in (0, len(whole) // 2, len(whole) - 2000):
        path.write_bytes(whole[:start] + bytes(1000) + whole[start + 1000 :])
        with pytest.raises(ke.UserError, match=f"{name} is damaged"):
            ke.predict(path, colours / "test/red/0.png")
    for content in (b"someone else's", whole[:5000] + b"edited" + whole[5000:], whole + b"\x72\0"):
        path.write_bytes(content)
        with pytest.raises(ke.UserError, match="not an earlier export"):
            ke.export(run, path)
        assert path.read_bytes() == content


def test_a_saved_model_folder_with_more_in_it_is_kept(run, tmp_path):
    for name in ("assets.extra/keras_effnet.json", "saved_model.pb", "notes.txt"):
        (path := tmp_path / "served" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    with pytest.raises(ke.UserError, match="not an earlier export"):
        ke.export(run, tmp_path / "served")


def test_overlays_take_any_name_and_are_never_data(run, tmp_path):
    save(picture(), tmp_path / "red" / f"{'猫' * 82}ab.png")
    for _ in range(2):
        (result,) = ke.predict(run, tmp_path, gradcam=tmp_path / "red")
    assert result["gradcam"].endswith("猫-2.gradcam.jpg")
    assert ke.check(tmp_path)["images"] == 1


@pytest.mark.parametrize("content", [b'{"data": "pho', b"[]", b"\0" * 9, b""])
def test_a_damaged_record_is_named(content, run, tmp_path):
    (shutil.copytree(run, tmp_path / "run") / "run.json").write_bytes(content)
    with pytest.raises(ke.UserError, match=r"run\.json is damaged"):
        ke.export(tmp_path / "run", tmp_path / "m.tflite")


def test_a_damaged_model_is_named(run, colours, tmp_path):
    whole = (run / "model.keras").read_bytes()
    middle = len(whole) // 2
    (path := tmp_path / "m.keras").write_bytes(whole[:middle] + b"?" * 99 + whole[middle + 99 :])
    with pytest.raises(ke.UserError, match=r"m\.keras is damaged"):
        ke.predict(path, colours / "test/red/0.png")


def test_names_read_alike_under_a_locale_that_is_not_utf_8(tmp_path):
    names = ["é", "猫"]
    enliven(ke.MobileNetV1(0.25, 32 / 224, class_names=names)).save(tmp_path / "m.keras")
    for name, colour in zip(names, COLOURS.values(), strict=False):
        save(picture(colour), tmp_path / "data" / name / "写真.png")
    (tmp_path / "data/猫/壊.png").touch()
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = "evaluate", "m.keras", "data", "--json", "--report", "page.html"
    result = command(*arguments, env=env, cwd=tmp_path)
    assert "data/猫/壊.png" in result.stderr
    found = json.loads(result.stdout)
    assert [row["label"] for row in found["per_class"]] == names
    assert found["bad_files"][0]["path"] == "data/猫/壊.png"
    assert "写真.png" in (tmp_path / "page.html").read_text("utf-8")


def test_a_record_is_checked_only_if_it_is_ours(run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "run.json"
    record = json.loads(path.read_bytes())
    for change, message in (
        ({"size": "x"}, "damaged"),
        ({"size": [], "format_version": 2}, "Upgrade"),
    ):
        path.write_text(json.dumps(record | change))
        with pytest.raises(ke.UserError, match=message):
            read_record(path.parent)
    path.write_text(json.dumps(record | {"mine": 1}))
    assert read_record(path.parent) == record | {"mine": 1}
    path.write_text('{"data": ["another program\'s"]}')
    assert ke.export(path.parent, tmp_path / "m.tflite")["verified"]
