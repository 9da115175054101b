"""The team's table of corrections, which the page and the review sheets add to and retraining reads."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from adapt.data.translation_prompt import TranslationPrompt
from adapt.errors import AdaptError
from adapt.serve.tables import Row, SharedTable, storable
from adapt.translation.glossary import Glossary
from adapt.translation.sentences import Sentence, split_text

Kind = Literal["sentence", "word"]

_COLUMNS = ("pivot", "target", "kind", "replaces", "time")
_CHOICES = {"kind": ("sentence", "word"), "replaces": ("target", "pivot")}  # The first is the default.


@dataclass(frozen=True)
class LanguagePair:
    """A direction of translation between the pivot and one of the model's languages."""

    source: str
    into: str
    """This and `source` are names, for people to read."""
    to: str
    """The code of the language to write."""
    language: str
    """The code of the language that is not the pivot."""

    @classmethod
    def all_of(cls, prompt: TranslationPrompt) -> list[Self]:
        names, pivot = prompt.languages, prompt.pivot
        return [
            cls(names[source], names[to], to, language)
            for language in prompt.targets
            for source, to in ((pivot, language), (language, pivot))
        ]

    @property
    def reads(self) -> str:
        """The column of the text to translate."""
        return "pivot" if self.to == self.language else "target"

    @property
    def writes(self) -> str:
        return "target" if self.to == self.language else "pivot"


def sentence_key(text: str) -> str:
    """Return the same key for texts that look the same. Case and punctuation can change the meaning."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Corrections:
    def __init__(self, path: Path, directions: Sequence[LanguagePair]) -> None:
        if path.suffix.lower() != ".csv":
            raise AdaptError(f"Corrections cannot be added to {path}. Give a name that ends in .csv.")
        if not path.parent.is_dir():
            raise AdaptError(f"There is no folder {path.parent} for the corrections. Create it first.")
        is_multilingual = len({direction.language for direction in directions}) > 1
        self._table = SharedTable(path, (*_COLUMNS, "language") if is_multilingual else _COLUMNS)
        self.path = path
        self._cache: tuple[object, list[Row]] = None, []
        self.rows()  # A damaged table is reported at the start, and not to the first speaker.

    def rows(self) -> list[Row]:
        """Return the rows as they are now, since other processes and people change the file too."""
        status = self.path.stat() if self.path.exists() else None
        stamp = status and (status.st_mtime_ns, status.st_size)
        if stamp != self._cache[0]:
            self._cache = stamp, [_checked(row, place) for place, row in self._table.read()]
        return self._cache[1]

    def add(self, text: str, translation: str, direction: LanguagePair, kind: Kind) -> None:
        self._table.append([_row(text, translation, direction, kind)])

    def add_unseen(self, sentences: Sequence[tuple[str, str, LanguagePair]]) -> int:
        """Add the sentences that the table lacks, so that reading an old sheet again undoes nothing."""

        def identity(row: Row) -> tuple[str, ...]:
            return tuple(sentence_key(row[column]) for column in self._table.columns if column != "time")

        known = set(map(identity, self.rows()))
        rows = [_row(*sentence, "sentence") for sentence in sentences]
        unseen = [row for row in rows if identity(row) not in known]
        self._table.append(unseen)
        return len(unseen)

    def glossary(self, direction: LanguagePair) -> Glossary:
        return Glossary.of_corrections(self._of(direction, "word"))

    def sentences(self, direction: LanguagePair) -> dict[str, str]:
        """Return the latest translation of each corrected text, by `sentence_key`."""
        rows = (row for row in self._of(direction, "sentence") if row["replaces"] == direction.writes)
        return {sentence_key(row[direction.reads]): row[direction.writes] for row in rows}

    def split(self, text: str, direction: LanguagePair) -> Iterator[tuple[str, str | None]]:
        """Yield the text in pieces: each corrected sentence with its translation, and the rest with None."""
        corrected = self.sentences(direction)
        start = position = 0
        for part in split_text(text):
            if isinstance(part, Sentence) and (found := text.find(part.text, position)) >= 0:
                position = found + len(part.text)
                if part.text in corrected:
                    yield text[start:found], None
                    yield part.text, corrected[part.text]
                    start = position
        yield text[start:], None

    def _of(self, direction: LanguagePair, kind: Kind) -> list[Row]:
        languages = ("", direction.language)
        return [row for row in self.rows() if row["kind"] == kind and row.get("language", "") in languages]


def _row(text: str, translation: str, direction: LanguagePair, kind: Kind) -> Row:
    return {
        direction.reads: storable(text),
        direction.writes: storable(translation),
        "kind": kind,
        "replaces": direction.writes,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "language": direction.language,
    }


def _checked(row: Row, place: str) -> Row:
    row = row | {column: row[column].lower() or choices[0] for column, choices in _CHOICES.items()}
    for column, choices in _CHOICES.items():
        if row[column] not in choices:
            raise AdaptError(f"{place}: `{column}` is {row[column][:40]!r}. Write {' or '.join(choices)}.")
    if not (row["pivot"] and row["target"]):
        raise AdaptError(f"{place}: `pivot` or `target` is empty. Fill it in, or remove the row.")
    return row
