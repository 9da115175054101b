"""Repeated documents and lines, found through 64-bit hashes so that the text stays on disk."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from adapt.corpus.overlap import has_letters

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

_BUCKETS = 16


def hash_texts(texts: Iterable[bytes], seed: int = 0) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, texts, repeat(seed)), np.uint64)


def _buckets(hashes: Hashes) -> Iterator[Mask]:
    """Sorting a part at a time takes a fraction of the memory."""
    buckets = hashes.astype(np.uint8) % _BUCKETS
    return (buckets == bucket for bucket in range(_BUCKETS))


def repeats(hashes: Hashes, among: Mask | bool = True) -> Mask:
    """Marks each hash that has occurred before, within the part `among`."""
    repeated = np.zeros(len(hashes), bool)
    for bucket in _buckets(hashes):
        positions = np.flatnonzero(bucket & among)
        repeated[positions] = True
        repeated[positions[np.unique(hashes[positions], return_index=True)[1]]] = False
    return repeated


def frequent(hashes: Hashes, times: int) -> Hashes:
    """The hashes that occur at least so many times, sorted."""
    counted = (np.unique(hashes[bucket], return_counts=True) for bucket in _buckets(hashes))
    return np.sort(np.concatenate([values[counts >= times] for values, counts in counted]))


def contained(hashes: Hashes, sorted_hashes: Hashes) -> Mask:
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(np.searchsorted(sorted_hashes, hashes), mode="clip") == hashes


def distinct_lines(documents: Sequence[bytes]) -> tuple[Hashes, NDArray[np.uint32]]:
    """The hashes of each document's lines, and how many of them belong to each.

    A document of one line has none: its repeats are duplicates, of which one is kept.
    """
    lines = [
        set(map(xxh3_64_intdigest, map(bytes.strip, document.split(b"\n")))) if b"\n" in document else ()
        for document in documents
    ]
    return np.fromiter(chain.from_iterable(lines), np.uint64), np.fromiter(map(len, lines), np.uint32)


def remove_lines(documents: Sequence[bytes], banned: Hashes) -> Iterator[tuple[int, bytes, bytes]]:
    """For each document that holds banned lines: its index, what is left, and the first such line.

    Lines without a letter stay, since they are layout: blanks, rules and brackets.
    """
    if not len(banned):
        return
    lines = [document.split(b"\n") for document in documents]
    starts = np.cumsum([0, *map(len, lines)])
    hits = np.flatnonzero(contained(hash_texts(map(bytes.strip, chain.from_iterable(lines))), banned))
    owners = np.searchsorted(starts, hits, side="right") - 1
    removed: dict[int, set[int]] = {}
    for index, number in zip(owners.tolist(), (hits - starts[owners]).tolist(), strict=True):
        if has_letters(lines[index][number]):
            removed.setdefault(index, set()).add(number)
    for index, numbers in removed.items():
        rest = b"\n".join([line for number, line in enumerate(lines[index]) if number not in numbers]).strip()
        yield index, rest if has_letters(rest) else b"", lines[index][min(numbers)]
