"""Trouble with a drive is no bad picture: it is retried, and then stops the work."""

import errno
import gc
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import picture, save, write_classes
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.architecture.description import Framing
from keras_effnet.data import storage, store
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits
from keras_effnet.files import replacing
from keras_effnet.training.callbacks import Checkpoints

QUICK = {**TINY, "epochs": 2}


def failure(number):
    return OSError(number, os.strerror(number))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(storage, "RETRY_SECONDS", (0.001, 0.001))


@pytest.fixture
def data(tmp_path):
    return write_classes(tmp_path / "data", 6)


def fail(monkeypatch, owner, name, times, folder):
    """Each path under `folder` gives an input/output error, so many `times`."""
    real, calls = getattr(owner, name), Counter()

    def failing(path, *arguments, **options):
        calls[str(path)] += 1
        if str(path).startswith(str(folder)) and calls[str(path)] <= times:
            raise failure(errno.EIO)
        return real(path, *arguments, **options)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(("owner", "name"), [(Path, "open"), (Path, "stat"), (os, "scandir")])
def test_a_passing_error_is_retried_and_a_lasting_one_stops(owner, name, data, monkeypatch):
    where = data / "red" / ("" if owner is os else "3")
    fail(monkeypatch, owner, name, 2, where)
    found = ke.check(data)
    assert (found["images"], found["bad_files"]) == (18, [])
    fail(monkeypatch, owner, name, 99, where)
    with pytest.raises(ke.UserError, match=r"Could not read .*red.*Input/output error"):
        ke.check(data)


def test_a_looping_link_is_one_bad_file(data):
    (data / "red/loop.jpg").symlink_to("loop.jpg")
    (data / "loop").symlink_to("loop")
    found = ke.check(data)
    assert (found["images"], [Path(x["path"]).name for x in found["bad_files"]]) == (
        18,
        ["loop.jpg"],
    )


def test_a_photo_that_changes_stops_the_run_until_it_is_back(data, tmp_path, monkeypatch):
    photo, on_epoch_end = data / "red/3.png", Checkpoints.on_epoch_end
    kept = shutil.copy(photo, tmp_path)

    def meddle(self, epoch, logs):
        on_epoch_end(self, epoch, logs)
        os.utime(data / "blue/0.png", (0, 0))  # only its date, which is no change
        if epoch == 0:
            save(picture(), photo)

    monkeypatch.setattr(Checkpoints, "on_epoch_end", meddle)
    with pytest.raises(ke.UserError, match=r"red/3\.png changed while it was in use"):
        train(data, tmp_path / "run", **QUICK)
    shutil.copy(kept, photo)
    assert train(data, tmp_path / "run", resume=True, **QUICK)["resumed_from_step"] > 0


def test_a_photo_that_vanishes_is_named_and_not_left_out(data):
    framing, listing = Framing(size=32, crop=1), list_data(data)
    splits = load_splits(listing, framing)
    photo = splits.train.pictures[0].example.source
    unread = list_data(data)
    photo.unlink()
    for use in (
        splits.require_unchanged,
        lambda: splits.train.reframed(Framing(size=16, crop=1)),
        lambda: load_splits(unread, framing),
    ):
        with pytest.raises(ke.UserError, match=f"{photo} vanished"):
            use()


def test_an_error_inside_the_pipeline_comes_out_plain(data, tmp_path, monkeypatch):
    def fails(self, index):
        storage.with_retries("3.png", lambda: (_ for _ in ()).throw(failure(errno.EIO)))

    monkeypatch.setattr(store.ImageSet, "pixels", fails)
    with pytest.raises(ke.UserError, match=r"^Could not read 3\.png: Input/output error.*\)\.$"):
        train(data, tmp_path / "run", **QUICK)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's full device")
def test_a_full_disk_is_named(run, data, tmp_path, monkeypatch):
    full = lambda **_: Path("/dev/full").open("r+b")  # noqa: E731, SIM115
    with pytest.raises(ke.UserError, match=f"in {tmp_path}: No space"), replacing(tmp_path / "x"):
        Path("/dev/full").write_text("x")
    monkeypatch.setattr(store.tempfile, "TemporaryFile", full)
    with pytest.raises(ke.UserError, match=f"in {tmp_path / 'run'}: No space left"):
        train(data, tmp_path / "run", **QUICK)
    with pytest.raises(ke.UserError, match=f"in {store.tempfile.gettempdir()}: No space left"):
        ke.export(run, tmp_path / "m.tflite")


@pytest.mark.usefixtures("run")  # which has compiled the kernels that all runs share
@pytest.mark.fused_kernels
def test_training_leaves_no_graph_behind(colours, tmp_path):
    def graphs():
        gc.collect(), gc.collect()
        return sum(issubclass(type(x), tf.Graph) for x in gc.get_objects())

    before = graphs()
    train(colours, tmp_path / "run", **{**TINY, "epochs": 1})
    assert graphs() <= before
