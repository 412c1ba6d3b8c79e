"""`predict`: the class of each picture."""

from typing import Any

from keras_effnet.classifier import Classifier, ModelLike
from keras_effnet.data.sources import list_unlabelled


def predict(model: ModelLike, *images: Any) -> list[dict[str, Any]]:
    """Classify files, folders or arrays. Unreadable files are named and left out."""
    examples, classifier = list_unlabelled(images), Classifier(model)
    return [
        {
            "path": example.name,
            "label": classifier.class_names[probabilities.argmax()],
            "probability": float(probabilities.max()),
        }
        for example, probabilities in classifier.classify(examples, [])
    ]
