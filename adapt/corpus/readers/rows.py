"""What readers yield, and the rules that they share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from adapt.errors import AdaptError

MAX_DOCUMENT_BYTES = 64_000_000

Rows = Iterator[tuple[str, int, object]]
"""A unit ("line" or "row"), a number in that unit, and what is there: a value, a `Fault` or a `Remark`."""

Landmarks = Sequence[str] | None
"""None asks a reader for the text column alone. Column names ask for whole records, as dicts, and only
help it to find a header."""


@dataclass(frozen=True)
class Fault:
    """Stands for a row that cannot be read."""

    reason: str


@dataclass(frozen=True)
class Remark:
    """Not a row, but something about the file that its owner should hear."""

    message: str


def too_long(place: str) -> AdaptError:
    return AdaptError(
        f"{place}: one document is over the limit of {MAX_DOCUMENT_BYTES // 10**6} MB. Break it up, and "
        "check the source's `document` and `format` keys."
    )


def undecodable(place: str, error: UnicodeDecodeError, encoding: str) -> AdaptError:
    return AdaptError(
        f"{place}: the byte 0x{error.object[error.start]:02X} is not {encoding}. Save the text as UTF-8, "
        'or give the source an `encoding` key, such as cp1252, or utf-16 for what Windows calls "Unicode".'
    )


def is_named(name: str, wanted: str | None) -> bool:
    return name.strip().casefold() == (wanted or "text").strip().casefold()


def choose(key: str, wanted: str | None, names: Iterable[str], place: object) -> str:
    """The column or table that the recipe's `key` asks for; unasked, the column `text` or the only one."""
    candidates = [name for name in names if name.strip()]
    if wanted is None and (key == "table" or len(candidates) == 1):
        matches = candidates
    else:
        exact = [name for name in candidates if name == (wanted or "text")]
        matches = exact or [name for name in candidates if is_named(name, wanted)]
    if len(matches) == 1:
        return matches[0]
    if not candidates:
        raise AdaptError(f"{place} has no {key}s. Check the path and its `format`.")
    if len(matches) > len(set(matches)):
        raise AdaptError(f"{place} has several {key}s named {matches[0]!r}. Rename all but one.")
    cause = f"has no {key} {wanted!r}" if wanted else f"has several {key}s"
    listed = ", ".join(repr(name[:40]) for name in candidates[:30])
    raise AdaptError(f"{place} {cause}. Set the source's `{key}` to the one with the text: {listed}.")
