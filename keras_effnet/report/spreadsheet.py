"""Predictions as a CSV that a spreadsheet opens safely."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_effnet.files import replacing


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_predictions(path: Path, results: Sequence[dict[str, Any]]) -> None:
    """One row a picture: path, label, probability, then label_2, probability_2 and so on."""
    ranks = ["", *(f"_{rank}" for rank in range(2, len(results[0].get("top", ())) + 1))]
    with (
        replacing(path) as draft,
        draft.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["path", *(name + r for r in ranks for name in ("label", "probability"))])
        for result in results:
            row = [_as_text(result["path"])]
            for guess in result.get("top", [result]):
                row += [_as_text(guess["label"]), f"{guess['probability']:.6f}"]
            writer.writerow(row)
