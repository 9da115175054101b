"""Dictionary entries as people write them: lists and notes in a cell, and marks that running text lacks."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import regex

from adapt.corpus.splits import Pair
from adapt.lexicon.words import WORD, count_words, fold, without_typography

_NOTE = regex.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\uff08[^\uff08\uff09]*\uff09")
# The number of a sense, as in `1. house 2) home`, separates items as a comma does.
_SEPARATOR = regex.compile(r"[,;/|\n\u060c\u061b\u1363\u3001\uff0c\uff1b](?!\d)|(?<!\S)\d[.)] (?=\p{L})")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\W*$")
# A homograph's number, the hyphen of a bound stem, or a closing tsheg.
_AROUND_A_WORD = regex.compile(r"^[-*]|(?:(?<=[\p{L}\p{M}]{3})\d|\p{No}+|[-\u0f0b\u0f0c\u0f0d]+)$")
# A cell with longer items, or more of them, is a phrase or a definition and stays whole.
_MAX_ITEM_WORDS, _MAX_ITEMS = 3, 20

# Accents, points and tone marks. Indic vowel signs and viramas are never optional.
_OPTIONAL_MARK = r"[^\p{ccc=0}\p{ccc=9}]"
_LETTER_AND_MARKS = regex.compile(rf"(.)({_OPTIONAL_MARK}+)")
# The limits below were chosen by judgement, not measured.
_MAX_WORDS = 200_000
# The text lacks a mark if it has under this share of the uses that the dictionary's headwords predict.
_RARE_SHARE = 0.1
# With fewer predicted uses, a short text may lack the mark by chance.
_MIN_EXPECTED_USES = 20


def split_entry(entry: Pair) -> list[Pair]:
    """Return an entry for each headword and gloss that the two cells list."""
    return [Pair(*sides) for sides in product(_items(entry.pivot), _items(entry.target))]


def _items(cell: str) -> list[str]:
    if cell.isascii() and cell.isalpha():  # Most glosses need none of the work below.
        return [cell]
    cell = without_typography(cell)
    plain = _NOTE.sub("", cell)
    items = [item.split() for item in _SEPARATOR.split(plain) if WORD.search(item)]
    if not 0 < len(items) <= _MAX_ITEMS or max(map(len, items)) > _MAX_ITEM_WORDS:
        return [cell]
    if len(items) > 1 and _SENTENCE_END.search(plain):
        return [cell]
    return [_AROUND_A_WORD.sub("", " ".join(words)).strip() for words in items]


@dataclass(frozen=True)
class UnwrittenMarks:
    """The marks that a dictionary puts on its headwords and the running text leaves out.

    Each is judged on each letter, so the stress on a Macedonian vowel goes and the same accent on `ѓ` stays.
    """

    marks: set[tuple[str, str]]
    """Each as a letter and a mark on it."""
    words: Counter[str]
    """The folded words of the text."""

    @classmethod
    def of(cls, headwords: Iterable[str], texts: Iterable[str]) -> Self:
        listed_letters, listed = _count_marks(count_words(map(fold, headwords), _MAX_WORDS))
        words = count_words(map(fold, texts), _MAX_WORDS if listed else 0)
        letters, written = _count_marks(words)
        lacking = []
        by_mark: Counter[str] = Counter()
        for (letter, mark), uses in listed.items():
            expected = uses * letters[letter] / listed_letters[letter]
            if written[letter, mark] <= _RARE_SHARE * expected:
                lacking.append((letter, mark))
                by_mark[mark] += round(expected)
        return cls({(letter, mark) for letter, mark in lacking if by_mark[mark] >= _MIN_EXPECTED_USES}, words)

    def remove_from(self, headword: str) -> str:
        return WORD.sub(lambda word: self._as_in_text(word[0]), headword) if self.marks else headword

    def _as_in_text(self, word: str) -> str:
        def written(found: regex.Match[str]) -> str:
            letter, marks = found.groups()
            return letter + "".join(mark for mark in marks if (letter.lower(), mark) not in self.marks)

        decomposed = unicodedata.normalize("NFD", word)
        bare = _LETTER_AND_MARKS.sub(written, decomposed)
        # Writers who leave a mark out may still use it to tell this word from another.
        if bare == decomposed or self.words[fold(word)] > _RARE_SHARE * self.words[fold(bare)]:
            return word
        return unicodedata.normalize("NFC", bare)


def _count_marks(words: Counter[str]) -> tuple[Counter[str], Counter[tuple[str, str]]]:
    """Count each character, and each optional mark on each character."""
    text = unicodedata.normalize("NFD", " ".join(words.elements()))
    marked = _LETTER_AND_MARKS.findall(text)
    return Counter(text), Counter((letter, mark) for letter, marks in marked for mark in marks)
