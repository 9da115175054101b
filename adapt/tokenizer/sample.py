"""A bounded, seeded sample of a corpus, in passages that are short enough for any trainer."""

import heapq
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import regex

from adapt.console import progress
from adapt.errors import AdaptError

# In characters, so at most 4,000 bytes: SentencePiece skips a line of over 4,192.
PASSAGE_LENGTH = 1000
_WORD = re.compile(r" ?\S+")
_GRAPHEME = regex.compile(r"\X")


@dataclass(frozen=True)
class Sample:
    passages: list[str]
    bytes_used: int
    bytes_skipped: int

    @cached_property
    def words(self) -> Counter[str]:
        return count_words(self.passages)

    @cached_property
    def characters(self) -> Counter[str]:
        return count_characters(self.passages)

    def excerpt(self) -> list[str]:
        """About 200 KB of the passages, for decisions that need no more."""
        return self.passages[:: self.bytes_used // 200_000 + 1]

    def mixed_spellings(self) -> int:
        """How many words also occur in another, canonically equal form, such as U+09DF and U+09AF U+09BC."""
        unusual = (word for word in self.words if not unicodedata.is_normalized("NFC", word))
        forms = Counter(unicodedata.normalize("NFC", word) for word in unusual)
        return sum(count > 1 or word in self.words for word, count in forms.items())


def count_words(texts: list[str]) -> Counter[str]:
    """The runs between white space, each with the space before it if it has one."""
    return Counter(chain.from_iterable(map(_WORD.findall, texts)))


def count_characters(texts: list[str]) -> Counter[str]:
    counts = np.zeros(0x110000, np.int64)
    for start in range(0, len(texts), 5000):
        points = np.frombuffer("".join(texts[start : start + 5000]).encode("utf-32-le"), np.uint32)
        counts += np.bincount(points, minlength=len(counts))
    return Counter({chr(point): int(counts[point]) for point in np.flatnonzero(counts)})


def take_sample(documents: Iterable[str], limit: int, seed: int) -> Sample:
    """Give each passage a random rank, and keep the best that fit in `limit` bytes, in one pass."""
    rank = random.Random(seed).random
    kept: list[tuple[float, int, str]] = []
    seen = used = 0
    with progress(desc="Sampling", unit="B", unit_scale=True) as bar:
        for document in documents:
            for passage in passages_of(document):
                size = len(passage.encode())
                heapq.heappush(kept, (rank(), size, passage))
                seen, used = seen + size, used + size
                while used > limit:
                    used -= heapq.heappop(kept)[1]
            bar.update(seen - bar.n)
    if not any(passage.strip() for _, _, passage in kept):
        raise AdaptError("There is no text to learn a tokenizer from. Check that the files are not empty.")
    return Sample([passage for _, _, passage in kept], used, seen - used)


def passages_of(document: str) -> Iterator[str]:
    """Cut before a space or, in a long run without one, between graphemes."""
    start = 0
    while len(document) - start > PASSAGE_LENGTH:
        limit = start + PASSAGE_LENGTH
        end = document.rfind(" ", start + 1, limit + 1)
        if end < 0:
            last_grapheme = _GRAPHEME.findall(document[start : limit + 1])[-1]
            end = limit + 1 - len(last_grapheme) if len(last_grapheme) <= PASSAGE_LENGTH else limit
        yield document[start:end]
        start = end
    if start < len(document):
        yield document[start:]
