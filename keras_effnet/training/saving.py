"""Writes a finished run: its model, its scores and its report."""

import platform
from importlib import import_module
from pathlib import Path

from keras_effnet import runs
from keras_effnet.architecture.checkpoint import Checkpoint
from keras_effnet.data.fingerprints import Fingerprints
from keras_effnet.data.splits import Splits
from keras_effnet.data.store import ImageSet
from keras_effnet.evaluation.classifier import Classifier, classifier_of
from keras_effnet.evaluation.report.page import write_report
from keras_effnet.evaluation.scores import Scores
from keras_effnet.files import replacing, write_json
from keras_effnet.modeling.builder import build
from keras_effnet.progress import note, progress
from keras_effnet.runtime.attachments import attach, texts_of

_LIBRARIES = ("keras_effnet", "keras", "tensorflow", "numpy", "PIL")


def _score(classifier: Classifier, images: ImageSet, split: str) -> Scores:
    images = images.reframed(classifier.framing)
    examples = [picture.example for picture in images.pictures]
    rows = progress(range(len(images)), f"Scoring {split}")
    found = classifier.classify_pixels((examples[row], images.pixels(row)) for row in rows)
    return Scores.collect(found, examples, images.labels)


def _unseen(images: ImageSet, learned: Fingerprints) -> ImageSet:
    """All of them if none is new, since a search needs some score."""
    rows = learned.unseen(images.pictures)
    if seen := len(images) - len(rows):
        effect = "They leave the score." if rows else "That flatters the score."
        note(f"The starting weights were trained on {seen} of the held-out images. {effect}")
    return images.subset(rows) if rows else images


def write_run(
    folder: Path, checkpoint: Checkpoint, splits: Splits, record: runs.RunRecord
) -> runs.RunRecord:
    """`record` tells how the weights were trained. It is returned with all the rest added."""
    splits.require_unchanged()
    model = build(checkpoint, dtype="float32", seed=record["settings"]["seed"])
    learned_before = Fingerprints.from_json(checkpoint.provenance.trained_on)
    trained_on = Fingerprints.of(splits.train.pictures) | learned_before
    with replacing(folder / runs.MODEL_FILE) as path:
        model.save(path)
        attach(path, {runs.FINGERPRINTS_FILE: trained_on.to_json()})
    with replacing(folder / runs.LABELS_FILE) as path:
        path.write_bytes(texts_of(checkpoint.description)[runs.LABELS_FILE].encode())

    classifier, bad_files = classifier_of(checkpoint, model), splits.train.store.bad_files
    held_out = {"validation": splits.validation, "test": splits.test}
    if learned_before:
        held_out = {name: _unseen(images, learned_before) for name, images in held_out.items()}
    scores = {name: _score(classifier, images, name) for name, images in held_out.items() if images}
    versions = {name: import_module(name).__version__ for name in _LIBRARIES}
    record = record | {
        "crop": classifier.framing.crop,
        "interpolation": classifier.framing.interpolation,
        "images": {"train": len(splits.train), **{name: len(s) for name, s in held_out.items()}},
        "bad_files": [bad._asdict() for bad in bad_files],
        "metrics": {name: result.summary() for name, result in scores.items()},
        "versions": {"python": platform.python_version(), **versions},
    }
    write_json(folder / runs.RECORD_FILE, record)

    split, shown = (scores or {"training": _score(classifier, splits.train, "training")}).popitem()
    history, pruning = record["history"], record.get("pruning")
    write_report(folder / runs.REPORT_FILE, classifier, shown, split, bad_files, history, pruning)
    return record
