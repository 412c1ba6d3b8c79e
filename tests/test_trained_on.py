"""No score counts the images that a model was trained on."""

import json
import shutil

import keras
import pytest
from helpers import picture, save, write_classes
from PIL import Image
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.evaluation.samples import samples_for
from keras_effnet.evaluation.training_data import stored_fingerprints
from keras_effnet_cli import text

QUICK = {**TINY, "epochs": 1}


@pytest.fixture(scope="module")
def counts(run):
    return json.loads((run / "run.json").read_text())["images"]


@pytest.fixture
def moved(colours, tmp_path):
    """The training folder, with every picture renamed and the red ones saved in another format."""
    for path in (colours / "train").glob("*/*"):
        copy = tmp_path / "moved" / path.parent.name / f"x{path.name}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.parent.name == "red":
            Image.open(path).save(copy.with_suffix(".bmp"))
        else:
            shutil.copy(path, copy)
    return tmp_path / "moved"


def test_evaluate_scores_the_held_out_images_wherever_they_are(run, counts, moved, tmp_path):
    ke.export(run, file := tmp_path / "m.tflite")
    for model in (run, run / "model.keras", file):
        result = ke.evaluate(model, moved)
        assert result["images"] == counts["validation"]
        assert result["trained_on"] == {"left_out": counts["train"], "scored": 0}
    assert f"leaving out {counts['train']} that it was trained on" in text.accuracy(result)
    exported = ke.export(run, file, data=moved)
    assert exported["images"] == counts["validation"]


def test_a_run_without_fingerprints_divides_its_data_again(run, counts, colours, moved, tmp_path):
    old = shutil.copytree(run, tmp_path / "old")
    keras.saving.load_model(old / "model.keras").save(old / "model.keras")
    assert not stored_fingerprints(old)
    assert ke.evaluate(old, moved)["images"] == counts["validation"]
    record = json.loads((old / "run.json").read_text())
    (old / "run.json").write_text(json.dumps(record | {"data": str(tmp_path / "gone")}))
    assert ke.evaluate(old, colours / "train")["images"] == counts["validation"]
    assert ke.evaluate(old, colours / "test")["images"] == 24


def test_copies_of_training_images_leave_the_test(tmp_path):
    data, run = write_classes(tmp_path / "data" / "train", 4).parent, tmp_path / "run"
    write_classes(data / "val", 1, seed=1), write_classes(data / "test", 2, seed=2)
    shutil.copy(data / "train/red/0.png", data / "test/red/copy.png")
    assert train(data, run, **QUICK)["metrics"]["test"]["images"] == 6
    assert ke.evaluate(run, data)["images"] == 6
    assert ke.evaluate(keras.saving.load_model(run / "model.keras"), data)["images"] == 6
    assert ke.export(run, tmp_path / "m.tflite")["images"] == 6
    result = ke.evaluate(run, data / "train")
    assert result["trained_on"] == {"left_out": 0, "scored": 12}
    assert "all of which it was trained on" in text.accuracy(result)


def test_a_run_remembers_what_its_starting_weights_learned(run, counts, colours, tmp_path):
    shutil.copytree(run, parent := tmp_path / "parent")
    record = json.loads((parent / "run.json").read_text())
    source = {"repository": "owner/name", "revision": "abc123"}
    (parent / "run.json").write_text(json.dumps(record | source))
    other = write_classes(tmp_path / "other", 3, seed=5)
    assert source.items() <= train(other, tmp_path / "run", weights=parent, epochs=1).items()
    assert ke.evaluate(tmp_path / "run", colours / "train")["images"] == counts["validation"]


def test_published_weights_know_their_repository_and_revision(b0_checkpoint):
    assert b0_checkpoint.provenance.repository == "timm/tf_efficientnet_b0.ns_jft_in1k"
    assert len(bytes.fromhex(b0_checkpoint.provenance.revision)) == 20


def test_an_unknown_models_train_split_is_never_taken_for_held_out(tmp_path):
    for split, count in (("train", 10), ("test", 2)):
        for n in range(count):  # the files' sizes tell nothing
            save(
                picture(size=(40 + n // 8, 40), seed=[count, n]),
                tmp_path / split / "0" / f"{n}.bmp",
            )
    model = ke.MobileNetV1(0.25, 32 / 224, shallow=True, classes=2)
    samples = samples_for(model, ke.describe(model), tmp_path)
    assert [len(x) for x in (samples.fitting, samples.validation, samples.test)] == [10, 0, 2]
