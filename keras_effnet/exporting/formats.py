"""Chooses a file format from a name, and writes it."""

from pathlib import Path

from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.errors import UserError, require_choice
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.labels import (
    BLANK_CHECKSUM,
    DESCRIPTION_FILE,
    EXTRAS_FOLDER,
    add_checksum,
    attach,
    attached_text,
    attachments,
    change_since_export,
    require_onnx,
)
from keras_effnet.exporting.litert import to_litert
from keras_effnet.exporting.metadata import standard_metadata
from keras_effnet.exporting.stock import stock_model
from keras_effnet.files import require_replaceable
from keras_effnet.pretrained.checkpoint import Checkpoint
from keras_effnet.pretrained.loader import FINGERPRINTS_FILE

PRECISIONS = ("float32", "float16", "int8")
FORMATS = {".tflite": "LiteRT", ".onnx": "ONNX", ".keras": "Keras", "": "SavedModel"}
# The training images' fingerprints are left out if they would add more to a file than this.
FINGERPRINT_SHARE = 0.02
_SAVED_MODEL = {
    *("saved_model.pb", "fingerprint.pb", "variables", "assets", EXTRAS_FOLDER),
    *("variables.index", "variables.data-00000-of-00001", ".DS_Store"),
    *("labels.txt", "preprocessing.json", DESCRIPTION_FILE, FINGERPRINTS_FILE),
}


def _is_export(path: Path) -> bool:
    if path.is_dir() != (path.suffix == "") or attached_text(path, DESCRIPTION_FILE) is None:
        return False
    if path.is_dir():
        return all(entry.name in _SAVED_MODEL for entry in path.rglob("*"))
    return not change_since_export(path.read_bytes())


def check_target(path: Path, precision: str) -> None:
    """Refuse a format that does not exist, and a target that is not an export to replace."""
    require_choice("precision", precision, PRECISIONS)
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise UserError(
            f"{path} must end in .tflite, .onnx or .keras, or have no suffix for a SavedModel."
        )
    if precision != "float32" and suffix != ".tflite":
        raise UserError(f"{precision} is for .tflite files; {FORMATS[suffix]} is always float32.")
    if suffix == ".onnx":
        require_onnx()
    require_replaceable(path, "export", _is_export)


def write(path: Path, checkpoint: Checkpoint, precision: str, int8: Quantized | None) -> None:
    """Write the format that `path` names, with its labels and preprocessing."""
    description = checkpoint.description

    def texts(size: int) -> dict[str, str]:
        known = Fingerprints.from_json(checkpoint.provenance.trained_on)
        trained_on = known.within(FINGERPRINT_SHARE * size)
        return attachments(description) | ({FINGERPRINTS_FILE: trained_on} if trained_on else {})

    float_size = sum(array.nbytes for arrays in checkpoint.weights.values() for array in arrays)
    match path.suffix.lower():
        case ".tflite":
            metadata = standard_metadata(description)
            size = path.write_bytes(to_litert(int8 or fold(checkpoint), precision, None, metadata))
            attach(path, texts(size), BLANK_CHECKSUM)
            add_checksum(path)
        case ".onnx":
            from keras_effnet.exporting.onnx_file import write_onnx

            # The last property is the end of the file.
            properties = texts(float_size) | {"checksum": BLANK_CHECKSUM}
            write_onnx(path, fold(checkpoint), description.architecture.name, properties)
            add_checksum(path)
        case ".keras":
            stock_model(checkpoint).save(path)
            attach(path, texts(float_size))
        case _:
            stock_model(checkpoint).export(path, format="tf_saved_model", verbose=False)
            (path / EXTRAS_FOLDER).mkdir()
            for name, text in texts(float_size).items():
                (path / EXTRAS_FOLDER / name).write_bytes(text.encode())
