"""Repeated documents and lines, found through 64-bit hashes so that the text stays on disk."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from adapt.corpus.overlap import has_letters

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

_BUCKETS = 16


def hash_texts(texts: Iterable[bytes], seed: int = 0) -> Hashes:
    return np.array([xxh3_64_intdigest(text, seed) for text in texts], np.uint64)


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


def distinct_lines(document: bytes) -> set[bytes]:
    """A document of one line has none: its repeats are duplicates, of which one is kept."""
    return set(map(bytes.strip, document.split(b"\n"))) if b"\n" in document else set()


def remove_lines(documents: Sequence[bytes], banned: Hashes) -> Iterator[tuple[int, bytes, list[bytes]]]:
    """For each document that holds banned lines: its index, what is left, and those lines.

    Lines without a letter stay, since they are layout: blanks, rules and brackets.
    """
    if not len(banned):
        return
    lines = list(set(map(bytes.strip, b"\n".join(documents).split(b"\n"))))
    found = {lines[index] for index in np.flatnonzero(contained(hash_texts(lines), banned))}
    found = set(filter(has_letters, found))
    for index, document in enumerate(documents if found else ()):
        lines = document.split(b"\n")
        if removed := [line for line in lines if line.strip() in found]:
            rest = b"\n".join(line for line in lines if line.strip() not in found).strip()
            yield index, rest if has_letters(rest) else b"", removed
