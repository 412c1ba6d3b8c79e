"""How the trials that are cut from a parent train."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from helpers import enliven, pixels

import keras_effnet as ke
from keras_effnet.architecture.checkpoint import Checkpoint, Weights
from keras_effnet.architecture.description import STEM, Description
from keras_effnet.architecture.families import efficientnet
from keras_effnet.data.sources import list_data
from keras_effnet.training.settings import Choices
from keras_effnet.tuning.study import shared_splits, student_epochs, student_settings

B0 = efficientnet()


@pytest.mark.parametrize(
    ("student", "frozen"),
    [
        (efficientnet(-2), (3, True)),
        (efficientnet(scaling=ke.Scaling(width=0.65)), (0, True)),
        (efficientnet(scaling=ke.Scaling(width=0.5)), (0, False)),
        (efficientnet(scaling=ke.Scaling(depth=1.1, width=0.75)), (0, False)),
        (replace(B0, blocks=tuple(replace(block, kernel=5) for block in B0.blocks)), (0, False)),
    ],
)
def test_nothing_is_frozen_that_was_added_or_badly_cut(colours, student, frozen):
    splits, some = shared_splits(list_data(colours), [32]), Weights(kernels={STEM: np.zeros(1)})
    start = Checkpoint(Description(student), some, inherited_from=B0.name)
    settings = student_settings(start, splits, Choices(batch_size=81), B0, steps=20)
    assert (settings.frozen_stages, settings.frozen_statistics) == frozen
    assert settings.epochs * settings.steps_per_epoch == 20


def test_students_take_up_to_twice_the_usual_epochs():
    assert [student_epochs(usual) for usual in (3, 6, 10, 20)] == [6, 12, 12, 20]


def test_the_feature_loss_adds_the_relative_distance_behind_a_frozen_front():
    model = enliven(ke.MobileNetV1(0.1, 32 / 224, shallow=True, classes=2, seed=0))
    for layer in model.layers[:-2]:
        layer.trainable = False
    model.get_layer("dropout").rate = 0
    model.compile(keras.optimizers.SGD(0.0), "categorical_crossentropy")
    x, labels = pixels(2, 32, 32, 3), np.eye(2, dtype="float32")
    features = keras.Model(model.input, model.get_layer("pool").output)(x)
    trainer = ke.Trainer(model, feature_loss_weight=8)
    [loss] = trainer.fit(x, (labels, 2 * features.numpy()), verbose=0).history["loss"]
    plain = trainer.evaluate(x, labels, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(plain + 8 / 4, rel=1e-3)
