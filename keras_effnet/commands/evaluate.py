"""`evaluate`: how often a model is right on labelled pictures."""

from itertools import chain
from typing import Any

from keras_effnet.data.reader import BadFile
from keras_effnet.data.sources import Data, list_data, number_labels
from keras_effnet.evaluation.classifier import open_classifier
from keras_effnet.evaluation.opening import ModelLike
from keras_effnet.evaluation.report.page import is_from_evaluate, write_report
from keras_effnet.evaluation.scores import Scores
from keras_effnet.evaluation.training_data import trained_on
from keras_effnet.files import PathLike, output_path, require_replaceable
from keras_effnet.progress import note


def evaluate(model: ModelLike, data: Data, *, report: PathLike | None = None) -> dict[str, Any]:
    """Score `model` on `data`: on its test split if it has one, else on val, else on all.

    Images that the model was trained on are left out, unless there are no others. `report` is an
    HTML file to write.
    """
    page = None if report is None else output_path(report, ".html")
    if page:
        require_replaceable(page, "evaluate", is_from_evaluate)
    listing = list_data(data)
    split = next(name for name in ("test", "val", "train") if name in listing)
    if len(listing) > 1:
        note(f"Scoring the {split} split.")
    examples, classifier = listing[split], open_classifier(model)
    labels = number_labels(examples, classifier.class_names, "The data", by_index=True)
    bad_files: list[BadFile] = []
    answers = classifier.classify(examples, bad_files, trained_on(model, listing))
    if first := next(answers, None):
        answers = chain([first], answers)
    else:
        note("The model was trained on all of these images, so this score flatters it.")
        answers = classifier.classify(examples, bad_files := [])
    scores = Scores.collect(answers, examples, labels)
    scored = len(scores.examples)
    if left_out := len(examples) - len(bad_files) - scored:
        note(f"Left out {left_out} images that the model was trained on; scored {scored} others.")
    if page:
        kind = split if len(listing) > 1 else "held-out" if left_out else "labelled"
        require_replaceable(page, "evaluate", is_from_evaluate)
        write_report(page, classifier, scores, kind if first else "training", bad_files)
    return {
        **scores.summary(),
        "trained_on": {"left_out": left_out, "scored": 0 if first else scored},
        "per_class": scores.per_class(classifier.class_names),
        "bad_files": [bad._asdict() for bad in bad_files],
    }
