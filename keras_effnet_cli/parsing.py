"""Option values that click has no type for."""

import re
from fractions import Fraction
from typing import Any

import click

_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}


def count(text: str) -> float:
    """A number such as 2500000, 2,500,000, 2.5e6 or 2.5M."""
    number = r"(?:\d{1,3}(?:,\d{3})+|[\d_]*\.?\d+(?:e[+-]?\d+)?)"
    if not (found := re.fullmatch(rf"({number}) *([kmgb]?)", text.strip().lower())):
        raise ValueError(f"{text!r} is not a number such as 2500000, 2.5e6 or 2.5M.")
    return float(found[1].replace(",", "")) * _MULTIPLES[found[2]]


def dimensions(context: Any, option: Any, given: tuple[str, ...]) -> dict[str, list[float]] | None:
    """From texts such as alpha=0.5,1 and rho=160/224."""
    found: dict[str, list[float]] = {}
    for text in given:
        name, _, choices = text.partition("=")
        try:
            numbers = [float(Fraction(x)) for x in choices.strip(" ,").split(",")]
        except (ValueError, ArithmeticError) as error:
            raise click.BadParameter(f"{text!r} is not like alpha=0.5,0.75.") from error
        found.setdefault(name.strip(), []).extend(numbers)
    return found or None
