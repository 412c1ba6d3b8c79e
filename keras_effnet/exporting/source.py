"""The model and the images that an export starts from."""

import os
from pathlib import Path

import keras

from keras_effnet.architecture.description import Description
from keras_effnet.data.records import PREFIX
from keras_effnet.data.sources import Data, lasting_name, list_data
from keras_effnet.errors import UserError
from keras_effnet.exporting.quantizing import Quantizer
from keras_effnet.exporting.samples import Samples, choose_samples
from keras_effnet.exporting.simulation import simulation_of
from keras_effnet.opening import ModelLike, is_name, open_model, unaltered_checkpoint
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import MODEL_FILE, RECORD_FILE, read_record


def exportable(model: keras.Model | Checkpoint, job: str = "Export") -> Checkpoint:
    """The weights to export, or the reason why there are none."""
    if checkpoint := model if isinstance(model, Checkpoint) else unaltered_checkpoint(model):
        return checkpoint
    raise UserError(
        f"{job} takes a square RGB classifier as EfficientNet, MobileNetV1 or train made it: "
        "for your own classes, build it with classes= or class_names=. A model with other "
        "layers or inputs can use Keras's own model.export()."
    )


def remembered_data(model: ModelLike) -> str | None:
    """The data that a run was trained on, if it is still there."""
    if not isinstance(model, str | os.PathLike) or is_name(model):
        return None
    path = Path(model).expanduser()
    run = path.parent if path.name == MODEL_FILE else path
    data = read_record(run).get("data") if (run / RECORD_FILE).is_file() else None
    return data if data and (data.startswith(PREFIX) or Path(data).exists()) else None


def samples_for(model: ModelLike, description: Description, data: Data | None) -> Samples | None:
    """Images from `data`, or else from what the run remembers."""
    remembered = remembered_data(model)
    if data is None and (data := remembered) is None:
        return None
    trained_on = remembered is not None and lasting_name(data) == remembered
    return choose_samples(list_data(data, needs_labels=False), description, trained_on)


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
        isinstance(opened, keras.Model) and opened.layers[-1].activation is keras.activations.linear
    )
    return simulation_of(quantized, checkpoint.description, softmax=not logits)
