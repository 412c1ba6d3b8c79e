"""The labels and preprocessing that travel inside an exported file."""

import json
import zipfile
from pathlib import Path

from keras_effnet.architecture.description import Description
from keras_effnet.errors import UserError

DESCRIPTION_FILE = "keras_effnet.json"


def attachments(description: Description) -> dict[str, str]:
    """Text by file name. The first two are for programs that run the model without us."""
    framing = description.architecture.framing
    return {
        "labels.txt": "".join(f"{name}\n" for name in description.labels),
        "preprocessing.json": json.dumps({**vars(framing), "pixels": "RGB from 0 to 255"}),
        DESCRIPTION_FILE: description.to_json(),
    }


def attach(path: Path, description: Description) -> None:
    """Add the attachments to a zip, or append them as one, as LiteRT's associated files are."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in attachments(description).items():
            archive.writestr(name, text)


def attached_description(path: Path) -> Description | None:
    """The description that `attach` added to a file, if it did."""
    try:
        with zipfile.ZipFile(path) as archive:
            return Description.from_json(archive.read(DESCRIPTION_FILE).decode())
    except (zipfile.BadZipFile, KeyError):
        return None


def not_ours(path: Path) -> UserError:
    return UserError(f"{path} is damaged or was not written by export: it has no labels inside.")
