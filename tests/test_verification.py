"""A file is called verified, or refused, only on evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_effnet.architecture.description import Framing
from keras_effnet.data.example import Example
from keras_effnet.data.store import ImageSet, Store
from keras_effnet.evaluation.samples import Samples
from keras_effnet.exporting.comparison import Comparison
from keras_effnet.exporting.evidence import Evidence
from keras_effnet.exporting.int8 import Int8Methods


def flipped(images, lost, labelled=True, sure=0.9):
    expected = np.tile([sure, 1 - sure], (images, 1))
    found = np.concatenate([expected[:lost, ::-1], expected[lost:]])
    return Comparison(expected, found, np.zeros(images, int) if labelled else None)


@pytest.mark.parametrize(
    ("comparison", "passes"),
    [
        (flipped(50, 1), True),
        (flipped(1000, 12), True),
        (flipped(1000, 20), False),
        (flipped(21, 3), False),
        (flipped(50, 6, labelled=False), False),
        (flipped(1000, 40, labelled=False), False),
        (flipped(1000, 40, labelled=False, sure=0.55), True),
    ],
)
def test_only_a_clear_loss_is_a_fault(comparison, passes):
    assert (comparison.fault(max_drop=1) is None) == passes
    assert comparison.fault(max_drop=20) is None


@given(st.integers(20, 3000), st.floats(0.01, 0.1), st.floats(0, 0.03))
def test_a_file_that_loses_more_than_the_limit_is_seldom_verified(images, loss, gain):
    draws, verified = np.random.default_rng(0), 0
    for _ in range(100):
        kinds = draws.choice(3, images, p=[loss + gain, gain, 1 - loss - 2 * gain])
        before, after = np.eye(2)[(kinds == 1) * 1], np.eye(2)[(kinds == 0) * 1]
        verified += Comparison(before, after, np.zeros(images, int)).interval()[1] < 100 * loss
    assert verified <= 7


def test_views_of_one_picture_count_once():
    once = flipped(21, 0)
    views = Comparison.joined(
        [Comparison(once.expected, once.found, once.labels, np.arange(21))] * 8
    )
    assert views.interval() == once.interval() == (0, pytest.approx(18.3, abs=0.1))


def samples(fitting, validation, test, labelled=True):
    """Red tells a picture's set. Green over blue is a number from 0 to 1, in every view."""
    store, sets = Store(Framing(size=8, crop=1)), []
    for red, count in ((0, fitting), (100, validation), (200, test)):
        arrays = [np.full((8, 8, 3), (red, 200 * n / count, 200), "uint8") for n in range(count)]
        for n, array in enumerate(arrays):
            array[0, :2, 0] += np.uint8([n % 30, n // 30])
        pictures = store.add([Example("", array) for array in arrays], "")
        sets.append(ImageSet(store, pictures, np.zeros(count, int), classes=2))
    return Samples(*sets, labelled)


def file(fitting=0.0, validation=0.0, test=0.0, sure=0.9):
    """A runner that is wrong on these shares of each set."""

    def run(crops):
        red, green, blue = crops[:, 4, 4].T
        share = np.array([fitting, validation, test])[np.digitize(red, [50, 150])]
        return np.where((green / blue < share)[:, None], [1 - sure, sure], [sure, 1 - sure])

    return run


def evidence(*counts, **options):
    return Evidence(samples(*counts, **options), file(), file(), max_drop=1)


def test_too_few_images_neither_excuse_a_loss_nor_verify():
    few, two_lost = evidence(190, 21, 0), file(validation=0.08)
    assert few.for_choosing(two_lost) > 1
    verdict = few.verdict(two_lost)
    assert (verdict.verified, verdict.fault, round(verdict.scored.loss, 1)) == (False, None, 9.5)
    assert verdict.interval[0] < 1 < 9.5 < verdict.interval[1]
    assert "on 190 images" in few.verdict(file(fitting=0.08, validation=0.08)).fault
    assert not few.verdict(file()).verified
    assert few.verdict(file(), is_float32=True).verified


@pytest.mark.parametrize("labelled", [True, False])
def test_enough_images_decide(labelled):
    many = evidence(20, 100, 400, labelled=labelled)
    assert many.verdict(file(sure=0.8)).verified
    assert "--max-drop 1" in many.verdict(file(test=0.05)).fault


@pytest.mark.parametrize(
    ("files", "chosen", "is_refused"),
    [
        ([file(), file(validation=0.5)], 0, False),
        ([file(validation=0.1), file(test=0.02), file()], 1, False),
        ([file(test=0.5), file(sure=0.8), file(sure=0.7)], 0, True),
        ([file(test=0.5, sure=0.7), file(sure=0.8), file(sure=0.85)], 2, False),
    ],
)
def test_int8_methods_are_chosen_on_validation_images(files, chosen, is_refused):
    method, _, verdict = Int8Methods.best(enumerate(files), evidence(20, 40, 40), lambda x: x, 1)
    assert (method, bool(verdict.fault)) == (chosen, is_refused)


def test_a_narrow_miss_on_plenty_of_images_gets_the_other_methods():
    files = enumerate([file(test=0.008, sure=0.8), file()])
    method, _, verdict = Int8Methods.best(files, evidence(20, 40, 880), lambda x: x, 1)
    assert (method, verdict.verified) == (1, True)
