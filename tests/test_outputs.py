import csv
import re
import shutil
from html.parser import HTMLParser

import keras
import numpy as np
import pytest
from helpers import COLOURS, enliven, picture, pixels, save, write_classes
from numpy.testing import assert_allclose
from PIL import Image
from scipy.special import softmax
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.architecture.description import Framing
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.evaluation.scores import Scores
from keras_effnet.training.calibration import best_temperature, calibrate, rare_class_offsets
from keras_effnet_cli import text

HOSTILE = ["<script>alert(1)", "=1+1", '"><img src=x>']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_a_run_has_a_self_contained_report(run):
    page = Page(run / "report.html")
    headings = [
        "Learning curves",
        "Confusion matrix",
        "Where the model looked",
        "Cost of one image",
    ]
    assert set(headings) <= set(page.text)
    assert page.links
    assert all(link.startswith("data:image/") for link in page.links)


def test_names_stay_text_in_the_page_and_the_csv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = enliven(ke.MobileNetV1(0.25, class_names=HOSTILE, input_shape=(32, 32, 3), seed=0))
    for name in HOSTILE:
        save(picture(), tmp_path / "@data" / name / "<script>.png")
    ke.evaluate(model, "@data", report="page.html")
    page = Page(tmp_path / "page.html")
    assert "script" not in page.tags
    assert "x" not in page.links
    assert {*HOSTILE, "<script>.png"} <= set(page.text)

    ke.predict(model, "@data", top_k=5, csv="out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert header[:5] == ["path", "label", "probability", "label_2", "probability_2"]
    assert [row[0][:6] for row in rows] == ["'@data"] * 3
    assert set(rows[0][1::2]) == {HOSTILE[0], "'=1+1", HOSTILE[2]}


def test_predict_outlives_a_bad_file_and_keeps_every_overlay(run, colours, tmp_path, capsys):
    (bad := tmp_path / "bad.jpg").write_bytes(b"\xff\xd8\xff")
    inputs = [colours / "test/red/0.png", bad, colours / "test/blue/0.png"]
    results = ke.predict(run, *inputs, top_k=2, gradcam=tmp_path / "maps")
    assert [result["label"] for result in results] == ["red", "blue"]
    assert results[0]["top"][0]["probability"] > results[0]["top"][1]["probability"]
    assert len({Image.open(result["gradcam"]).tobytes() for result in results}) == 2
    assert "bad.jpg" in capsys.readouterr().err
    with pytest.raises(ke.UserError, match="No image could be read"):
        ke.predict(run, bad)
    with pytest.raises(ke.UserError, match=r"ends in \.csv"):
        ke.predict(run, inputs[0], csv=inputs[2])


@pytest.mark.parametrize("temperature", [0.4, 3])
def test_calibration_recovers_a_known_temperature(temperature):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(4000, 5))
    labels = np.array([random.choice(5, p=row) for row in softmax(logits, axis=1)])
    assert best_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_prove_certainty():
    logits = np.eye(3)[[0, 1, 2] * 6] * 2
    confidence = softmax(logits / best_temperature(logits, logits.argmax(1)), axis=1).max()
    assert confidence == pytest.approx(19 / 20, abs=0.005)


def test_only_rare_classes_get_a_head_start_and_it_is_bounded():
    offsets = rare_class_offsets(np.repeat([0, 1, 2, 3], [900, 200, 70, 1]), label_smoothing=0.1)
    assert_allclose(offsets, [0, 0, np.log(4), 0.6 * np.log(0.925 / 0.025)], rtol=1e-5)


def test_scores_by_hand():
    scores = Scores((None,) * 4, np.array([0, 0, 0, 1]), np.array([0, 0, 0, 0]), np.full(4, 0.95))
    expected = {"accuracy": 0.75, "balanced_accuracy": 0.5, "calibration_error": 0.2, "images": 4}
    assert scores.summary() == pytest.approx(expected)
    assert scores.per_class("ab")[0] == {"label": "a", "images": 3, "precision": 0.75, "recall": 1}


def test_check_finds_what_is_wrong_and_changes_nothing(tmp_path):
    write_classes(tmp_path / "train", 3)
    save(picture(COLOURS["red"], seed=[0, 0]), tmp_path / "train/blue/mislabelled.bmp")
    save(picture(size=(200, 100)), tmp_path / "test/purple/new.png")
    shutil.copy(tmp_path / "train/green/1.png", tmp_path / "test/purple/leak.png")
    shutil.copy(tmp_path / "train/blue/2.png", tmp_path / "train/blue/2 copy.png")
    (tmp_path / "train/red/empty.png").touch()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    found = ke.check(tmp_path)
    assert found["classes"]["blue"] == {"train": 5, "test": 0}
    assert found["sizes"] == {"smallest": [80, 72], "median": [80, 72], "largest": [200, 100]}
    kinds = ("bad_files", "duplicates", "conflicting_labels", "across_splits")
    assert [len(found[kind]) for kind in kinds] == [1, 3, 2, 1]
    assert re.search(r"empty\.png: it is empty.*leak\.png.*'purple'", text.findings(found), re.S)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_one_image_a_class_trains_without_validation(tmp_path):
    record = train(write_classes(tmp_path / "data", 1), tmp_path / "run", **TINY)
    assert (record["images"]["train"], record["metrics"]) == (3, {})
    assert "3 training images" in "".join(Page(tmp_path / "run/report.html").text)


def test_the_crop_widens_when_the_evidence_is_at_the_edge():
    images, labels = pixels(40, 64, 64, 3) / 4, np.arange(40) % 2
    images[labels == 1, :2] = 255
    image = keras.Input((None, None, 3))
    head = keras.layers.Dense(2, name="logits")
    model = keras.Model(image, head(keras.layers.GlobalMaxPooling2D()(image)))
    head.set_weights([np.tile([[-0.01, 0.01]], (3, 1)), np.array([4.5, -4.5])])
    splits = load_splits(list_data((images, labels)), Framing(size=56, crop=0.875))
    assert calibrate(model, splits.validation)[0].crop == 1
