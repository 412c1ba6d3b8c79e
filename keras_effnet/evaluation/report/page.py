"""The self-contained HTML report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_effnet.data.framing import centre_crop
from keras_effnet.data.reader import BadFile, read_each
from keras_effnet.evaluation.classifier import Classifier
from keras_effnet.evaluation.report import plots
from keras_effnet.evaluation.report.gradcam import GradCam, Unexplainable
from keras_effnet.evaluation.scores import Scores
from keras_effnet.files import readable, replacing

_MOST_MATRIX_CLASSES = 100
_MOST_PAIRS, _MOST_MISTAKES, _MOST_EXPLAINED = 10, 12, 12


def write_page(path: Path, template: str, /, **fields: Any) -> None:
    """Fill in an HTML template that lies beside this file. Users' text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format}
    page = environment.get_template(template).render(**fields)
    with replacing(path) as draft:
        draft.write_text(readable(page), encoding="utf-8", errors="backslashreplace")


def _matrix_classes(pairs: Counter[tuple[int, int]]) -> list[int]:
    """The classes that occur; of too many, those in the most mistakes."""
    mistakes: Counter[int] = Counter()
    for (label, chosen), count in pairs.items():
        mistakes.update({label: count, chosen: count} if label != chosen else {label: 0})
    return sorted(index for index, _ in mistakes.most_common(_MOST_MATRIX_CLASSES))


def _explained(scores: Scores) -> list[int]:
    """The two most confident mistakes, and right answers from classes spread over the list."""
    right = np.flatnonzero(scores.correct)
    by_class = [right[scores.labels[right] == label] for label in np.unique(scores.labels[right])]
    by_class = by_class[:: max(1, len(by_class) // _MOST_EXPLAINED)]
    in_turn = [
        rows[turn] for turn in range(_MOST_EXPLAINED) for rows in by_class if turn < len(rows)
    ]
    wrong = scores.mistakes()[:2]
    return [*in_turn[: _MOST_EXPLAINED - len(wrong)], *wrong]


def _cards(
    classifier: Classifier, scores: Scores, rows: Sequence[int], explainer: GradCam | None = None
) -> list[dict[str, Any]]:
    row_of = {scores.examples[row]: row for row in rows}
    pictures = read_each(list(row_of), classifier.framing, lambda e, p, _: (e, p), [], "Report")
    cards = []
    for example, pixels in pictures:
        row, crop = row_of[example], centre_crop(pixels, classifier.framing.size)
        image = explainer.overlay(crop, scores.chosen[row]) if explainer else Image.fromarray(crop)
        cards.append(
            {
                "image": plots.photo(image),
                "path": example.name,
                "file": Path(example.name).name,
                "label": classifier.class_names[scores.labels[row]],
                "chosen": classifier.class_names[scores.chosen[row]],
                "confidence": scores.confidence[row],
            }
        )
    return cards


def is_from_evaluate(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="keras-effnet evaluate">' in file.read(1024)


def write_report(
    path: Path,
    classifier: Classifier,
    scores: Scores,
    split: str,
    bad_files: Sequence[BadFile],
    history: Mapping[str, Sequence[float]] | None = None,
    pruning: Mapping[str, Any] | None = None,
) -> None:
    """Write the page for `scores`, which are the classifier's on the images of `split`.

    A run's page has a `history`.
    """
    try:
        explained = _cards(classifier, scores, _explained(scores), GradCam(classifier))
    except Unexplainable:
        explained = []
    pairs = Counter(zip(scores.labels.tolist(), scores.chosen.tolist(), strict=True))
    write_page(
        path,
        "page.html",
        command="evaluate" if history is None else "train",
        model=classifier.description.architecture.name,
        size=classifier.framing.size,
        cost=classifier.cost(),
        names=classifier.class_names,
        split=split,
        pruning=pruning,
        summary=scores.summary(),
        curves=plots.learning_curves(history) if history else None,
        per_class=sorted(scores.per_class(classifier.class_names), key=lambda row: row["recall"]),
        reliability=scores.reliability(),
        pairs=pairs,
        totals=Counter(scores.labels.tolist()),
        matrix_classes=_matrix_classes(pairs),
        most_matrix_classes=_MOST_MATRIX_CLASSES,
        confused=[(*pair, n) for pair, n in pairs.most_common() if pair[0] != pair[1]][
            :_MOST_PAIRS
        ],
        mistakes=_cards(classifier, scores, scores.mistakes()[:_MOST_MISTAKES]),
        explained=explained,
        bad_files=bad_files,
    )
