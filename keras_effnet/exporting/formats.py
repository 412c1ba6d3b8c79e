"""Chooses a file format from a name, and writes it."""

from pathlib import Path

from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.errors import UserError, require_choice
from keras_effnet.exporting.metadata import standard_metadata
from keras_effnet.files import require_replaceable
from keras_effnet.modeling.stock import stock_model
from keras_effnet.runtime.attachments import (
    BLANK_CHECKSUM,
    FINGERPRINT_SHARE,
    add_checksum,
    attach,
    is_export,
    require_onnx,
    texts_of,
)
from keras_effnet.runtime.folding import fold
from keras_effnet.runtime.litert import to_litert
from keras_effnet.runtime.quantized import Quantized

PRECISIONS = ("float32", "float16", "int8")
FORMATS = {".tflite": "LiteRT", ".onnx": "ONNX", ".keras": "Keras", "": "SavedModel"}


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
    require_replaceable(path, "export", is_export)


def write(path: Path, checkpoint: Checkpoint, precision: str, int8: Quantized | None) -> None:
    """Write the format that `path` names, with its labels and preprocessing."""
    description = checkpoint.description
    known = Fingerprints.from_json(checkpoint.provenance.trained_on)

    def texts(size: int) -> dict[str, str]:
        return texts_of(description, known.within(FINGERPRINT_SHARE * size))

    float_size = sum(array.nbytes for array in checkpoint.weights.arrays())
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
            attach(path, texts(float_size))
