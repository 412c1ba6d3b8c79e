import json
import signal
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import COLOURS, assert_same_weights, picture, pixels, recipe, write_classes
from numpy.testing import assert_allclose
from tiny import few_blocks

import keras_effnet as ke
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.modeling.simulation import simulated_layer
from keras_effnet.pretrained.loader import read_checkpoint
from keras_effnet.pruning import channels
from keras_effnet.runtime.graph import Op
from keras_effnet.training.callbacks import Progress
from keras_effnet.training.distillation import Teacher
from keras_effnet.training.settings import default_settings
from keras_effnet_cli import text


@pytest.fixture
def counted_latency(monkeypatch):
    """Multiply-adds stand in for the clock, so that no test depends on this machine's speed."""

    def counts(*checkpoints, rounds):
        return [ke.cost(checkpoint.architecture).multiply_adds for checkpoint in checkpoints]

    monkeypatch.setattr(channels, "side_by_side", counts)
    monkeypatch.setattr("keras_effnet.pruning.summary.side_by_side", counts)


@pytest.mark.usefixtures("counted_latency")
def test_a_pruned_run_is_an_ordinary_one_and_its_source_is_untouched(run, colours, tmp_path):
    source = {path.name: path.read_bytes() for path in run.iterdir()}
    record = ke.prune(run, None, out := tmp_path / "pruned", speedup=2, epochs=10)
    assert {path.name: path.read_bytes() for path in run.iterdir()} == source
    assert 2 <= record["pruning"]["speedup"] < 2.5
    assert record["pruning"]["after"]["accuracy"] == ke.evaluate(out, colours)["accuracy"] > 0.9
    assert "Before and after pruning" in (out / "report.html").read_text()
    assert "times as fast" in text.pruned(record)
    architecture = read_checkpoint(out).architecture
    assert all(block.channels % 8 == 0 for block in architecture.blocks)
    assert ke.train(colours, tmp_path / "more", weights=out, epochs=1)["model"] == architecture.name


@pytest.mark.usefixtures("counted_latency")
def test_an_impossible_target_reports_what_was_reached(colours, tmp_path, capsys):
    scaling = ke.Scaling(depth=0.5, width=0.2, resolution=32 / 224)
    model = ke.EfficientNet(scaling=scaling, class_names=sorted(COLOURS), seed=0)
    record = ke.prune(model, colours, tmp_path, speedup=100, epochs=1)
    assert (
        f"missed: the model reached {record['pruning']['speedup']:.2f}" in capsys.readouterr().err
    )
    blocks = read_checkpoint(tmp_path).architecture.blocks
    assert len(blocks) == 7
    assert not any(block.squeezed for block in blocks)


def test_zeros_survive_resuming_int8_training_and_export(run, colours, tmp_path, monkeypatch):
    options = {"sparsity": 0.7, "epochs": 6, "resume": True}
    record = ke.prune(run, colours, whole := tmp_path / "whole", **options)
    before, after = record["pruning"]["before"], record["pruning"]["after"]
    assert after["sparsity"] == pytest.approx(0.7, abs=0.005)
    assert after["compressed_bytes"] < 0.5 * before["compressed_bytes"]

    def interrupt(self, batch, logs=None):
        if self.model.step == 10:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "on_train_batch_end", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ke.prune(run, colours, tmp_path / "broken", **options)
    assert ke.prune(run, colours, tmp_path / "broken", **options)["resumed_from_step"] == 10
    assert_same_weights(tmp_path / "broken", whole)

    model = ke.quantization_aware(whole)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(pixels(8, 32, 32, 3), np.arange(8) % 3, verbose=0)
    quantized, weights = simulated_layer(model).quantized(), read_checkpoint(whole).weights
    kernels = {part.name: kernel for part, kernel in weights.kernels.items()}
    for node in quantized.graph:
        if node.op is Op.CONVOLUTION and node.name in kernels:
            assert not quantized.integers(node)[0][kernels[node.name] == 0].any()
    file = ke.export(whole, tmp_path / "model.tflite")
    assert file["compressed_bytes"] < 0.5 * file["bytes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speedup": 2, "sparsity": 0.5}, "either sparsity, or speedup"),
        ({"speedup": 0.5}, "speedup must be"),
        ({"sparsity": 70}, "sparsity must be"),
        ({"sparsity": 0.98}, "at most"),
    ],
)
def test_bad_targets_are_refused(options, message, run, tmp_path):
    with pytest.raises(ke.UserError, match=message):
        ke.prune(run, None, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", [{"speedup": 2}, {"sparsity": 0.5}])
def test_the_source_is_never_the_output(target, run):
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(ke.UserError, match="Cannot resume"):
        ke.prune(run, None, run, resume=True, **target)
    assert {path.name: path.read_bytes() for path in run.iterdir()} == before


def test_other_classes_are_refused(run, tmp_path):
    data = write_classes(tmp_path / "data", 2, classes={"a": (0, 0, 0), "b": (255, 255, 255)})
    with pytest.raises(ke.UserError, match="the run's are 'blue'"):
        ke.prune(run, data, tmp_path / "out")


@pytest.mark.parametrize("names", [("red", "blue"), ("warm", "cold")])
def test_a_teacher_answers_in_the_datas_classes(names, run):
    images = [np.asarray(picture(COLOURS[c], seed=i)) for i in range(12) for c in ("red", "blue")]
    teacher = read_checkpoint(run)
    splits = load_splits(list_data((images, list(names) * 12)), teacher.architecture.framing)
    settings = replace(
        default_settings(teacher, splits), augmentation=Augmentation(size=16, min_area=1)
    )
    crops = tf.constant(splits.train.crops(range(4)), tf.float32)
    seen, labels = Teacher.of(teacher, splits, settings)(crops, tf.fill((4, 2), 0.5), tf.range(4))
    assert seen.shape == (4, 16, 16, 3)
    assert_allclose(np.sum(labels, axis=1), 1, atol=1e-5)
    assert list(np.argmax(labels, axis=1)) == list(splits.train.labels[:4])


def test_the_recipe_writes_an_int8_file(run, colours, tmp_path):
    printed = recipe("prune", run, colours, tmp_path / "out", "--speedup", 1.1, "--epochs", 10)
    assert "pruned int8" in printed
    assert json.loads((tmp_path / "out" / "run.json").read_text())["model"].endswith("-pruned")
    assert ke.evaluate(tmp_path / "out" / "model.tflite", colours)["images"] == 24


def test_a_model_without_class_names_keeps_its_classifier(run, tmp_path):
    nameless = few_blocks()(ke.MobileNetV1)(0.25, 32 / 224, classes=3)
    nameless.set_weights(keras.saving.load_model(run / "model.keras").get_weights())
    data = write_classes(
        tmp_path / "data", 12, classes=dict(zip("012", COLOURS.values(), strict=True))
    )
    ke.prune(nameless, data, tmp_path / "out", sparsity=0.05, epochs=1, learning_rate=1e-8)
    before, after = (read_checkpoint(x).classifier.kernel for x in (run, tmp_path / "out"))
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.99
