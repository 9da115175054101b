"""Pair two Bibles by verse reference.

Bibles number some verses differently: Malachi 4:1 in the English versification is 3:19 in the original one.
Both Bibles are converted to the original numbering. Where they still disagree, the lengths of the verses show
which pairs can be trusted (Gale and Church, "A Program for Aligning Sentences in Bilingual Corpora", 1993).
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapt.corpus.readers.common import File, library_errors, read_whole
from adapt.corpus.readers.scripture import Number, Verse
from adapt.errors import AdaptError

# Added to each length, because the ratio of two short texts is unreliable.
_SMOOTHING_CHARACTERS = 10

Books = dict[str, list[Verse]]


@dataclass
class Passage:
    """The fewest consecutive verses that are whole in both Bibles. Usually that is one verse."""

    book: str
    numbers: tuple[set[Number], set[Number]] = field(default_factory=lambda: (set(), set()))
    texts: list[str] = field(default_factory=lambda: ["", ""])

    def add(self, side: int, numbers: Iterable[Number], text: str) -> None:
        self.numbers[side].update(numbers)
        self.texts[side] = f"{self.texts[side]} {text}".strip()

    @property
    def start(self) -> Number:
        return min(self.numbers[0] | self.numbers[1])

    @property
    def end(self) -> Number:
        return max(self.numbers[0] | self.numbers[1])

    @property
    def is_paired(self) -> bool:
        return self.numbers[0] == self.numbers[1]

    def __str__(self) -> str:
        return f"{self.book} {self.start[0]}:{self.start[1]}"


def gather_books(files: Sequence[tuple[File, list[Verse]]]) -> Books:
    """Sort the verses of a Bible's files into books. A second copy of a file is ignored."""
    books: Books = defaultdict(list)
    seen: dict[tuple[str, Number], tuple[File, list[Verse]]] = {}
    for file, verses in files:
        for verse in verses:
            chapter, number = verse.numbers[0]
            first, its_verses = seen.setdefault((verse.book, (chapter, number)), (file, verses))
            if first is file:
                books[verse.book].append(verse)
            elif its_verses == verses:
                break
            else:
                raise AdaptError(
                    f"{first.location} and {file.location} both contain {verse.book} {chapter}:{number}, "
                    "and they differ. Keep one of them, or choose the files with a pattern."
                )
    return books


def renumbered(books: Books, versification_files: Sequence[Path]) -> Books:
    """Convert each book to the original versification, from the one that its chapters fit best.

    Paratext's setting is not used, because many projects leave it at English whatever they follow.
    """
    from usfmtc.versification import Versification, cached_versification

    schemes, custom = [], {}
    for path in versification_files:
        with library_errors(path, "a versification"):
            scheme = Versification(io.StringIO(read_whole(path, "utf-8")))
        if path.name.lower() == "custom.vrs":  # It lists only a project's changes to its versification.
            custom = scheme.toorg
        else:
            schemes.append(scheme)
    schemes += [cached_versification("eng"), cached_versification("org")]

    converted: Books = defaultdict(list)
    for book, verses in books.items():
        last_verses = dict(sorted(number for verse in verses for number in verse.numbers))
        to_original = max(schemes, key=lambda scheme: _fit(scheme, book, last_verses)).toorg | custom
        for verse in verses:
            numbers: list[Number] = []
            for chapter, number in verse.numbers:
                mapped = to_original.get(f"{book} {chapter}:{number}")
                ends = (mapped.first, mapped.last) if mapped and mapped.first.book == book else ()
                numbers += [(end.chapter, end.verse) for end in ends] or [(chapter, number)]
            converted[book].append(Verse(book, numbers, verse.text))
    return converted


def _fit(scheme: Any, book: str, last_verses: dict[int, int]) -> int:
    """Count the chapters that end where the versification says, less those that go on beyond it."""
    lengths = {chapter: b - a for chapter, (a, b) in enumerate(pairwise(scheme[book] or ()), 1)}
    ends = [(last, lengths.get(chapter, 0)) for chapter, last in last_verses.items()]
    return sum((last == length) - (last > length) for last, length in ends)


def pair_verses(pivot: Books, target: Books) -> tuple[list[Passage], list[str]]:
    """Return the passages of the books that both Bibles have, and the places that are left out.

    A passage that one Bible lacks, wholly or in part, is not `is_paired`.
    """
    books = {book: _passages(book, pivot[book], target[book]) for book in target if book in pivot}
    paired = [passage for passages in books.values() for passage in passages if passage.is_paired]
    usual_ratio = float(np.median(np.diff(_log_lengths(_lengths(paired))))) if paired else 0.0
    kept, left_out = [], []
    for passages in books.values():
        for _, group in groupby(passages, lambda passage: passage.start[0]):
            chapter = list(group)
            trusted = _before_any_slip(chapter, usual_ratio)
            kept += trusted
            if not trusted or trusted[-1].end < chapter[-1].end:
                left_out.append(f"{chapter[len(trusted)]} to the end of its chapter")
    return kept, left_out


def _passages(book: str, *sides: list[Verse]) -> list[Passage]:
    verses = [(side, verse) for side, its_verses in enumerate(sides) for verse in its_verses]
    passages: list[Passage] = []
    for side, verse in sorted(verses, key=lambda item: min(item[1].numbers)):
        if not passages or min(verse.numbers) > passages[-1].end:
            passages.append(Passage(book))
        passages[-1].add(side, verse.numbers, verse.text)
    return passages


def _before_any_slip(chapter: list[Passage], usual_ratio: float) -> list[Passage]:
    """Return the passages to keep of a chapter that may have more verses in one Bible than in the other.

    The extra verses are missing from the other Bible, or it has them within its last verse, as in 3 John, or
    within an earlier one, after which the numbers have slipped. The best fit of the lengths decides.
    """
    paired = [passage for passage in chapter if passage.is_paired]
    extra = chapter[chapter.index(paired[-1]) + 1 :] if paired else []
    longer = [side for side in (0, 1) if extra and all(passage.texts[side] for passage in extra)]
    if len(longer) != 1:
        return chapter
    side = longer[0]
    lengths = _lengths(paired + extra)

    def misfit(joined_at: int) -> float:
        trial = lengths[: len(paired)].copy()
        if joined_at < len(paired):
            trial[joined_at:, side] = lengths[joined_at + len(extra) :, side]
            trial[joined_at, side] += lengths[joined_at : joined_at + len(extra), side].sum()
        return float(np.square(np.diff(_log_lengths(trial)) - usual_ratio).sum())

    joined_at = min(range(len(paired), -1, -1), key=misfit)
    if joined_at == len(paired):
        return chapter
    if joined_at == len(paired) - 1:
        for passage in extra:
            paired[-1].add(side, passage.numbers[side], passage.texts[side])
            paired[-1].add(1 - side, passage.numbers[side], "")
        return chapter[: -len(extra)]
    # The verse before is left out too, since lengths may misplace the slip by one.
    return chapter[: chapter.index(paired[max(joined_at - 1, 0)])]


def _lengths(passages: list[Passage]) -> NDArray[np.int64]:
    return np.array([list(map(len, passage.texts)) for passage in passages])


def _log_lengths(lengths: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.log(lengths + _SMOOTHING_CHARACTERS)
