"""Searching for many strings at once, in time that does not depend on how alike they are."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from os.path import commonprefix

import numpy as np
from ahocorasick_rs import AhoCorasick
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from adapt.corpus.dedup import Hashes

# The automaton holds only this much of each string, which keeps it small.
_START = 16
WINDOW = 25
"""The length of the shortest string that a `Haystack` can find."""
_WEIGHTS = np.random.RandomState(0).randint(2**64, size=WINDOW, dtype=np.uint64)
# An entry of the index has a hash in its upper half and a place in its lower half.
_PLACE = np.uint64(2**32 - 1)


class Needles:
    """Strings to find within texts that are given later."""

    def __init__(self, needles: Iterable[str]) -> None:
        groups = defaultdict(list)
        for needle in sorted(needles):
            groups[needle[:_START]].append(needle)
        self._groups = [(group, max(map(len, group))) for group in groups.values()]

    def __getstate__(self) -> dict[str, object]:
        # The automaton cannot be pickled, so each worker builds its own.
        return {"_groups": self._groups}

    @cached_property
    def _automaton(self) -> AhoCorasick:
        return AhoCorasick([group[0][:_START] for group, _ in self._groups], store_patterns=False)

    def within(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the position and the needle for each occurrence."""
        for number, place, _ in self._automaton.find_matches_as_indexes(text, overlapping=True):
            group, longest = self._groups[number]
            rest = text[place : place + longest]
            # The longest needle that `rest` begins with also begins the needle that sorts just before `rest`.
            while position := bisect_right(group, rest):
                needle = group[position - 1]
                if rest.startswith(needle):
                    yield place, needle
                    rest = needle[:-1]
                else:
                    rest = commonprefix([rest, needle])  # noqa: RUF071 (no paths)


class Haystack:
    """A text in which to find strings that are given later. Its index takes 8 bytes for each character."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._index = _hash_windows(text)
        self._index |= np.arange(len(self._index), dtype=np.uint64)
        self._index.sort()

    def places(self, needles: Sequence[str]) -> Iterator[tuple[int, Iterator[int]]]:
        """Yield the number of each needle that may occur, with the places where it does."""
        first, last = self._look_up(needle[:WINDOW] for needle in needles)
        numbers = np.flatnonzero(last > first).tolist()
        offsets = [[*range(0, len(needles[n]) - WINDOW, WINDOW), len(needles[n]) - WINDOW] for n in numbers]
        first, last = self._look_up(
            needles[number][offset : offset + WINDOW]
            for number, own in zip(numbers, offsets, strict=True)
            for offset in own
        )
        counts = (last - first).tolist()
        ranges = pairwise(accumulate(map(len, offsets), initial=0))
        for number, own, (start, end) in zip(numbers, offsets, ranges, strict=True):
            # Only the places of its rarest window are tried, since thousands of lines may start the same way.
            rarest = min(range(start, end), key=counts.__getitem__)
            if counts[rarest]:
                entries = self._index[first[rarest] : last[rarest]]
                yield number, self._confirmed(needles[number], entries, own[rarest - start])

    def _confirmed(self, needle: str, entries: Hashes, offset: int) -> Iterator[int]:
        for entry in entries:
            place = int(entry & _PLACE) - offset
            if place >= 0 and self._text.startswith(needle, place):
                yield place

    def _look_up(self, windows: Iterable[str]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return where the entries of each window begin and end in the index."""
        hashes = _hash_windows("".join(windows), step=WINDOW)
        return self._index.searchsorted(hashes), self._index.searchsorted(hashes | _PLACE, side="right")


def _hash_windows(text: str, step: int = 1) -> Hashes:
    if len(text) < WINDOW:
        return np.empty(0, np.uint64)
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)
    return (sliding_window_view(codes, WINDOW)[::step] @ _WEIGHTS) & ~_PLACE
