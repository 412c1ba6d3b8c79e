"""Runs the frozen front of a model outside the training step."""

from dataclasses import replace

import keras
import numpy as np

from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.network import output_layer
from keras_effnet.exporting.checking import checkpoint_of
from keras_effnet.exporting.runners import Runner
from keras_effnet.exporting.twin import body_runner, can_fold


def split_at_frozen(
    model: keras.Model, whole: keras.Model | None = None
) -> tuple[Runner | None, keras.Model]:
    """The frozen blocks folded into LiteRT, if they can be, and a model of the layers after.

    That model has the outputs of `whole`, which shares `model`'s layers.
    """
    whole = whole or model
    if not can_fold(model):
        return None, whole
    architecture = describe(model).architecture
    blocks = architecture.blocks
    first_learner = next(layer for layer in model.layers if layer.trainable_weights)
    owner = first_learner.name.rsplit("_", 2 - first_learner.name.endswith("_se"))[0]
    names = ["stem", *(block.name for block in blocks)]
    count = names.index(owner) - 1 if owner in names else len(blocks)
    if count < 1:
        return None, whole
    front = replace(architecture, blocks=blocks[:count], head=0, classes=0)
    try:
        folded = body_runner(checkpoint_of(model, front))
        cut = model.get_layer(output_layer(front)).output
        plain, rest = keras.Model(model.input, cut), keras.Model(cut, whole.output)
    except ValueError:  # altered, or a later layer reaches past the cut
        return None, whole
    if plain.trainable_weights:
        return None, whole

    def run(images: np.ndarray) -> np.ndarray:
        return folded(images) if images.shape[1] == images.shape[2] else plain(images).numpy()

    return run, rest
