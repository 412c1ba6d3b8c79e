"""`evaluate`: how often a model is right on labelled pictures."""

from typing import Any

from keras_effnet.classifier import Classifier, ModelLike
from keras_effnet.data.reader import BadFile
from keras_effnet.data.sources import Data, list_data, number_labels
from keras_effnet.progress import note
from keras_effnet.scores import Scores


def evaluate(model: ModelLike, data: Data) -> dict[str, Any]:
    """Score `model` on `data`: on its test split if it has one, else on val, else on all."""
    listing = list_data(data)
    split = next(name for name in ("test", "val", "train") if name in listing)
    if len(listing) > 1:
        note(f"Scoring the {split} split.")
    examples, classifier = listing[split], Classifier(model)
    numbers = number_labels(examples, classifier.class_names, "The data", by_index=True)
    label_of = dict(zip(examples, numbers, strict=True))
    bad_files: list[BadFile] = []
    answers = classifier.classify(examples, bad_files)
    scores = Scores.collect(((example, label_of[example]), p) for example, p in answers)
    return {**scores.summary(), "bad_files": [bad._asdict() for bad in bad_files]}
