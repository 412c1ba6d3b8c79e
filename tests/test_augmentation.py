import numpy as np
import pytest
import tensorflow as tf
from helpers import pixels
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance, ImageOps

from keras_effnet.architecture.families import paper_framing
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import Shard, evaluation_batches, training_batches
from keras_effnet.data.rand_augment import operations
from keras_effnet.data.sources import list_data
from keras_effnet.data.splits import load_splits

PLAIN = {"size": 16, "min_area": 0.08, "lighting": 0.0, "flip": True}
seeds = strategies.integers(0, 2**31).map(lambda n: tf.constant([0, n], tf.int64))


@pytest.fixture(scope="module")
def images(colours):
    return load_splits(list_data(colours), paper_framing(16)).train


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("auto_contrast", ImageOps.autocontrast),
        ("equalize", ImageOps.equalize),
        ("solarize", lambda x: ImageOps.solarize(x, 128)),
        ("posterize", lambda x: ImageOps.posterize(x, 6)),
        ("color", lambda x: ImageEnhance.Color(x).enhance(1.45)),
        ("contrast", lambda x: ImageEnhance.Contrast(x).enhance(1.45)),
        ("brightness", lambda x: ImageEnhance.Brightness(x).enhance(1.45)),
        ("rotate", lambda x: x.rotate(15, fillcolor=(128,) * 3)),
        ("translate_x", lambda x: x.rotate(0, translate=(-18, 0), fillcolor=(128,) * 3)),
    ],
)
def test_rand_augments_operations_match_pillows(name, expected):
    image = (pixels(80, 80, 3) * 0.6 + 40).round()
    found = operations(tf.constant(image), 0.5, tf.constant(1.0))[name]().numpy().clip(0, 255)
    assert np.abs(found - expected(Image.fromarray(image.astype("uint8")))).mean() < 2


@given(
    seed=seeds, mixup=strategies.sampled_from([0, 0.2]), cutmix=strategies.sampled_from([0, 1.0])
)
def test_mixed_labels_give_each_images_share_of_the_pixels(seed, mixup, cutmix):
    labels = tf.eye(3)
    batch = tf.broadcast_to(labels[:, None, None], (3, 16, 16, 3))
    mixed, shares = Augmentation(**PLAIN, mixup=mixup, cutmix=cutmix).mixed(batch, labels, seed)
    assert_allclose(np.mean(mixed, axis=(1, 2)), shares, atol=1e-5)
    assert_allclose(np.sum(shares, axis=1), 1, atol=1e-6)


@given(seed=seeds)
def test_the_papers_crop_keeps_to_its_area_and_aspect(seed):
    augment = Augmentation(**PLAIN, paper_crop=True)
    _, _, height, width = augment._window(tf.constant([375, 500, 3]), None, seed).numpy()
    assert height * width >= 0.079 * 375 * 500
    assert 0.74 < width / height < 1.35


def test_any_step_can_be_started_from(images):
    augment = Augmentation(**PLAIN, paper_crop=True, rand_augment=9, mixup=0.2, cutmix=1)
    whole = list(training_batches(images, augment, 8, 5).take(14).as_numpy_iterator())
    later = training_batches(images, augment, 8, 5, start=11).take(3).as_numpy_iterator()
    for (x, y), expected in zip(later, whole[11:], strict=True):
        assert_array_equal(x, expected[0])
        assert_array_equal(y, expected[1])
        assert 0 <= x.min() <= x.max() <= 255.001


def test_shards_are_disjoint_parts_of_the_same_batches(images):
    def pixels_of(shard, count):
        batches = training_batches(images, Augmentation(**PLAIN), 8, 0, start=2, shard=shard)
        return np.concatenate([x for x, _ in batches.take(count)]).reshape(3, -1, 16, 16, 3)

    parts = [pixels_of(Shard(worker, 2, 2), 6) for worker in range(2)]
    assert_array_equal(np.concatenate(parts, axis=1), pixels_of(Shard(), 3))


@pytest.mark.parametrize("count", [1, 8, 13])
def test_shards_evaluate_each_image_once_in_equally_many_static_batches(images, count):
    images = images.subset(range(count))
    shards = [evaluation_batches(images, 2, Shard(worker, 2, 2)) for worker in range(2)]
    assert len(shards[0]) == len(shards[1]) == 2 * -(-count // 8)
    assert shards[0].element_spec[0].shape == (2, 16, 16, 3)
    seen = [x.numpy().sum() for shard in shards for x, y in shard.unbatch() if y.numpy().any()]
    assert sorted(seen) == sorted(images.crops(range(count)).sum(axis=(1, 2, 3)))
