"""The folder that a run leaves behind."""

import json
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np
from filelock import FileLock, Timeout

from keras_effnet.architecture.builder import describe
from keras_effnet.architecture.description import FORMAT_VERSION
from keras_effnet.classifier import Classifier, open_classifier
from keras_effnet.data.decoding import pillow_settings
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.pipeline import plain_errors
from keras_effnet.data.splits import Splits
from keras_effnet.data.store import ImageSet
from keras_effnet.errors import UserError
from keras_effnet.exporting.labels import LABELS_FILE, attach, attachments
from keras_effnet.files import PARTIAL_PREFIX, replacing, writing_in
from keras_effnet.pretrained.loader import FINGERPRINTS_FILE, MODEL_FILE, RECORD_FILE, PathLike
from keras_effnet.progress import note, progress
from keras_effnet.report.page import write_report
from keras_effnet.scores import Scores
from keras_effnet.training.remote import destination, is_url, staged
from keras_effnet.training.settings import Settings

CHECKPOINT_FILE, PLAN_FILE, REPORT_FILE = "checkpoint.npz", "plan.json", "report.html"
LOGS_FOLDER, _LOCK_FILE = "logs", ".lock"
RUN_FILES = (MODEL_FILE, LABELS_FILE, RECORD_FILE, REPORT_FILE)
_LIBRARIES = ("keras_effnet", "keras", "tensorflow", "numpy", "PIL")


def holds_run(folder: Path) -> bool:
    """Whether there is a run, finished or not."""
    return (folder / CHECKPOINT_FILE).exists() or (folder / RECORD_FILE).exists()


def _require_free(folder: Path, names: set[str], resume: bool) -> None:
    if resume:
        names -= {LOGS_FOLDER, PLAN_FILE}
    if names and not (resume and holds_run(folder)):
        other_way = ", or add --resume to go on with its run" * (CHECKPOINT_FILE in names)
        raise UserError(
            f"{destination(folder)} already exists, and is never overwritten. "
            f"Choose another --out{other_way}."
        )


@contextmanager
def claimed(folder: Path, require_usable: Callable[[Path, set[str]], None]) -> Iterator[Path]:
    """Lock `folder`, check it and the names in it, and clear away half-written files."""
    existed = folder.exists()
    if existed and not folder.is_dir():
        raise UserError(f"{folder} is a file, and is never overwritten. Choose another --out.")
    try:
        with writing_in(folder):
            folder.mkdir(parents=True, exist_ok=True)
            claim = FileLock(folder / _LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is writing to {folder}. Choose another --out.") from error
    try:
        with claim:
            try:
                leftovers = set(folder.glob(f"{PARTIAL_PREFIX}*"))
                others = set(folder.iterdir()) - leftovers - {folder / _LOCK_FILE}
                require_usable(folder, {path.name for path in others})
                for leftover in leftovers:
                    shutil.rmtree(leftover)
                with writing_in(folder), plain_errors():
                    yield folder
            finally:
                with suppress(PermissionError):  # Windows removes it on release
                    (folder / _LOCK_FILE).unlink(missing_ok=True)
    finally:
        if not existed:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def new_run_folder(out: PathLike, *, resume: bool = False, writes: bool = True) -> Iterator[Path]:
    """Claim an empty or absent folder or, to `resume`, a run's.

    A run that fails before writing leaves no folder behind. A worker that never `writes` gets a
    temporary one.
    """
    with ExitStack() as stack:
        if not writes:
            out = stack.enter_context(tempfile.TemporaryDirectory())
        elif is_url(out):
            out = stack.enter_context(staged(str(out)))
        yield stack.enter_context(
            claimed(Path(out).expanduser(), partial(_require_free, resume=resume))
        )


def _score(classifier: Classifier, images: ImageSet, split: str) -> Scores:
    images = images.reframed(classifier.framing)
    examples = [picture.example for picture in images.pictures]
    rows = progress(range(len(images)), f"Scoring {split}")
    answers = classifier.classify_pixels((examples[row], images.pixels(row)) for row in rows)
    return Scores.collect(answers, examples, images.labels)


def _unseen(images: ImageSet, learned: Fingerprints) -> ImageSet:
    """All of them if none is new, since a search needs some score."""
    with pillow_settings():
        rows = [row for row, picture in enumerate(images.pictures) if picture not in learned]
    if seen := len(images) - len(rows):
        effect = "They leave the score." if rows else "That flatters the score."
        note(f"The starting weights were trained on {seen} of the held-out images. {effect}")
    return images.subset(rows) if rows else images


def write_run(
    folder: Path,
    model: keras.Model,
    splits: Splits,
    settings: Settings,
    history: dict[str, list[float]],
    learned_before: Fingerprints | None = None,
    **details: Any,
) -> dict[str, Any]:
    """Save a finished model, score it, and write its record and report. Returns the record.

    `learned_before` are the images that the starting weights were trained on.
    """
    splits.require_unchanged()
    trained_on = Fingerprints.of(splits.train.pictures) | (learned_before or Fingerprints())
    with replacing(folder / MODEL_FILE) as path:
        model.save(path)
        attach(path, {FINGERPRINTS_FILE: trained_on.to_json()})
    with replacing(folder / LABELS_FILE) as path:
        path.write_bytes(attachments(describe(model))[LABELS_FILE].encode())

    classifier, bad_files = open_classifier(model), splits.train.store.bad_files
    held_out = {"validation": splits.validation, "test": splits.test}
    if learned_before:
        held_out = {name: _unseen(images, learned_before) for name, images in held_out.items()}
    scores = {name: _score(classifier, images, name) for name, images in held_out.items() if images}
    record = {
        "format_version": FORMAT_VERSION,
        "model": classifier.description.architecture.name,
        **vars(classifier.framing),
        "classes": list(splits.class_names),
        "resumed_from_step": 0,
        **details,
        "images": {"train": len(splits.train), **{name: len(s) for name, s in held_out.items()}},
        "bad_files": [bad._asdict() for bad in bad_files],
        "settings": asdict(settings),
        "history": history,
        "metrics": {name: result.summary() for name, result in scores.items()},
        "versions": {
            "python": platform.python_version(),
            **{n: import_module(n).__version__ for n in _LIBRARIES},
        },
    }
    with replacing(folder / RECORD_FILE) as path:
        path.write_text(json.dumps(record, indent=2, default=np.generic.item) + "\n")

    split, shown = (scores or {"training": _score(classifier, splits.train, "training")}).popitem()
    write_report(
        folder / REPORT_FILE, classifier, shown, split, bad_files, history, details.get("pruning")
    )
    return {"run": str(folder), **record}
