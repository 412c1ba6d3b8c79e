"""Finds the weights that a `weights=` argument names."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_effnet.architecture.checkpoint import Checkpoint, Provenance
from keras_effnet.architecture.description import Architecture, Description, Framing
from keras_effnet.architecture.families import efficientnet
from keras_effnet.errors import StorageError, UserError
from keras_effnet.files import ZIP_ERRORS, PathLike, writing_in, zip_member
from keras_effnet.modeling.checking import Altered, checkpoint_of
from keras_effnet.modeling.inspection import own_network
from keras_effnet.pretrained.catalog import imagenet_repositories
from keras_effnet.pretrained.importance import made_up_photos
from keras_effnet.pretrained.layouts import read_published
from keras_effnet.pretrained.transfer import WeightTransfer, can_transfer
from keras_effnet.progress import note
from keras_effnet.runs import FINGERPRINTS_FILE, MODEL_FILE, record_beside
from keras_effnet.scaling import BASE_SIZE

_CONFIG, _TENSORS = "config.json", "model.safetensors"


def load_keras_file(path: Path) -> keras.Model:
    """Open a `.keras` file in safe mode."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .keras file.")
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # Keras would load wrong weights without a word
    except ZIP_ERRORS as error:
        damaged = str(error)
    if damaged is not None:
        raise UserError(f"{path} is damaged ({damaged}). Put it back from a copy.")
    try:
        return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise UserError(f"Could not open {path}: {str(error).splitlines()[0]}") from error


def provenance_of(path: Path) -> Provenance:
    """Of a `.keras` or safetensors file. The hub's cache names its folders by their origin."""
    if path.suffix.lower() == ".keras":
        record, trained_on = record_beside(path), zip_member(path, FINGERPRINTS_FILE)
        return Provenance(record.get("repository"), record.get("revision"), trained_on or "")
    found = re.search(r"/models--([^/]+)/snapshots/([^/]+)$", path.absolute().parent.as_posix())
    return Provenance(found[1].replace("--", "/"), found[2]) if found else Provenance()


def _download(repository: str) -> Path:
    """The folder that holds a repository's two files. A cached copy needs no network."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    def fetch(name: str, **options: Any) -> Path:
        cached = try_to_load_from_cache(repository, name, **options)
        is_cached = isinstance(cached, str)
        return Path(str(cached) if is_cached else hf_hub_download(repository, name, **options))

    try:
        with writing_in(constants.HF_HUB_CACHE):
            folder = fetch(_CONFIG).parent
            # The repository may have moved on since the first file was cached.
            is_whole = (folder / _TENSORS).exists()
            return folder if is_whole else fetch(_TENSORS, revision=folder.name).parent
    except StorageError:
        raise
    except Exception as error:  # the hub client raises its HTTP library's errors too
        raise UserError(
            f"Could not download {repository} ({type(error).__name__}). Check the name and the "
            f"connection, or fetch {_CONFIG} and {_TENSORS} from "
            f"https://huggingface.co/{repository} into a folder and give its path as the weights."
        ) from error


def locate(source: PathLike) -> Path:
    """The `.keras` or safetensors file of a run, a checkpoint or `hf://owner/name`."""
    name = str(source)
    path = _download(name.removeprefix("hf://")) if name.startswith("hf://") else Path(name)
    path = path.expanduser()
    if path.is_dir():
        path /= MODEL_FILE if (path / MODEL_FILE).exists() else _TENSORS
    if path.is_file() and path.suffix.lower() in (".keras", ".safetensors"):
        return path
    raise UserError(
        f"Found no trainable weights at {name!r}. Give 'imagenet', 'hf://owner/name', a run "
        f"folder, a .keras file, or a folder with {_CONFIG} and {_TENSORS}."
    )


def weights_name(weights: PathLike | None) -> str | None:
    """None for "none", and a path that holds from any folder."""
    if weights is None or (name := str(weights)).lower() == "none":
        return None
    path = Path(name).expanduser()
    return str(path.resolve()) if name != "imagenet" and path.exists() else name


def read_checkpoint(source: PathLike) -> Checkpoint:
    """The weights at `source`, with the architecture that they are for."""
    path = locate(source)
    if path.suffix.lower() == ".keras":
        try:
            checkpoint = checkpoint_of(own_network(load_keras_file(path)))
        except Altered as error:
            raise UserError(f"{path} does not hold a whole, unchanged model. {error}") from error
    elif path.with_name(_CONFIG).is_file():
        checkpoint = read_published(path.with_name(_CONFIG), path)
    else:
        raise UserError(f"{path} needs its {_CONFIG} beside it, to tell how it was trained.")
    return replace(checkpoint, provenance=provenance_of(path))


def _imagenet_checkpoint(architecture: Architecture) -> Checkpoint:
    """The nearest that can be downloaded."""
    errors = []
    for repository in imagenet_repositories(architecture):
        try:
            return read_checkpoint(f"hf://{repository}")
        except StorageError:
            raise
        except UserError as error:
            errors.append(error)
    raise errors[0]


def starting_point(
    architecture: Architecture | None,
    weights: PathLike | None = None,
    photos: Callable[[Framing], np.ndarray] | None = None,
) -> Checkpoint:
    """Pair an architecture with its weights. With no architecture, the weights' own or B0.

    A size with no ImageNet checkpoint inherits from the nearest. `photos` gives images to choose
    its channels on; with them, it may inherit from any `weights` of its family.
    """
    if weights is None:
        return Checkpoint(Description(architecture or efficientnet()))
    if weights == "imagenet":
        checkpoint = _imagenet_checkpoint(architecture or efficientnet())
    else:
        checkpoint = read_checkpoint(weights)
    if architecture is None:
        return checkpoint
    own, may_inherit = checkpoint.architecture, photos or weights == "imagenet"
    if architecture.has_body_of(own) or not (may_inherit and can_transfer(architecture, own)):
        return checkpoint.fitted_to(architecture, str(weights))
    note(f"{architecture.name} inherits the most important channels and blocks of {own.name}.")
    if not photos:
        note("It needs training before its answers mean anything.")
    framing = architecture.framing
    images = photos(framing) if photos else made_up_photos(min(framing.size, BASE_SIZE))
    return replace(WeightTransfer(checkpoint, images).to(architecture), inherited_from=own.name)
