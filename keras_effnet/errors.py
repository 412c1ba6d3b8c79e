"""The error for mistakes that a user can put right, and checks that raise it."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real


class UserError(ValueError):
    """A bad argument or file. The command prints its message without a traceback."""


class StorageError(UserError):
    """A drive failed or is full, or a file changed while in use. The same call may work later."""


def require_number(name: str, value: object, low: float, high: float) -> None:
    """Refuse anything but a number from `low` to `high`, NaN included."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise UserError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}.")


def require_whole(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low} to {high}; got {value!r}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse anything that is not one of `choices`."""
    if value not in list(choices):
        raise UserError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def some_of(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    names = [repr(str(item)) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
