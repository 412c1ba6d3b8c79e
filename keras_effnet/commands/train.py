"""`train`: from labelled pictures to a run folder."""

import numpy as np

from keras_effnet.architecture.description import Framing
from keras_effnet.architecture.families import named
from keras_effnet.data.example import Listing
from keras_effnet.data.framing import centre_crop
from keras_effnet.data.reader import read_each
from keras_effnet.data.sources import Data, lasting_name, list_data
from keras_effnet.data.splits import default_framing, framing_for, load_splits, training_classes
from keras_effnet.evaluation.opening import ModelLike, open_model
from keras_effnet.files import PathLike
from keras_effnet.pretrained.importance import RANKING_IMAGES, made_up_photos
from keras_effnet.pretrained.loader import starting_point
from keras_effnet.runs import Origin, RunRecord
from keras_effnet.training.hardware import find_hardware
from keras_effnet.training.run import open_run
from keras_effnet.training.settings import Choices, default_settings


def _photos(listing: Listing, framing: Framing, size: int | None) -> np.ndarray:
    """A sample of the training images, framed as the run will frame them."""
    examples, count = listing["train"], min(len(listing["train"]), RANKING_IMAGES)
    framing = default_framing(framing, examples, size)
    sample = [examples[row] for row in np.linspace(0, len(examples) - 1, count, dtype=int)]
    crops = list(
        read_each(sample, framing, lambda e, p, _: centre_crop(p, framing.size), [], "Reading")
    )
    return np.stack(crops) if crops else made_up_photos(framing.size)


def train(
    data: Data,
    out: PathLike,
    *,
    model: str | None = None,
    phi: float | None = None,
    alpha: float | None = None,
    rho: float | None = None,
    weights: PathLike | None = "imagenet",
    teacher: ModelLike | None = None,
    size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    frozen_stages: int | None = None,
    accumulation: int = 1,
    flip: bool = False,
    rand_augment: float = 0.0,
    mixup: float = 0.0,
    cutmix: float = 0.0,
    seed: int = 0,
    device: str | None = None,
    precision: str | None = None,
    xla: bool | None = None,
    resume: bool = False,
    tensorboard: bool = False,
) -> RunRecord:
    """Train a classifier on `data`, write the run folder `out` and return its record.

    With no `model`, `phi`, `alpha` or `rho`, the model is the one that `weights` holds, or B0.
    `weights` None or "none" trains from scratch. Settings left as None follow from the data
    and the hardware. A `teacher`, a run or a checkpoint, is distilled into the model.
    `resume` goes on with the run in `out`, or starts it if there is none.
    """
    choices = Choices(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        frozen_stages=frozen_stages,
        accumulation=accumulation,
        flip=flip,
        rand_augment=rand_augment,
        mixup=mixup,
        cutmix=cutmix,
        seed=seed,
    )
    is_chosen = any(option is not None for option in (model, phi, alpha, rho))
    architecture = named(model, phi=phi, alpha=alpha, rho=rho) if is_chosen else None
    if architecture and rho is not None and size is None:
        size = architecture.framing.size
    weights = None if str(weights).lower() == "none" else weights
    hardware = find_hardware(device, precision, xla)
    with open_run(out, resume=resume, hardware=hardware) as run:
        listing = list_data(data)
        training_classes(listing)
        teaching = None if teacher is None else open_model(teacher).checkpoint("Distillation")
        start = starting_point(architecture, weights, lambda own: _photos(listing, own, size))
        start = start.with_new_head(0)
        splits = load_splits(listing, framing_for(listing, start, size), run.folder, data)
        settings = default_settings(start, splits, choices, hardware.replicas)
        origin = Origin(weights=str(weights) if weights else None, teacher=lasting_name(teacher))
        run.build(start, splits, settings, teacher=teaching, origin=origin)
        run.start(tensorboard=tensorboard)
        run.fit()
        return run.save()
