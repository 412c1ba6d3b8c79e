"""`predict`: the class of each picture."""

import os
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_effnet.data.folders import OVERLAY_SUFFIX
from keras_effnet.data.sources import list_unlabelled
from keras_effnet.errors import require_whole
from keras_effnet.evaluation.classifier import open_classifier
from keras_effnet.evaluation.opening import ModelLike
from keras_effnet.evaluation.report.gradcam import GradCam
from keras_effnet.evaluation.report.spreadsheet import is_from_predict, write_predictions
from keras_effnet.files import PathLike, file_name, output_path, require_replaceable, writing_in

# File systems allow 255, and this leaves room for a number and the suffix.
_MOST_STEM_BYTES = 230


class _Overlays:
    """Saves overlays under their pictures' names, and never over a file that is there."""

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder).expanduser()
        with writing_in(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        self._numbers: dict[str, count[int]] = {}

    def save(self, overlay: Image.Image, name: str) -> str:
        stem = file_name(os.fsencode(Path(name).stem)[:_MOST_STEM_BYTES].decode(errors="ignore"))
        numbers = self._numbers.setdefault(stem, count(2))
        path = self._folder / f"{stem}{OVERLAY_SUFFIX}"
        while os.path.lexists(path):
            path = self._folder / f"{stem}-{next(numbers)}{OVERLAY_SUFFIX}"
        with writing_in(self._folder), path.open("xb") as file:
            overlay.save(file, "JPEG", quality=90)
        return str(path)


def predict(
    model: ModelLike,
    *images: Any,
    top_k: int = 1,
    csv: PathLike | None = None,
    gradcam: PathLike | None = None,
) -> list[dict[str, Any]]:
    """Classify files, folders or arrays. Unreadable files are named and left out.

    `top_k` above 1 adds "top", that many guesses. `csv` is a file to write the results to, and
    `gradcam` a folder for an overlay of each picture.
    """
    require_whole("top_k", top_k, 1, 1_000_000)
    table = None if csv is None else output_path(csv, ".csv")
    if table:
        require_replaceable(table, "predict", is_from_predict)
    examples, classifier = list_unlabelled(images), open_classifier(model)
    if gradcam is not None:
        explainer, overlays = GradCam(classifier), _Overlays(gradcam)
    results = []
    for answer in classifier.classify(examples, []):
        order = np.argsort(-answer.probabilities, kind="stable")[:top_k]
        guesses = [
            {"label": classifier.class_names[i], "probability": float(answer.probabilities[i])}
            for i in order
        ]
        result: dict[str, Any] = {"path": answer.example.name, **guesses[0]}
        if top_k > 1:
            result["top"] = guesses
        if gradcam is not None:
            result["gradcam"] = overlays.save(
                explainer.overlay(answer.crop, order[0]), result["path"]
            )
        results.append(result)
    if table:
        require_replaceable(table, "predict", is_from_predict)
        write_predictions(table, results)
    return results
