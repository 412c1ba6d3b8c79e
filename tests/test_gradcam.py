import keras
import numpy as np
import pytest
from helpers import enliven, pixels
from numpy.testing import assert_allclose
from PIL import Image

import keras_effnet as ke
from keras_effnet.evaluation.classifier import open_classifier
from keras_effnet.evaluation.report.gradcam import GradCam


@pytest.mark.usefixtures("b0_checkpoint")
def test_the_peak_lies_on_a_planted_patch(shared_data):
    """Each patch is a photo that the model is sure of, and the ground a blurred one."""
    classifier, draws = open_classifier("efficientnet-b0"), np.random.default_rng(0)
    explainer, hits = GradCam(classifier), []
    paths = sorted((shared_data / "imagenet-photos/images").iterdir())[::7]
    for patch, ground in zip(paths, reversed(paths), strict=True):
        patch = Image.open(patch).convert("RGB")
        label = classifier.run(np.asarray(patch.resize((224, 224)))[None])[0].argmax()
        scene = Image.open(ground).convert("RGB").resize((8, 8)).resize((224, 224))
        left, top = draws.integers(224 - 96, size=2)
        scene.paste(patch.resize((96, 96)), (left, top))
        if classifier.run((crop := np.asarray(scene))[None])[0].argmax() == label:
            row, column = np.unravel_index(explainer.heat(crop, label).argmax(), (224, 224))
            hits.append(top <= row < top + 96 and left <= column < left + 96)
        if len(hits) == 20:
            break
    assert sum(hits) >= 18


def test_a_nested_backbone_is_explained_as_a_flat_one():
    base = enliven(ke.MobileNetV1(0.25, include_top=False, input_shape=(96, 96, 3), seed=0))
    start = keras.initializers.RandomNormal(seed=0)
    top = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax", True, start)]
    flat = keras.Model(base.input, top[1](top[0](base.output)))
    nested = keras.Sequential([keras.Input((96, 96, 3)), base, *top])
    crop = pixels(96, 96, 3).astype("uint8")
    heats = [GradCam(open_classifier(model)).heat(crop, 1) for model in (flat, nested)]
    assert (heats[0].shape, heats[0].max()) == ((96, 96), 1)
    assert heats[0].mean() < 0.7
    assert_allclose(*heats, atol=1e-4)
