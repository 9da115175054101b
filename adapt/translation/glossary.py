"""The team's terms: reading them from a table, and finding them in a sentence."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import regex

from adapt.corpus.pair_columns import sides_of
from adapt.corpus.pair_sources import PairReader
from adapt.corpus.readers.common import plain_suffix, read_lines
from adapt.corpus.records import read_rows
from adapt.corpus.sources import SourceReader
from adapt.errors import AdaptError
from adapt.recipe import Data, PairSource, Source
from adapt.translation.direction import Direction
from adapt.translation.sentences import UNSPACED

# Without spaces there is no telling where a word ends, so each character counts as a word.
_WORD = regex.compile(rf"(?={UNSPACED})\X|(?:(?!{UNSPACED})[\w\u200c\u200d])+")
# A shorter term begins too many unrelated words to be looked for with an ending.
_MIN_STEM_CHARACTERS = 4
_CORRECTION_COLUMNS = {"pivot", "target", "kind", "replaces"}
# In that table, an apostrophe keeps a spreadsheet program from taking a cell for a formula.
_ESCAPE = regex.compile(r"^'(?='*[=+\-@])")


@dataclass(frozen=True)
class Term:
    word: str
    translation: str
    is_exact: bool
    """Whether the sentence has this very word. With an ending it may be another, so it is only a hint."""


class Glossary:
    """Terms for both directions. Of several translations of one word, the last that was added is used."""

    def __init__(self, pairs: Iterable[tuple[str, str]] = ()) -> None:
        """Take pairs of a term in the pivot language and the same in the target language."""
        self._terms: dict[bool, dict[tuple[str, ...], tuple[str, str]]] = {False: {}, True: {}}
        self._most_words = 0
        for pivot, target in pairs:
            self.add(pivot, target, into_pivot=False)
            self.add(target, pivot, into_pivot=True)

    @classmethod
    def read(cls, path: Path, direction: Direction) -> Self:
        """Read the `word` rows of a corrections table, or any table that `data.dictionary` takes."""
        if _is_corrections(path):
            return cls.of_corrections(_word_rows(path, direction))
        sides = sides_of(Data.model_construct(pivot=direction.pivot), direction.targets)
        reader = PairReader.of(PairSource(path=path), sides)
        pairs = [pair for _, pair in reader.pairs()]
        reader.warn()
        return cls(reversed(pairs))  # A dictionary lists a word's main meaning first.

    @classmethod
    def of_corrections(cls, rows: Sequence[Mapping[str, str]]) -> Self:
        """Take rows with `pivot`, `target` and `replaces`, oldest first."""
        glossary = cls((row["pivot"], row["target"]) for row in rows)
        # A correction also serves the other direction, but never overrules one that was made for it.
        for row in rows:
            into_pivot = row["replaces"].lower() == "pivot"
            word, translation = ("target", "pivot") if into_pivot else ("pivot", "target")
            glossary.add(row[word], row[translation], into_pivot=into_pivot)
        return glossary

    def add(self, word: str, translation: str, *, into_pivot: bool) -> None:
        key, translation = _words(word), _tidy(translation)
        if key and translation:
            self._terms[into_pivot][key] = _tidy(word), translation
            self._most_words = max(self._most_words, len(key))

    def find(self, sentence: str, *, into_pivot: bool) -> list[Term]:
        """Return the sentence's terms in order. Where terms overlap, the first and longest wins."""
        terms, words = self._terms[into_pivot], _words(sentence)
        found: dict[tuple[str, str], bool] = {}
        start = 0
        while start < len(words):
            phrase = words[start : start + self._most_words]
            key = next((key for key in _keys_at_start(phrase) if key in terms), None)
            if key:
                found[terms[key]] = found.get(terms[key], False) or key == phrase[: len(key)]
            start += len(key) if key else 1
        return [Term(*sides, is_exact) for sides, is_exact in found.items()]


def _is_corrections(path: Path) -> bool:
    if _has_only_a_header(path):
        return True
    _, first = next(read_rows(SourceReader(Source(path=path)), ["replaces"]))
    return {name.strip().lower() for name in first} >= _CORRECTION_COLUMNS


def _has_only_a_header(path: Path) -> bool:
    """Return whether this is a corrections table without rows, which the corpus's readers call empty."""
    if plain_suffix(path) != ".csv" or not path.is_file():
        return False
    lines = list(islice(filter(str.strip, read_lines(path, "utf-8")), 2))
    return len(lines) == 1 and set(_words(lines[0])) >= _CORRECTION_COLUMNS


def _word_rows(path: Path, direction: Direction) -> list[dict[str, str]]:
    if _has_only_a_header(path):
        return []
    reader, words = SourceReader(Source(path=path)), []
    for place, record in read_rows(reader, ["replaces"]):
        row = {
            name.strip().lower(): _ESCAPE.sub("", str(cell or "").strip()) for name, cell in record.items()
        }
        if row["kind"].lower() not in ("word", "sentence", ""):
            raise AdaptError(f"{place}: `kind` is {row['kind'][:40]!r}. Write word or sentence.")
        # The table of a model with several languages says which language each row is in.
        is_ours = direction.into_pivot or row.get("language", "") in ("", direction.to)
        if row["kind"].lower() == "word" and is_ours:
            words.append(row)
    reader.warn()
    return words


def _keys_at_start(words: tuple[str, ...]) -> Iterable[tuple[str, ...]]:
    """Yield the phrases that start the words, longest first, each also with its last word cut short."""
    for count in range(len(words), 0, -1):
        *others, last = words[:count]
        yield words[:count]
        for length in range(len(last) - 1, _MIN_STEM_CHARACTERS - 1, -1):
            yield (*others, last[:length])


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _words(text: str) -> tuple[str, ...]:
    # Typists differ in whether they put a joiner into a word.
    return tuple(_WORD.findall(regex.sub("[\u200c\u200d]", "", _tidy(text).casefold())))
