"""Byte-pair encoding, continued from another tokenizer's segmentation.

The libraries' trainers start from characters and cannot refuse a merge. This one rests on one fact: all
the places of a pair come into being at once, with the younger of its two symbols, and only vanish after
that. So a pair's count is an upper bound, which is checked when the pair comes up and never maintained.
"""

import heapq
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]
# Stands between words, and where a symbol has been merged into the one before it.
GAP = -1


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
        # This is the hot path, and `take` is twice as fast as indexing with 32-bit places.
        places = places[self.symbols.take(places) == left]
        return places[self.symbols.take(self.after.take(places)) == right]

    def without_overlaps(self, places: Ints) -> Ints:
        """In a run of one symbol, every other pair merges."""
        index = np.arange(len(places))
        starts_run = np.concatenate(([True], self.after[places[:-1]] != places[1:]))[: len(places)]
        return places[(index - np.maximum.accumulate(index * starts_run)) % 2 == 0]

    def merge(self, places: Ints, symbol: int) -> Ints:
        """Returns the places of the pairs that the new symbol is part of."""
        absorbed = self.after.take(places)
        following = self.after.take(absorbed)
        self.symbols[places], self.symbols[absorbed] = symbol, GAP
        self.after[places], self.before[following] = following, places
        return np.concatenate((self.before.take(places), places))


def learn_merges(
    symbols: Ints, weights: Ints, tokens: list[str], admits: Callable[[str, str], bool], min_count: int
) -> Iterator[tuple[str, str]]:
    """Yield the most frequent admitted pair, again and again. Of equals, older pairs go first.

    `symbols` starts and ends with a GAP, and `tokens` names its ids.
    """
    text, tokens = _Text(symbols, weights), list(tokens)
    # Pairs that came into being together wait in a queue, of which only the head is on the heap.
    heap: list[tuple[int, int, int, Ints, Iterator]] = []

    def enqueue(pairs: Iterator[tuple[int, int, int, Ints]]) -> None:
        if head := next(pairs, None):
            heapq.heappush(heap, (*head, pairs))

    enqueue(text.pairs(np.arange(len(symbols) - 1, dtype=np.int32), min_count))
    while heap:
        # No new pair is more frequent than the merge that made it, so all of one count can go in a round.
        level, touched = -heap[0][0], []
        while heap and -heap[0][0] == level:
            _, left, right, places, queue = heapq.heappop(heap)
            enqueue(queue)
            places = text.surviving(left, right, places)
            merging = text.without_overlaps(places) if left == right else places
            count = int(weights.take(merging).sum())
            if count == level and admits(tokens[left], tokens[right]):
                yield tokens[left], tokens[right]
                touched.append(text.merge(merging, len(tokens)))
                tokens.append(tokens[left] + tokens[right])
            elif min_count <= count < level:
                enqueue(iter([(-count, left, right, places)]))
        if touched:
            places = np.sort(np.concatenate(touched))
            enqueue(text.pairs(places[np.diff(places, prepend=-1) > 0], min_count))
