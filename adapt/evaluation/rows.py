"""A task's rows, alike whatever format holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapt import corpus
from adapt.corpus.readers.hub import pinned_commit
from adapt.errors import AdaptError
from adapt.evaluation.cache import remembered
from adapt.files import Json
from adapt.recipe.data import Source


@dataclass(frozen=True)
class Row:
    place: str
    cells: Json

    def text(self, column: str) -> str:
        value = self.cells[column]
        if value == "" or isinstance(value, list | dict):
            raise AdaptError(
                f"{self.place}: `{column}` should hold one value, not {value!r:.40}. Mend the row."
            )
        return str(value)

    def texts(self, column: str) -> list[str]:
        if not isinstance(values := self.cells[column], list):
            raise AdaptError(
                f"{self.place}: `{column}` holds no list. Give a template for each choice, "
                'as in ["{{ choice1 }}", "{{ choice2 }}"].'
            )
        return list(map(str, values))


def read_table(source: Source, columns: Sequence[str], pins: dict[str, str], cache: Path | None) -> list[Row]:
    """Rows from the Hub are kept in `cache`, so that a run needs the network for them only at its start."""

    def read() -> list[tuple[str, Json]]:
        records = corpus.read_records(source, pins, columns)
        return [(place, {column: _plain(record[column]) for column in columns}) for place, record in records]

    if source.dataset:
        rows = remembered(cache, [source.chosen(), pinned_commit(source, pins), columns], read)
    else:
        rows = read()
    return [Row(place, cells) for place, cells in rows]


def read_parallel(source: Source, references: Source) -> list[Row]:
    """Two texts, line for line, as the columns `text` and `reference`."""
    texts, translations = (list(corpus.read_documents(each)) for each in (source, references))
    if len(texts) != len(translations):
        raise AdaptError(
            f"`data` has {len(texts):,} lines of text and `references` has {len(translations):,}. "
            "Give a translation of each line, in the same order."
        )
    return [
        Row(f"text {number}", {"text": text, "reference": translation})
        for number, (text, translation) in enumerate(zip(texts, translations, strict=True), 1)
    ]


def _plain(value: object) -> Any:
    """As JSON holds it, with no padding, and with the 1.0 that pandas makes of a label back at 1."""
    match value:
        case None:
            return ""
        case float() if value.is_integer():
            return int(value)
        case int() | float():
            return value
        case list():
            return list(map(_plain, value))
        case dict():
            return {key: _plain(item) for key, item in value.items()}
    return str(value).strip()
