"""Finding sentence pairs that look misaligned. They are reported but kept, because length is weak evidence.

The lengths of a text and its translation have a steady ratio (Gale and Church, "A Program for Aligning
Sentences in Bilingual Corpora", 1993). One pair may be far from that ratio, or one side may have slipped by a
row for a stretch of the file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from adapt.corpus.splits import Pair

_EXAMPLES = 5
# Added to each length, because the ratio of two short texts is unreliable.
_SMOOTHING_CHARACTERS = 10
# The limits below were chosen by judgement, not measured.
# A pair is odd at this multiple of the usual ratio. Every real corpus has a few odd pairs.
_ODD_RATIO = 2.5
_SHARE_WORTH_A_WARNING = 0.05
# A stretch has slipped if its sides fit each other hardly better than they fit their neighbours.
_STRETCH_PAIRS = 50
_MIN_STRETCH_PAIRS = 20
_HARDLY_BETTER = 0.8
# If all rows have a similar length, neighbours fit too. Correct pairs scatter up to this much, in log ratio.
_MAX_NORMAL_SCATTER = 0.2


@dataclass
class Alignment:
    """What looks misaligned in one source. The fields are the keys in `statistics.json`."""

    odd_lengths: int = 0
    odd_examples: list[str] = field(default_factory=list)
    slipped: int = 0
    slipped_examples: list[str] = field(default_factory=list)

    def check(self, places: Sequence[str], pairs: Sequence[Pair]) -> None:
        """Check consecutive pairs of a file, and add what is found to the counts."""
        lengths = np.array([list(map(len, pair)) for pair in pairs])
        pivot, target = np.log(lengths + _SMOOTHING_CHARACTERS).T
        odd = np.flatnonzero(_deviations(target - pivot) > np.log(_ODD_RATIO))
        self.odd_lengths += len(odd)
        self.odd_examples += [places[index] for index in odd[: _EXAMPLES - len(self.odd_examples)]]
        if len(pairs) < _MIN_STRETCH_PAIRS:
            return
        for rows in np.array_split(np.arange(len(pairs)), max(len(pairs) // _STRETCH_PAIRS, 1)):
            scatter = _deviations(target[rows] - pivot[rows]).mean()
            by_chance = _deviations(target[rows] - np.roll(pivot[rows], 1)).mean()
            if scatter > max(_HARDLY_BETTER * by_chance, _MAX_NORMAL_SCATTER):
                self.slipped += len(rows)
                if len(self.slipped_examples) < _EXAMPLES:
                    self.slipped_examples.append(places[rows[0]])

    def warnings(self, pairs: int) -> Iterator[str]:
        if self.slipped:
            yield (
                f"about {self.slipped:,} of {pairs:,} pairs look misaligned, first near "
                f"{self.slipped_examples[0]}: the lengths of their sides are unrelated. Check there, and "
                f"in the {2 * _STRETCH_PAIRS} lines before, whether one side is missing a line"
            )
        elif self.odd_lengths > _SHARE_WORTH_A_WARNING * pairs:
            yield (
                f"{self.odd_lengths:,} of {pairs:,} pairs look misaligned, first at {self.odd_examples[0]}: "
                "one side is far too long for the other. Fix or remove them"
            )


def _deviations(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.abs(values - np.median(values))
