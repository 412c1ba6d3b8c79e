"""Chooses a file format from a name, and writes it."""

from importlib.util import find_spec
from pathlib import Path

from keras_effnet.errors import UserError, require_choice
from keras_effnet.exporting.folding import fold
from keras_effnet.exporting.grids import Quantized
from keras_effnet.exporting.labels import (
    DESCRIPTION_FILE,
    attach,
    attached_description,
    attachments,
)
from keras_effnet.exporting.litert import to_litert
from keras_effnet.exporting.stock import stock_model
from keras_effnet.pretrained.checkpoint import Checkpoint

PRECISIONS = ("float32", "float16", "int8")
FORMATS = {".tflite": "LiteRT", ".onnx": "ONNX", ".keras": "Keras", "": "SavedModel"}
EXTRAS_FOLDER = "assets.extra"


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("ONNX needs two more packages: pip install onnx onnxruntime")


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
    if not path.exists():
        return
    if suffix == "":
        is_empty = path.is_dir() and not any(path.iterdir())
        is_export = is_empty or (path / EXTRAS_FOLDER / DESCRIPTION_FILE).is_file()
    else:
        is_export = path.is_file() and (
            suffix != ".keras" or attached_description(path) is not None
        )
    if not is_export:
        raise UserError(f"{path} exists and is not an earlier export. Choose another --out.")


def write(path: Path, checkpoint: Checkpoint, precision: str, int8: Quantized | None) -> None:
    """Write the format that `path` names, with its labels and preprocessing."""
    description = checkpoint.description
    match path.suffix.lower():
        case ".tflite":
            path.write_bytes(to_litert(int8 or fold(checkpoint), precision))
            attach(path, description)
        case ".onnx":
            from keras_effnet.exporting.onnx_file import write_onnx

            write_onnx(path, fold(checkpoint), description)
        case ".keras":
            stock_model(checkpoint).save(path)
            attach(path, description)
        case _:
            stock_model(checkpoint).export(path, format="tf_saved_model", verbose=False)
            (path / EXTRAS_FOLDER).mkdir()
            for name, text in attachments(description).items():
                (path / EXTRAS_FOLDER / name).write_bytes(text.encode())
