"""What is dropped from a corpus, in order: duplicates, boilerplate, evaluation text, and filtered documents.

Cleaning drops text and never rewrites it, because joiners, zero-width spaces and code-mixed English are part
of many languages. The filters on length, script and word lists are off until a recipe sets them.
"""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Self

import numpy as np
import regex

from adapt.corpus.characters import script_shares
from adapt.corpus.dedup import Hashes, Mask, remove_lines
from adapt.corpus.held_out import HeldOut
from adapt.corpus.spellings import Respelling
from adapt.corpus.statistics import Stats
from adapt.lexicon.words import LETTERS
from adapt.recipe import Data

# Listed words are compared part by part, so that the stop word `l` is found in `l'eau`.
_WORD_PART = regex.compile(LETTERS)
# Most software turns the first form into the second when it converts to lower case.
_DOTTED_I = regex.compile("İ|i\u0307")
# A shorter text may lack its language's stop words by coincidence.
_WORDS_TO_EXPECT_STOP_WORDS = 30
# A single foreign word is probably a name or a loanword.
_FOREIGN_WORDS_TO_DROP = 2
# A long document's language is judged from a few excerpts, to limit the time it takes.
_EXCERPTS = 4
_EXCERPT_CHARACTERS = 1000


@dataclass(frozen=True)
class Cleaner:
    """The cleaning of one role's text."""

    boilerplate: Hashes
    """The sorted hashes of the lines to remove."""
    evaluation: HeldOut | None
    filters: "Filters | None"

    def clean(self, documents: list[bytes], duplicates: Mask) -> Stats:
        """Clean the documents in place, and count what was removed. A dropped document becomes empty."""
        stats = Stats()

        def drop(index: int, reason: str, rest: bytes = b"", example: bytes | None = None) -> None:
            stats.count_dropped(reason, documents[index], rest, example)
            documents[index] = rest

        for index in np.flatnonzero(duplicates).tolist():
            drop(index, "duplicate")
        for index, rest, line in remove_lines(documents, self.boilerplate):
            drop(index, "boilerplate", rest, line)
        if self.evaluation:
            for index, rest, sentence in self.evaluation.remove_from(documents):
                drop(index, "in_eval_set", rest, sentence)
        if self.filters:
            left = list(compress(range(len(documents)), documents))
            reasons = self.filters.reasons_to_drop([documents[index].decode() for index in left])
            for index, reason in zip(left, reasons, strict=True):
                if reason:
                    drop(index, reason)
        return stats


@dataclass(frozen=True)
class Filters:
    """The filters that a recipe sets on target text. Each filter is named after its recipe key."""

    data: Data
    scripts: Collection[str]
    stop_words: frozenset[str]
    foreign_words: frozenset[str]

    @classmethod
    def of(cls, data: Data, scripts: Collection[str]) -> Self | None:
        """Return None if the recipe sets no filter, so that the text need not be decoded."""
        by_characters = data.min_characters or data.max_characters or data.min_script_share
        if not (by_characters or data.stop_words or data.foreign_words):
            return None
        respell = Respelling.of(data, "target")
        own, foreign = (
            frozenset(chain.from_iterable(_words(respell(" ".join(listed)))))
            for listed in (data.stop_words, data.foreign_words)
        )
        # A word on both lists belongs to the target language.
        return cls(data, scripts, own, foreign - own)

    def reasons_to_drop(self, texts: Sequence[str]) -> list[str | None]:
        """Return, for each text, the name of the first filter that drops it."""
        in_script = [True] * len(texts)
        if self.data.min_script_share:
            # A text without letters has a share of NaN, and so is dropped.
            in_script = (script_shares(texts, self.scripts) >= self.data.min_script_share).tolist()
        return list(map(self._reason_to_drop, texts, in_script))

    def _reason_to_drop(self, text: str, in_script: bool) -> str | None:
        data = self.data
        if data.min_characters and len(text) < data.min_characters:
            return "min_characters"
        if data.max_characters and len(text) > data.max_characters:
            return "max_characters"
        if not in_script:
            return "min_script_share"
        if not (self.stop_words or self.foreign_words):
            return None
        words = _words(_excerpts(text))
        foreign = _count_listed(words, self.foreign_words)
        if foreign >= _FOREIGN_WORDS_TO_DROP and foreign > data.max_foreign_word_share * len(words):
            return "foreign_words"
        if self.stop_words and len(words) >= _WORDS_TO_EXPECT_STOP_WORDS:
            own = _count_listed(words, self.stop_words)
            if own < data.min_stop_word_share * len(words):
                return "stop_words"
        return None


def _words(text: str) -> list[tuple[str, ...]]:
    """Return each word's forms in lower case.

    In Turkish and related languages, `I` is the capital of ı, but of i in foreign words. Both forms are kept.
    """
    dotted = _DOTTED_I.sub("i", unicodedata.normalize("NFC", text))
    readings = {dotted, dotted.replace("I", "ı")}
    folded = (_WORD_PART.findall(unicodedata.normalize("NFC", reading.casefold())) for reading in readings)
    return list(zip(*folded, strict=True))


def _count_listed(words: Sequence[tuple[str, ...]], listed: frozenset[str]) -> int:
    return len(words) - sum(map(listed.isdisjoint, words))


def _excerpts(text: str) -> str:
    if len(text) <= _EXCERPTS * _EXCERPT_CHARACTERS:
        return text
    step = len(text) // _EXCERPTS
    return " ".join(text[start : start + _EXCERPT_CHARACTERS] for start in range(0, _EXCERPTS * step, step))
