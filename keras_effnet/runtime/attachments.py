"""What travels inside an exported file: labels, preprocessing and a checksum."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from keras_effnet.architecture.description import Description
from keras_effnet.errors import UserError
from keras_effnet.files import parsing, to_json, zip_member
from keras_effnet.runs import FINGERPRINTS_FILE, LABELS_FILE

DESCRIPTION_FILE, _EXTRAS_FOLDER = "keras_effnet.json", "assets.extra"
# The training images' fingerprints are left out if they would add more to a file than this.
FINGERPRINT_SHARE = 0.02
# A .tflite or .onnx file ends in this text, and `add_checksum` fills in its length and its CRC.
BLANK_CHECKSUM = f"crc32 {0:012} {0:08x}"
EXPORT_AGAIN = "Delete it and export it again."
_SAVED_MODEL = {
    *("saved_model.pb", "fingerprint.pb", "variables", "assets", _EXTRAS_FOLDER),
    *("variables.index", "variables.data-00000-of-00001", ".DS_Store"),
    *(LABELS_FILE, "preprocessing.json", DESCRIPTION_FILE, FINGERPRINTS_FILE),
}


def texts_of(description: Description, trained_on: str = "") -> dict[str, str]:
    """Text by file name. The first two are for programs that run the model without us."""
    framing = description.architecture.framing
    return {
        LABELS_FILE: "".join(f"{name}\n" for name in description.labels),
        "preprocessing.json": to_json({**vars(framing), "pixels": "RGB from 0 to 255"}),
        DESCRIPTION_FILE: description.to_json(),
    } | ({FINGERPRINTS_FILE: trained_on} if trained_on else {})


def attach(path: Path, texts: Mapping[str, str], comment: str = "") -> None:
    """Add `texts` to a folder or a zip, or append them to a file as a zip."""
    if path.is_dir():
        (path / _EXTRAS_FOLDER).mkdir()
        for name, text in texts.items():
            (path / _EXTRAS_FOLDER / name).write_bytes(text.encode())
        return
    with zipfile.ZipFile(path, "a", zipfile.ZIP_STORED) as archive:  # as MediaPipe needs it
        archive.comment = comment.encode()
        for name, text in texts.items():
            archive.writestr(zipfile.ZipInfo(name), text)  # undated, so equal models are equal


def _checksum(content: bytes) -> bytes:
    crc = zlib.crc32(memoryview(content)[: -len(BLANK_CHECKSUM)])
    return f"crc32 {len(content):012} {crc:08x}".encode()


def add_checksum(path: Path) -> None:
    checksum = _checksum(path.read_bytes())
    with path.open("r+b") as file:
        file.seek(-len(checksum), 2)
        file.write(checksum)


def change_since_export(content: bytes) -> str | None:
    """None, "damaged", or "edited" if another tool has rewritten the file."""
    found = re.fullmatch(rb"crc32 (\d{12}) \w{8}", content[-len(BLANK_CHECKSUM) :])
    if not found:  # releases before 0.5.0 wrote neither of these
        return "edited" if b"TFLITE_METADATA" in content or b"checksum" in content else None
    if found[0] == _checksum(content):
        return None
    return "damaged" if int(found[1]) == len(content) else "edited"


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("ONNX needs two more packages: pip install onnx onnxruntime")


def attached_text(path: Path, name: str) -> str | None:
    """One attachment of a file in any of the formats, if it has it."""
    if path.is_dir():
        file = path / _EXTRAS_FOLDER / name
        return file.read_text("utf-8") if file.is_file() else None
    if path.suffix.lower() != ".onnx":
        return zip_member(path, name)
    require_onnx()
    import onnx
    from google.protobuf.message import DecodeError

    try:
        properties = onnx.ModelProto.FromString(path.read_bytes()).metadata_props
    except DecodeError:
        return None
    return next((entry.value for entry in properties if entry.key == name), None)


def attached_description(path: Path) -> Description | None:
    """None unless `export` wrote the file."""
    with parsing(path, EXPORT_AGAIN):
        text = attached_text(path, DESCRIPTION_FILE)
        return None if text is None else Description.from_json(text)


def is_export(path: Path) -> bool:
    """Whether `export` wrote this file or folder, and nothing has changed it since."""
    if path.is_dir() != (path.suffix == "") or attached_text(path, DESCRIPTION_FILE) is None:
        return False
    if path.is_dir():
        return all(entry.name in _SAVED_MODEL for entry in path.rglob("*"))
    return not change_since_export(path.read_bytes())
