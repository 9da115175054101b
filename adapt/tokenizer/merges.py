"""Learn BPE merges (Sennrich et al., arXiv:1508.07909), starting from another tokenizer's segmentation.

The libraries' trainers start from characters and cannot refuse a merge, so this one is written in NumPy.
Its speed rests on one fact: all the occurrences of a pair appear at once, with the younger of its two
symbols, and after that they only vanish. So a pair's first count is an upper bound, which is checked when
the pair reaches the top of the heap and is never kept up to date.

`tests/tokenizer/test_merges.py` checks it against a slow and obvious BPE.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models

from adapt.files import Json
from adapt.tokenizer.folder import TextTokenizer

Ints = NDArray[np.int32]
# (-count, left symbol, right symbol, positions). The count is negated since `heapq` pops the smallest.
Pair = tuple[int, int, int, Ints]

# Stands between words, and where a symbol has been merged into the one before it.
GAP = -1

# These trade the number of calls to the tokenizer against the memory that its encodings take.
_WORDS_PER_TEXT = 200
_CHARACTERS_PER_BATCH = 500_000


def learn_merges(
    symbols: Ints, weights: Ints, tokens: list[str], admits: Callable[[str, str], bool], min_count: int
) -> Iterator[tuple[str, str]]:
    """Merge and yield the most frequent pair that `admits` accepts, until none occurs `min_count` times.

    `symbols` and `weights` are as `segment` returns them, and `tokens` names the ids. Older pairs win ties.
    """
    corpus = _LinkedSymbols(symbols, weights)
    tokens = list(tokens)
    # Pairs that appeared together wait in a sorted queue, of which only the head is on the heap.
    heap: list[tuple[int, int, int, Ints, Iterator[Pair]]] = []

    def push_head(queue: Iterator[Pair]) -> None:
        if head := next(queue, None):
            heapq.heappush(heap, (*head, queue))

    push_head(corpus.pairs(np.arange(len(symbols) - 1, dtype=np.int32), min_count))
    while heap:
        # No new pair is more frequent than the merge that made it. So all the pairs of one count can be
        # merged in a round, and the new pairs counted once at its end.
        top_count = -heap[0][0]
        touched = []
        while heap and -heap[0][0] == top_count:
            _, left, right, positions, queue = heapq.heappop(heap)
            push_head(queue)
            positions = corpus.surviving(left, right, positions)
            merging = corpus.without_overlaps(positions) if left == right else positions
            count = int(weights.take(merging).sum())
            if count == top_count and admits(tokens[left], tokens[right]):
                yield tokens[left], tokens[right]
                touched.append(corpus.merge(merging, symbol=len(tokens)))
                tokens.append(tokens[left] + tokens[right])
            elif min_count <= count < top_count:
                # The bound was too high, so the pair goes back with its true count.
                push_head(iter([(-count, left, right, positions)]))
        if touched:
            positions = np.sort(np.concatenate(touched))
            distinct = positions[np.diff(positions, prepend=-1) > 0]
            push_head(corpus.pairs(distinct, min_count))


class _LinkedSymbols:
    """The corpus as a doubly linked list in arrays. A pair's position is the index of its left symbol."""

    def __init__(self, symbols: Ints, weights: Ints) -> None:
        self.symbols = symbols.copy()
        self.weights = weights
        self.before = np.arange(-1, len(symbols) - 1, dtype=np.int32)
        self.after = self.before + 2

    def pairs(self, positions: Ints, min_count: int) -> Iterator[Pair]:
        """Count the pairs at these ascending positions, and return them with the most frequent first."""
        left = self.symbols[positions]
        right = self.symbols[self.after[positions]]
        in_word = (left != GAP) & (right != GAP)
        # With both symbols in one integer, a sort brings the occurrences of each pair together.
        keys = left[in_word].astype(np.int64) << 32 | right[in_word]
        if not len(keys):
            return iter(())
        order = keys.argsort(kind="stable")
        keys = keys[order]
        positions = positions[in_word][order]

        bounds = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1], [True])))
        counts = np.add.reduceat(self.weights[positions], bounds[:-1], dtype=np.int64)
        ranking = (-counts).argsort(kind="stable")[: np.count_nonzero(counts >= min_count)]
        starts, ends = bounds[ranking], bounds[ranking + 1]

        # Most pairs never reach the heap, so they become Python objects only when their turn comes.
        table = np.array((counts[ranking], keys[starts], starts, ends)).T
        return (
            (-count, key >> 32, key & 0xFFFFFFFF, positions[start:end])
            for count, key, start, end in map(np.ndarray.tolist, table)
        )

    def surviving(self, left: int, right: int, positions: Ints) -> Ints:
        """Keep the positions at which the pair still occurs."""
        # This is the hot path, and `take` is twice as fast as indexing with 32-bit positions.
        positions = positions[self.symbols.take(positions) == left]
        return positions[self.symbols.take(self.after.take(positions)) == right]

    def without_overlaps(self, positions: Ints) -> Ints:
        """Keep every other pair in a run of one symbol: "aaaa" has three pairs, of which two can merge."""
        index = np.arange(len(positions))
        starts_run = np.concatenate(([True], self.after[positions[:-1]] != positions[1:]))[: len(positions)]
        index_in_run = index - np.maximum.accumulate(index * starts_run)
        return positions[index_in_run % 2 == 0]

    def merge(self, positions: Ints, symbol: int) -> Ints:
        """Replace the pairs at these positions by `symbol`. Return the positions of the new pairs."""
        absorbed = self.after.take(positions)
        following = self.after.take(absorbed)
        self.symbols[positions] = symbol
        self.symbols[absorbed] = GAP
        self.after[positions] = following
        self.before[following] = positions
        return np.concatenate((self.before.take(positions), positions))


