"""Predictions as a CSV that a spreadsheet opens safely."""

import csv
import io
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_effnet.files import readable, replacing

_CHECK_DIGITS, _LINE_END = 6, b"\r\n"


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _with_check_digits(table: bytes) -> bytes:
    """They follow the last probability's six decimals, where they disturb no reader."""
    digits = f"{zlib.crc32(table) % 10**_CHECK_DIGITS:0{_CHECK_DIGITS}}"
    return table + digits.encode() + _LINE_END


def is_from_predict(path: Path) -> bool:
    """False once it is edited, since predictions corrected by hand are a table of labels."""
    content = path.read_bytes()
    return content == _with_check_digits(content[: -_CHECK_DIGITS - len(_LINE_END)])


def write_predictions(path: Path, results: Sequence[dict[str, Any]]) -> None:
    """One row a picture: path, label, probability, then label_2, probability_2 and so on."""
    ranks = ["", *(f"_{rank}" for rank in range(2, len(results[0].get("top", ())) + 1))]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["path", *(name + r for r in ranks for name in ("label", "probability"))])
    for result in results:
        row = [_as_text(readable(result["path"]))]
        for guess in result.get("top", [result]):
            row += [_as_text(guess["label"]), f"{guess['probability']:.6f}"]
        writer.writerow(row)
    table = text.getvalue().encode("utf-8-sig", "backslashreplace").removesuffix(_LINE_END)
    with replacing(path) as draft:
        draft.write_bytes(_with_check_digits(table))
