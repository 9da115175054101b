"""Byte-pair encoding, continued from another tokenizer's segmentation.

The libraries' trainers start from characters and cannot refuse a merge. This one rests on one fact: all
the places of a pair come into being at once, with the younger of its two symbols, and only vanish after
that. So a pair's count is an upper bound, which is checked when the pair comes up and never maintained.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

Ints = NDArray[np.int32]
# Stands between words, and where a symbol has been merged into the one before it.
GAP = -1

_WORDS_PER_TEXT = 200
_CHARACTERS_PER_BATCH = 500_000


def segment(tokenizer: Tokenizer, words: Mapping[str, int]) -> tuple[Ints, Ints]:
    """The ids of each distinct word, with a GAP at every cut, and beside each id the word's count."""
    symbols, weights = [np.array([GAP], np.int32)], [np.zeros(1, np.int32)]
    for batch in _batches(words):
        encodings = tokenizer.encode_batch([text for text, _ in batch], add_special_tokens=False)
        for encoding, (_, count) in zip(encodings, batch, strict=True):
            cuts = np.flatnonzero(np.diff(encoding.word_ids, append=-1)) + 1
            symbols.append(np.insert(np.array(encoding.ids, np.int32), cuts, GAP))
            weights.append(np.full(len(symbols[-1]), count, np.int32))
    return np.concatenate(symbols), np.concatenate(weights)


def _batches(words: Mapping[str, int]) -> Iterator[list[tuple[str, int]]]:
    """Words of equal count share a text, one to a line, which spares a call to the tokenizer for each."""
    by_count = defaultdict(list)
    for word, count in words.items():
        by_count[count].append(word)
    batch, size = [], 0
    for count, group in by_count.items():
        for start in range(0, len(group), _WORDS_PER_TEXT):
            batch.append(("\n" + "\n".join(group[start : start + _WORDS_PER_TEXT]), count))
            size += len(batch[-1][0])
            if size > _CHARACTERS_PER_BATCH:
                yield batch
                batch, size = [], 0
    yield batch


class _Text:
    """Symbols in a linked list. A pair's place is the index of its left symbol."""

    def __init__(self, symbols: Ints, weights: Ints) -> None:
        self.symbols, self.weights = symbols.copy(), weights
        self.before = np.arange(-1, len(symbols) - 1, dtype=np.int32)
        self.after = self.before + 2

    def pairs(self, places: Ints, min_count: int) -> Iterator[tuple[int, int, int, Ints]]:
        """The pairs at these ascending places as (-count, left, right, places), the most frequent first."""
        left, right = self.symbols[places], self.symbols[self.after[places]]
        whole = (left != GAP) & (right != GAP)
        keys = left[whole].astype(np.int64) << 32 | right[whole]
        if not len(keys):
            return iter(())
        order = keys.argsort(kind="stable")
        keys, places = keys[order], places[whole][order]
        bounds = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1], [True])))
        counts = np.add.reduceat(self.weights[places], bounds[:-1], dtype=np.int64)
        ranking = (-counts).argsort(kind="stable")[: np.count_nonzero(counts >= min_count)]
        table = np.array((counts[ranking], keys[bounds[ranking]], bounds[ranking], bounds[ranking + 1])).T
        rows = map(np.ndarray.tolist, table)
        return ((-count, key >> 32, key & 0xFFFFFFFF, places[start:end]) for count, key, start, end in rows)

    def surviving(self, left: int, right: int, places: Ints) -> Ints:
        return places[(self.symbols[places] == left) & (self.symbols[self.after[places]] == right)]

    def without_overlaps(self, places: Ints) -> Ints:
        """In a run of one symbol, every other pair merges."""
        index = np.arange(len(places))
        starts_run = np.concatenate(([True], self.after[places[:-1]] != places[1:]))[: len(places)]
        return places[(index - np.maximum.accumulate(index * starts_run)) % 2 == 0]

    def merge(self, places: Ints, symbol: int) -> Ints:
        """Returns the places of the pairs that the new symbol is part of."""
        absorbed = self.after[places]
        following = self.after[absorbed]
        self.symbols[places], self.symbols[absorbed] = symbol, GAP
        self.after[places], self.before[following] = following, places
        preceding = self.before[places]
        touched = np.concatenate((preceding[self.symbols[preceding] != symbol], places))
        touched.sort()
        return touched


def learn_merges(
    symbols: Ints, weights: Ints, tokens: list[str], admits: Callable[[str, str], bool], min_count: int
) -> Iterator[tuple[str, str]]:
    """Yield the most frequent admitted pair, again and again. Of equals, the pair with lower ids goes first.

    `symbols` starts and ends with a GAP, and `tokens` names its ids.
    """
    text, tokens = _Text(symbols, weights), list(tokens)
    # Each symbol's pairs wait in a queue, of which only the head is on the heap.
    heap: list[tuple[int, int, int, Ints, Iterator]] = []

    def enqueue(pairs: Iterator[tuple[int, int, int, Ints]]) -> None:
        if head := next(pairs, None):
            heapq.heappush(heap, (*head, pairs))

    enqueue(text.pairs(np.arange(len(symbols) - 1, dtype=np.int32), min_count))
    while heap:
        bound, left, right, places, queue = heapq.heappop(heap)
        enqueue(queue)
        places = text.surviving(left, right, places)
        merging = text.without_overlaps(places) if left == right else places
        count = int(weights[merging].sum())
        if count < -bound:
            if count >= min_count:
                enqueue(iter([(-count, left, right, places)]))
        elif admits(tokens[left], tokens[right]):
            yield tokens[left], tokens[right]
            tokens.append(tokens[left] + tokens[right])
            enqueue(text.pairs(text.merge(merging, len(tokens) - 1), min_count))
