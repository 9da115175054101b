"""Which text is held out.

A document is held out if its seeded hash is among the lowest 5% of all possible hashes, whatever else the
corpus holds. A long one gives 5% of itself, so that a single book has a split too. Only at the extremes
does the rest of the corpus matter: a tiny one is spared bad luck, and a huge one gives less.
"""

import math
import random
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from adapt.corpus.cutting import boundary
from adapt.corpus.repeats import Hashes

SHARE = 0.05
MIN_HELD_OUT_BYTES = 1000
MAX_HELD_OUT_BYTES = 25_000_000
LONG_DOCUMENT_BYTES = 32_000
_MIN_BYTES_FOR_A_PASSAGE = 2000
_SECTION_BYTES = 100_000


class Side(IntEnum):
    DROPPED = 0
    TRAIN = 1
    HELD_OUT = 2
    PASSAGES = 3
    """Passages of it are held out, and the rest is trained on."""
    BOTH = 4
    """The corpus is this one short document."""


def choose_sides(hashes: Hashes, sizes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """The side of each document. One of size 0 has been dropped."""
    kept, long = sizes > 0, sizes > LONG_DOCUMENT_BYTES
    whole = kept & ~long & (hashes < np.uint64(SHARE * 2**64))
    if sizes[whole].sum() > sizes.sum() / 3:
        whole[:] = False

    chosen = np.flatnonzero(whole | long)
    # Scaled so that long and short documents keep the same share of their bytes under the cap.
    chosen = chosen[np.argsort(hashes[chosen] * np.where(long[chosen], SHARE, 1), kind="stable")]
    held_bytes = sizes[chosen] * np.where(long[chosen], SHARE, 1)
    chosen = chosen[np.cumsum(held_bytes) <= MAX_HELD_OUT_BYTES]

    sides = kept.astype(np.uint8)
    sides[chosen] = np.where(long[chosen], Side.PASSAGES, Side.HELD_OUT)
    if held_bytes.sum() < MIN_HELD_OUT_BYTES:
        sides[(sides == Side.TRAIN) & (sizes >= _MIN_BYTES_FOR_A_PASSAGE)] = Side.PASSAGES
    if sides.max() == Side.TRAIN:
        candidates = np.flatnonzero(kept)
        sides[candidates[hashes[candidates].argmin()]] = Side.HELD_OUT if len(candidates) > 1 else Side.BOTH
    return sides


def cut_passages(document: bytes, seed: int) -> tuple[list[bytes], list[bytes]]:
    """Hold out a passage from each section of a document: the stretches between them, and the passages."""
    chance = random.Random(xxh3_64_intdigest(document, seed))
    sections = math.ceil(len(document) / _SECTION_BYTES)
    section = len(document) // sections
    length = int(section * SHARE)
    cuts = [0]
    for index in range(sections):
        start = index * section + length + int(chance.random() * (section - 2 * length))
        start = boundary(document, start, reach=length // 2)
        end = boundary(document, start + length + length // 8, reach=length // 4)
        cuts += [start, max(start, end)]
    pieces = [document[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
    return list(filter(None, pieces[::2])), list(filter(None, pieces[1::2]))
