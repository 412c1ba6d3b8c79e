"""Fills in the HTML templates beside this file. Users' text is escaped."""

from pathlib import Path
from typing import Any

import jinja2

from keras_effnet.files import readable, replacing


def write_page(path: Path, template: str, /, **fields: Any) -> None:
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
