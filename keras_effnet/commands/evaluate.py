"""`evaluate`: how often a model is right on labelled pictures."""

from typing import Any

from keras_effnet.classifier import open_classifier
from keras_effnet.data.reader import BadFile
from keras_effnet.data.sources import Data, list_data, number_labels
from keras_effnet.files import output_path
from keras_effnet.opening import ModelLike
from keras_effnet.pretrained.loader import PathLike
from keras_effnet.progress import note
from keras_effnet.report.page import write_report
from keras_effnet.scores import Scores


def evaluate(model: ModelLike, data: Data, *, report: PathLike | None = None) -> dict[str, Any]:
    """Score `model` on `data`: on its test split if it has one, else on val, else on all.

    `report` is an HTML file to write.
    """
    page = None if report is None else output_path(report, ".html")
    listing = list_data(data)
    split = next(name for name in ("test", "val", "train") if name in listing)
    if len(listing) > 1:
        note(f"Scoring the {split} split.")
    examples, classifier = listing[split], open_classifier(model)
    labels = number_labels(examples, classifier.class_names, "The data", by_index=True)
    bad_files: list[BadFile] = []
    scores = Scores.collect(classifier.classify(examples, bad_files), examples, labels)
    if page:
        write_report(page, classifier, scores, split if len(listing) > 1 else "labelled", bad_files)
    return {
        **scores.summary(),
        "per_class": scores.per_class(classifier.class_names),
        "bad_files": [bad._asdict() for bad in bad_files],
    }
