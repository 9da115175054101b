"""Splitting text into words, and counting and numbering them."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import regex
from scipy.sparse import csr_array

WORD = regex.compile(r"[\p{L}\p{M}\u200c\u200d]+")


def fold(word: str) -> str:
    """Return the form in which words are compared."""
    return word.lower()


def count_words(texts: Iterable[str], limit: int) -> Counter[str]:
    """Count the first `limit` words of the texts."""
    words = (word for text in texts for word in WORD.findall(text))
    return Counter(itertools.islice(words, limit))


def count_matrix(rows: Sequence[Sequence[int]], width: int) -> csr_array:
    """Return how often each number below `width` occurs in each row."""
    columns = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    starts = np.cumsum([0, *map(len, rows)])
    counts = csr_array((np.ones(len(columns)), columns, starts), shape=(len(rows), width))
    counts.sum_duplicates()
    return counts


class Vocabulary:
    """The words of some texts, numbered without regard to case."""

    def __init__(self, texts: Iterable[str]) -> None:
        counts: dict[str, float] = defaultdict(float)
        for text in texts:
            for position, word in enumerate(WORD.findall(text)):
                # The first word of a sentence has a capital letter, however it is usually written.
                counts[word] += 1 if position else 0.01
        most_common_spelling = {word.lower(): word for word in sorted(counts, key=counts.__getitem__)}
        self.spellings = list(most_common_spelling.values())
        self.numbers = {word: number for number, word in enumerate(most_common_spelling)}

    def count(self, texts: Iterable[str]) -> csr_array:
        """Return how often each word occurs in each text. All their words must be in the vocabulary."""
        rows = [[self.numbers[word.lower()] for word in WORD.findall(text)] for text in texts]
        return count_matrix(rows, len(self.spellings))
