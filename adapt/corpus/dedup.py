"""Exact de-duplication: repeated documents and repeated lines.

Repeats waste the token budget and leak training text into the held-out split, which inflates its score
(Lee et al., "Deduplicating Training Data Makes Language Models Better", 2022). Documents and lines are
compared by 64-bit hashes, so that the text can stay on disk. Near-duplicates are not detected.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
Removal = tuple[int, bytes, bytes]
"""A document's index, what is left of it, and the first text that was taken out."""

NO_HASHES: Hashes = np.empty(0, np.uint64)
# Hashes are sorted a sixteenth at a time, which trades more scans for a sixteenth of a sort's memory.
_BUCKETS = 16

_LETTER = re.compile(r"[^\W\d_]")


def hash_texts(texts: Iterable[bytes], seed: int = 0) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, texts, repeat(seed)), np.uint64)


def find_duplicates(hashes: Hashes, among: Mask | bool = True) -> Mask:
    """Mark each hash that has occurred before. Only those marked by `among` take part."""
    duplicates = np.zeros(len(hashes), bool)
    for bucket in _buckets(hashes):
        positions = np.flatnonzero(bucket & among)
        _, firsts = np.unique(hashes[positions], return_index=True)
        duplicates[positions] = True
        duplicates[positions[firsts]] = False
    return duplicates


def frequent(hashes: Hashes, times: int) -> Hashes:
    """Return the hashes that occur at least `times` times, sorted."""
    counted = (np.unique(hashes[bucket], return_counts=True) for bucket in _buckets(hashes))
    return np.sort(np.concatenate([values[counts >= times] for values, counts in counted]))


def contained(hashes: Hashes, sorted_hashes: Hashes) -> Mask:
    """Return `np.isin(hashes, sorted_hashes)`, without sorting again for each shard."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    return sorted_hashes.take(np.searchsorted(sorted_hashes, hashes), mode="clip") == hashes


def _buckets(hashes: Hashes) -> Iterator[Mask]:
    buckets = hashes.astype(np.uint8) % _BUCKETS
    return (buckets == bucket for bucket in range(_BUCKETS))


def distinct_lines(documents: Sequence[bytes]) -> tuple[Hashes, NDArray[np.uint32]]:
    """Return the hashes of each document's distinct lines, and how many of them belong to each.

    A one-line document gives no hashes. Its repeats are handled as duplicate documents, so one copy is kept.
    """
    lines = [
        set(map(xxh3_64_intdigest, map(bytes.strip, document.split(b"\n")))) if b"\n" in document else ()
        for document in documents
    ]
    return np.fromiter(chain.from_iterable(lines), np.uint64), np.fromiter(map(len, lines), np.uint32)


def remove_lines(documents: Sequence[bytes], banned: Hashes) -> Iterator[Removal]:
    """Remove the banned lines. Lines without a letter are layout, such as rules and brackets, and stay."""
    if not len(banned):
        return
    # All lines are looked up in one call, and the hits are then traced to their documents.
    lines = [document.split(b"\n") for document in documents]
    starts = np.cumsum([0, *map(len, lines)])
    hits = np.flatnonzero(contained(hash_texts(map(bytes.strip, chain.from_iterable(lines))), banned))
    owners = np.searchsorted(starts, hits, side="right") - 1
    removed: dict[int, set[int]] = defaultdict(set)
    for index, number in zip(owners.tolist(), (hits - starts[owners]).tolist(), strict=True):
        if has_letters(lines[index][number]):
            removed[index].add(number)
    for index, numbers in removed.items():
        rest = b"\n".join([line for number, line in enumerate(lines[index]) if number not in numbers]).strip()
        yield index, rest if has_letters(rest) else b"", lines[index][min(numbers)]


def has_letters(text: bytes) -> bool:
    # The first few bytes nearly always contain a letter, so the rest need not be decoded.
    return any(_LETTER.search(part.decode(errors="ignore")) for part in (text[:20], text))