def segment(spec: Json, words: Mapping[str, int]) -> tuple[Ints, Ints]:
    """Encode each distinct word once, into the two arrays that `learn_merges` takes.

    The first holds the ids, with a GAP at both ends and wherever the pre-tokenizer cuts. The second holds,
    for each id, the count of the word that it is in.
    """
    tokenizer = _build_tokenizer(spec)
    symbols = [np.array([GAP], np.int32)]
    weights = [np.zeros(1, np.int32)]
    for batch in _batches(words):
        encodings = tokenizer.encode_batch([text for text, _ in batch], add_special_tokens=False)
        for encoding, (_, count) in zip(encodings, batch, strict=True):
            cuts = np.flatnonzero(np.diff(np.array(encoding.word_ids), append=-1)) + 1
            ids = np.insert(np.array(encoding.ids, np.int32), cuts, GAP)
            symbols.append(ids)
            weights.append(np.full(len(ids), count, np.int32))
    return np.concatenate(symbols), np.concatenate(weights)


def _batches(words: Mapping[str, int]) -> Iterator[list[tuple[str, int]]]:
    """Yield batches of (text, count). Words of equal count share a text, so that there are few to encode."""
    by_count = defaultdict(list)
    for word, count in words.items():
        by_count[count].append(word)

    batch = []
    size = 0
    for count, group in by_count.items():
        for start in range(0, len(group), _WORDS_PER_TEXT):
            # The first line break takes any space that the tokenizer puts before a text.
            text = "\n" + "\n".join(group[start : start + _WORDS_PER_TEXT])
            batch.append((text, count))
            size += len(text)
            if size > _CHARACTERS_PER_BATCH:
                yield batch
                batch = []
                size = 0
    yield batch


def _build_tokenizer(spec: Json) -> Tokenizer:
    # Handing a large BPE model over directly takes a third of the time that going through its JSON does.
    model = spec["model"]
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    tokenizer = TextTokenizer.from_spec(spec | {"model": model | {"vocab": added, "merges": []}}).backend
    options = {key: model[key] for key in ("unk_token", "byte_fallback", "ignore_merges") if model[key]}
    tokenizer.model = models.BPE(model["vocab"], model["merges"], **options)
    return tokenizer
