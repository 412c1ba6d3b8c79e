import hashlib
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import COLOURS, picture, save, write_classes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from keras_effnet.architecture.families import paper_framing
from keras_effnet.data import store
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.example import Example
from keras_effnet.data.pipeline import balanced_indices, evaluation_batches, training_batches
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import choose_validation, load_splits
from keras_effnet.evaluation.classifier import open_classifier

FRAMING = paper_framing(32)
AUGMENT = Augmentation(size=24, min_area=0.3, lighting=0.2, flip=True)


def imagined(label, content):
    digest = hashlib.sha256(repr(content).encode()).digest()
    return store.Picture(
        Example(str(content), None, label), (1, 1), (), digest, None, digest, digest
    )


def names(images):
    return {picture.example.name for picture in images.pictures}


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.integers())
def test_the_split_is_stratified_and_ignores_order(counts, salt):
    pictures = [imagined(c, (salt, c, i)) for c, count in enumerate(counts) for i in range(count)]
    held_out = choose_validation(pictures)
    assert held_out == choose_validation(pictures[::-1])
    found = Counter(picture.example.label for picture in held_out)
    for label, count in enumerate(counts):
        assert max(count > 1, count // 20) <= found[label] <= min(0.15 * count + 1, count - 1)


def test_the_split_is_stable_when_files_are_added():
    pictures = [imagined("a", index) for index in range(600)]
    assert choose_validation(pictures[:400]) == choose_validation(pictures) & {*pictures[:400]}


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 40)), max_size=150))
def test_identical_images_stay_together(contents):
    pictures = [imagined(label, content) for label, content in contents]
    held_out = choose_validation(pictures)
    trained_on = {p.pixel_hash for p in pictures if p not in held_out}
    assert not trained_on & {p.pixel_hash for p in held_out}


def test_the_split_does_not_depend_on_the_input_size(colours):
    small, large = (load_splits(list_data(colours), paper_framing(size)) for size in (16, 48))
    assert names(small.validation) == names(large.validation) != set()


def test_own_validation_keeps_the_numbering_and_loses_its_leaks(tmp_path, capsys):
    write_classes(tmp_path / "train", {"blue": 3, "green": 1, "red": 3})
    save(picture(COLOURS["red"], seed=99), own := tmp_path / "valid/red/own.png")
    save(picture(COLOURS["red"], seed=[0, 1]), tmp_path / "valid/red/copy.bmp")
    (tmp_path / "train/red/broken.jpg").touch()
    splits = load_splits(list_data(tmp_path), FRAMING)
    assert (names(splits.validation), list(splits.validation.labels)) == ({str(own)}, [2])
    assert len(splits.train) == 7
    assert "broken.jpg: it is empty" in capsys.readouterr().err


@pytest.mark.parametrize("cache_bytes", [0, 2**30])
def test_training_and_prediction_see_the_same_tensor(cache_bytes, run, colours, monkeypatch):
    monkeypatch.setattr(store, "CACHE_BYTES", cache_bytes)
    classifier, listing = open_classifier(run), list_data(colours)
    batches = evaluation_batches(load_splits(listing, classifier.framing).test, 5)
    crops = [answer.crop for answer in classifier.classify(listing["test"], [])]
    assert_array_equal(np.concatenate([images for images, _ in batches]), crops)


def test_big_photos_are_decoded_once_even_past_the_cache_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "CACHE_BYTES", 0)
    for name in "ab":
        save(picture(size=(800, 600), seed=ord(name)), tmp_path / name / "big.jpg")
    images = load_splits(list_data(tmp_path), FRAMING).train
    shutil.rmtree(tmp_path / "a")
    assert images.pixels(0).shape == (64, 85, 3)


def test_batches_are_a_function_of_the_seed(colours):
    images = load_splits(list_data(colours), FRAMING).train

    def first_batches(seed):
        return np.stack([x for x, _ in training_batches(images, AUGMENT, 8, seed).take(15)])

    assert_array_equal(first_batches(1), first_batches(1))
    assert not np.array_equal(first_batches(1), first_batches(2))
    assert 0 <= first_batches(1).min() < first_batches(1).max() <= 255


def test_a_rare_class_is_drawn_more_often():
    labels = np.repeat([0, 1, 2], [490, 10, 400])
    assert list(np.bincount(labels[balanced_indices(labels)])) == [490, 160, 400]
