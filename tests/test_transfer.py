from dataclasses import replace

import numpy as np
import pytest
from helpers import enliven, pixels, plain_kernels
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose
from tiny import TINY, train

import keras_effnet as ke
from keras_effnet.architecture.checkpoint import first_misfit
from keras_effnet.architecture.families import efficientnet, mobilenet_v1
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.checking import checkpoint_of
from keras_effnet.pretrained.catalog import imagenet_repositories
from keras_effnet.pretrained.importance import Moments, made_up_photos, removal_order
from keras_effnet.pretrained.transfer import WeightTransfer

IMAGES = made_up_photos(32)
FAMILIES = {
    "efficientnet": (ke.EfficientNet, efficientnet),
    "mobilenet": (ke.MobileNetV1, mobilenet_v1),
}


def scaling(depth=0.5, width=0.5):
    return ke.Scaling(depth=depth, width=width, resolution=32 / 224)


def whole(checkpoint):
    assert first_misfit(checkpoint.architecture, checkpoint.weights.by_layer()) is None
    return checkpoint


def logits(checkpoint):
    return build(checkpoint, classifier_activation=None)(IMAGES[:8])


@pytest.fixture(scope="module", params=FAMILIES)
def family(request):
    constructor, architecture = FAMILIES[request.param]
    model = enliven(constructor(scaling=scaling(), classes=5, seed=0))
    with plain_kernels():
        model(IMAGES, training=True)
    return WeightTransfer(checkpoint_of(model), IMAGES), architecture


def test_a_wider_and_deeper_model_answers_as_its_source(family):
    transfer, architecture = family
    result = transfer.to(architecture(scaling=scaling(depth=1, width=0.75)))
    assert_allclose(logits(result), logits(transfer.source), atol=2e-3)


@settings(max_examples=8)
@given(depth=strategies.floats(0.1, 0.5), width=strategies.floats(0.05, 0.6))
def test_any_smaller_model_is_whole(family, depth, width):
    transfer, architecture = family
    result = whole(transfer.to(architecture(scaling=scaling(depth, width))))
    assert all(np.isfinite(array).all() for array in result.weights.arrays())


def test_channels_that_others_repeat_are_removed_without_loss():
    model = enliven(ke.EfficientNet(scaling=scaling(), classes=5, seed=0))
    model(IMAGES, training=True)
    narrow = checkpoint_of(model)
    wanted = efficientnet(scaling=scaling(width=1))
    wide = WeightTransfer(narrow, IMAGES).to(wanted)
    back = WeightTransfer(wide, IMAGES).to(narrow.architecture)
    assert np.abs(logits(back) - logits(narrow)).max() < 0.05 * np.abs(logits(narrow)).max()


def test_removal_spares_one_of_two_equal_channels():
    x = pixels(500, 3) @ np.array([[1, 1, 0, 0], [0, 0, 0.5, 0], [0, 0, 0, 0.3]])
    moments, kernel = Moments(x.mean(axis=0), np.cov(x.T)), np.ones((4, 1))
    order, errors = removal_order([(moments, kernel)])
    assert {order[0], order[-1]} == {0, 1}
    assert list(order[1:3]) == [3, 2]
    assert errors[0] < 0.3 * errors[1]
    fitted, offset = moments.refit(kernel, kept := np.array([0, 2, 3]))
    assert_allclose(x[:, kept] @ fitted + offset, x @ kernel, atol=2)


def test_gates_and_kernel_sizes_may_differ():
    model = enliven(ke.EfficientNet(scaling=scaling(), classes=5, seed=0))
    transfer = WeightTransfer(checkpoint_of(model), IMAGES)
    own = transfer.source.architecture
    wide = replace(own, blocks=tuple(replace(block, kernel=5) for block in own.blocks))
    plain = replace(own, blocks=tuple(replace(block, kernel=3, squeezed=0) for block in own.blocks))
    ungated = whole(transfer.to(plain))
    whole(WeightTransfer(ungated, IMAGES).to(wide))


@pytest.mark.parametrize(
    ("architecture", "nearest"),
    [
        (efficientnet(-2), "tf_efficientnet_b0"),
        (efficientnet(2.5), "tf_efficientnet_b3"),
        (efficientnet(9), "tf_efficientnet_b7"),
        (efficientnet(-1, lite=True), "lite0"),
        (mobilenet_v1(0.9), "mobilenetv1_100"),
        (mobilenet_v1(2), "mobilenetv1_125"),
    ],
)
def test_the_nearest_checkpoint_is_the_smallest_that_covers(architecture, nearest):
    assert nearest in imagenet_repositories(architecture)[0]


@pytest.mark.usefixtures("b0_checkpoint")
def test_a_size_with_no_checkpoint_says_where_its_weights_are_from(capsys):
    model = ke.EfficientNet(phi=-6, weights="imagenet", classes=3)
    assert "channels and blocks of efficientnet-b0" in capsys.readouterr().err
    assert np.abs(model.get_layer("stem_norm").moving_mean).max() > 0


def test_train_inherits_from_a_run_and_distils_it(run, colours, tmp_path):
    options = {**TINY, "alpha": 0.15, "weights": run, "teacher": run, "epochs": 4}
    record = train(colours, tmp_path, **options)
    assert (record["inherited_from"], record["teacher"]) == ("mobilenet-v1-0.25", str(run))
    assert record["metrics"]["test"]["accuracy"] > 0.9
