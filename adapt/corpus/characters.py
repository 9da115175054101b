"""Counts over the characters of many documents at once, in numpy, for speed."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from fontTools.unicodedata import Scripts
from numpy.typing import NDArray

from adapt.files import Json
from adapt.scripts import script_of

_SLICE = 1 << 16
_OWN, _OTHER = 1, 2
# No character past these planes has a canonical decomposition into two.
_DECOMPOSING_PLANES = 0x20000


def _code_points(text: str, overlap: int = 0) -> Iterator[NDArray[np.intp]]:
    """In slices that fit the processor's cache, however long the text."""
    for start in range(0, len(text), _SLICE):
        piece = text[start : start + _SLICE + overlap]
        yield np.frombuffer(piece.encode("utf-32-le"), np.uint32).astype(np.intp)


def count_characters(text: str) -> Counter[str]:
    counts = np.zeros(0, np.int64)
    for codes in _code_points(text):
        earlier, counts = counts, np.bincount(codes, minlength=len(counts))
        counts[: len(earlier)] += earlier
    present = np.flatnonzero(counts)
    return Counter(dict(zip(map(chr, present.tolist()), counts[present].tolist(), strict=True)))


def count_words(text: bytes) -> int:
    """Runs between ASCII spaces and line ends."""
    gaps = np.frombuffer(b" " + text, np.uint8) <= ord(" ")
    return int(np.count_nonzero(gaps[:-1] > gaps[1:]))


@cache
def _letter_kinds(scripts: frozenset[str]) -> NDArray[np.uint8]:
    """By code point: a letter of these scripts, a letter of another, or neither."""
    table = np.zeros(sys.maxunicode + 1, np.uint8)
    for start, end in pairwise(Scripts.RANGES):
        if script := script_of(chr(start)):
            table[start:end] = _OWN if script in scripts else _OTHER
    return table


def script_shares(texts: Sequence[str], scripts: Collection[str]) -> NDArray[np.float64]:
    """The share of each text's letters that are in `scripts`, or NaN if it has no letters."""
    if not texts:
        return np.empty(0)
    table = _letter_kinds(frozenset(scripts))
    kinds = np.concatenate([table.take(codes) for codes in _code_points("\n".join(texts) + "\n")])
    lengths = np.fromiter(map(len, texts), np.intp) + 1
    starts = lengths.cumsum() - lengths
    own, other = (np.add.reduceat(kinds == kind, starts, dtype=np.int32) for kind in (_OWN, _OTHER))
    with np.errstate(invalid="ignore"):
        return own / (own + other)


@cache
def _letters_by_parts() -> dict[str, str]:
    """Letters that Unicode can also spell as two characters, by that spelling."""
    letters = {}
    for letter in map(chr, range(_DECOMPOSING_PLANES)):
        parts = unicodedata.decomposition(letter).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            letters["".join(chr(int(part, 16)) for part in parts)] = letter
    return letters


@cache
def _ends_a_letter() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, bool)
    table[[ord(parts[1]) for parts in _letters_by_parts()]] = True
    return table


def count_split_letters(text: str) -> Counter[str]:
    """How often `text` spells a letter as two characters, by that spelling."""
    split: Counter[str] = Counter()
    for codes in _code_points(text, overlap=1):
        firsts = np.flatnonzero(_ends_a_letter().take(codes[1:]))
        pairs, counts = np.unique(codes[firsts] << 32 | codes[firsts + 1], return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            if (parts := chr(pair >> 32) + chr(pair & 0xFFFFFFFF)) in _letters_by_parts():
                split[parts] += count
    return split


def mixed_spellings(characters: Counter[str], split_letters: Counter[str]) -> list[Json]:
    """The letters that occur in both spellings, those with the most even mix first."""
    mixed = [
        {"letter": letter, "as_one": characters[letter], "parts": parts, "as_two": count}
        for parts, count in split_letters.items()
        if characters[letter := _letters_by_parts()[parts]]
    ]
    return sorted(mixed, key=lambda entry: (-min(entry["as_one"], entry["as_two"]), entry["letter"]))
