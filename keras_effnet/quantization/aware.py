"""Quantization-aware training, by us or in a user's own `fit`."""

import math

import keras

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.augmentation import Augmentation
from keras_effnet.data.pipeline import plain_errors, training_batches
from keras_effnet.data.sources import Data
from keras_effnet.evaluation.opening import ModelLike, open_model
from keras_effnet.evaluation.samples import Samples, require_samples, samples_for
from keras_effnet.modeling.builder import build
from keras_effnet.modeling.folded import pooled_features
from keras_effnet.modeling.simulation import simulation_of
from keras_effnet.quantization.post_training import Quantizer
from keras_effnet.runtime.quantized import Quantized
from keras_effnet.training.callbacks import Progress
from keras_effnet.training.distillation import Teacher
from keras_effnet.training.optimizers import FusedAdamW

_BATCH_SIZE, _EPOCHS, _MOST_STEPS = 16, 4, 100
_LEARNING_RATE, _LABEL_SHARE = 1e-4, 0.1


def retrained(model: Quantized, checkpoint: Checkpoint, samples: Samples) -> Quantized:
    """`model` after training towards the float `checkpoint`'s answers and, a little, any labels."""
    student, images = simulation_of(model, checkpoint.description), samples.fitting
    augment = Augmentation(size=checkpoint.architecture.framing.size, min_area=0.5, lighting=0.1)
    features = pooled_features(build(checkpoint, dtype="float32"))
    share = _LABEL_SHARE if samples.labelled else 0
    teacher = Teacher(
        features, checkpoint.classifier, augment.size, augment, temperature=1, label_share=share
    )
    batches = training_batches(images, augment, _BATCH_SIZE, last_step=teacher)
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * len(images) / _BATCH_SIZE))
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    student.compile(FusedAdamW(schedule), "categorical_crossentropy")
    with plain_errors():
        student.fit(
            batches, steps_per_epoch=steps, callbacks=[Progress()], shuffle=False, verbose=0
        )
    return student.get_layer("int8").quantized()


def quantization_aware(model: ModelLike, data: Data | None = None) -> keras.Model:
    """A copy of `model` that computes as int8 does, for your own `compile` and `fit`.

    It is calibrated on `data`, or on a run's own. Train it briefly, with Adam at about 1e-4,
    and give it to `export`. Like `model`, it returns probabilities or logits.
    """
    opened = open_model(model)
    checkpoint = opened.checkpoint()
    samples = require_samples(samples_for(model, checkpoint.description, data))
    quantized = Quantizer(checkpoint, samples.calibration()).quantize()
    last = opened.keras_model and opened.keras_model.layers[-1]
    logits = getattr(last, "activation", None) is keras.activations.linear
    return simulation_of(quantized, checkpoint.description, softmax=not logits)
