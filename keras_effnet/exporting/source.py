"""The model and the images that an export starts from."""

from dataclasses import replace

import keras

from keras_effnet.architecture.description import Description
from keras_effnet.data.sources import Data, list_data
from keras_effnet.errors import UserError
from keras_effnet.exporting.checking import Altered
from keras_effnet.exporting.quantizing import Quantizer
from keras_effnet.exporting.samples import Samples, choose_samples
from keras_effnet.exporting.simulation import simulation_of
from keras_effnet.opening import ModelLike, classifier_checkpoint, model_path, open_model
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import provenance_of
from keras_effnet.training_data import remembered_data, trained_on


def exportable(model: keras.Model | Checkpoint, job: str = "Export") -> Checkpoint:
    """The weights to export, or the reason why there are none."""
    try:
        return model if isinstance(model, Checkpoint) else classifier_checkpoint(model)
    except Altered as error:
        raise UserError(
            f"{error} {job} takes a square RGB classifier as EfficientNet, MobileNetV1 or train "
            "made it: for your own classes, build it with classes= or class_names=. A model with "
            "other layers or inputs can use Keras's own model.export()."
        ) from error


def with_provenance(checkpoint: Checkpoint, model: ModelLike) -> Checkpoint:
    """A run's file knows more of its past than the Keras model in it does."""
    if (path := model_path(model)) and path.suffix == ".keras":
        return replace(checkpoint, provenance=provenance_of(path))
    return checkpoint


def samples_for(model: ModelLike, description: Description, data: Data | None) -> Samples | None:
    """Images from `data`, or else from what the run remembers."""
    if data is None and (data := remembered_data(model)) is None:
        return None
    listing = list_data(data, needs_labels=False)
    return choose_samples(listing, description, trained_on(model, listing))


def require_samples(samples: Samples | None) -> Samples:
    if samples is None:
        raise UserError(
            "int8 needs --data: photos like those that the model will see, to calibrate on. "
            "Labels are optional. (A run remembers its own data only while that stays in place.)"
        )
    return samples


def quantization_aware(model: ModelLike, data: Data | None = None) -> keras.Model:
    """A copy of `model` that computes as int8 does, for your own `compile` and `fit`.

    It is calibrated on `data`, or on a run's own. Train it briefly, with Adam at about 1e-4,
    and give it to `export`. Like `model`, it returns probabilities or logits.
    """
    opened = open_model(model)
    checkpoint = exportable(opened)
    samples = require_samples(samples_for(model, checkpoint.description, data))
    quantized = Quantizer(checkpoint, samples.calibration()).quantize()
    logits = (
        isinstance(opened, keras.Model)
        and getattr(opened.layers[-1], "activation", None) is keras.activations.linear
    )
    return simulation_of(quantized, checkpoint.description, softmax=not logits)
