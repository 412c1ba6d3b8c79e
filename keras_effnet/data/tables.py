"""Lists the pictures in a CSV of paths and labels."""

import csv
import io
from pathlib import Path

from keras_effnet.data.example import Example, Listing
from keras_effnet.data.folders import SPLIT_NAMES, clean_name
from keras_effnet.data.storage import with_retries
from keras_effnet.errors import UserError
from keras_effnet.files import file_name

_HEADER_LINES = 20


def _find_header(text: str, table: Path) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the first row that names both columns."""
    for number, line in enumerate(io.StringIO(text).readlines()[:_HEADER_LINES], start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if "path" in names and "label" in names:
                return delimiter, number, names
    first = text.strip().partition("\n")[0][:100]
    raise UserError(f"{table} needs a header with the columns path and label; it starts {first!r}.")


def _example(table: Path, row: dict[str, str]) -> Example:
    path = table.parent / file_name(row["path"].replace("\\", "/"))
    return Example(str(path), path, clean_name(row["label"]))


def list_table(table: Path) -> Listing:
    """Rows of `path` (relative to the CSV), `label` and, optionally, `split`."""
    try:
        text = with_retries(table, lambda: table.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(
            f"{table} is not UTF-8 text. Give a folder, or save the table as 'CSV UTF-8'."
        ) from error
    listing: dict[str, list[Example]] = {}
    try:
        delimiter, header_line, names = _find_header(text, table)
        lines = io.StringIO(text).readlines()[header_line:]
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            where = f"{table}, line {header_line + reader.line_num}"
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [cell.lower() for cell in cells] == names:
                continue
            if any(cells[len(names) :]):
                raise UserError(f"{where}: more cells than columns. Quote a cell with {delimiter}")
            row = dict(zip(names, cells, strict=False))
            for column in ("path", "label"):
                if not row.get(column):
                    raise UserError(f"{where}: the {column} is missing.")
            split = SPLIT_NAMES.get(row.get("split", "").lower() or "train")
            if split is None:
                raise UserError(f"{where}: the split {row['split']!r} is not train, val or test.")
            listing.setdefault(split, []).append(_example(table, row))
    except csv.Error as error:
        raise UserError(f"{table} is not a well-formed CSV: {error}.") from error
    if not listing:
        raise UserError(f"{table} lists no images.")
    return listing
