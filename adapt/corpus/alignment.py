"""Find the sentence pairs of a source that do not translate each other.

Each pivot sentence is scored against its own translation and against those of its neighbours, by their words
and their lengths, as in Moore, "Fast and Accurate Sentence Alignment of Bilingual Corpora" (2002). The word
translations are learned from the source itself. One pair that loses to a neighbour proves nothing, so only
runs of such pairs are reported. Where too little is known, all neighbours score alike and the pairs stay.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from scipy.special import softmax

from adapt.corpus.dedup import Mask
from adapt.corpus.splits import Pair
from adapt.lexicon.align import align
from adapt.lexicon.words import count_matrix, fold

Scores = NDArray[np.float64]

# Words are compared by their first letters, so that a few hundred pairs are enough to learn inflected ones.
# A script without spaces is taken one letter at a time. Numbers count too.
_UNSPACED = r"[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}]"
_STEM = regex.compile(rf"({_UNSPACED}\p{{M}}*|\d+)|([\p{{L}}\p{{M}}]{{1,4}})[\p{{L}}\p{{M}}]*")
# The constants were set by judgement, and checked with `benchmarks/bilingual.py`.
# The start of a long pair is enough to judge it.
_MAX_CHARACTERS = 400
_NEIGHBOURS = 8
_BLOCK_PAIRS = 20
_MIN_LINK_COUNT = 0.05
_WORD_WEIGHT = 0.5
# Added to each length, because the ratio of two short texts is unreliable.
_SMOOTHING_CHARACTERS = 10
# The usual scatter of a translation's log length, and the most that a wrong length can cost.
_LENGTH_SCATTER, _MAX_LENGTH_COST = 0.15, 4
_ODD_RATIO = 2.5
# The share of correct pairs that are assumed to fit no better than their neighbours, as free translations do.
_LOOSE_SHARE = 0.2
# The log odds against the start of a run, and against its end.
_SWITCH_COST = 10


def translation_evidence(pairs: Sequence[Pair]) -> Scores:
    """Return, for each of some consecutive pairs, the log odds that it is a translation rather than not."""
    pivots, targets = (_count_stems(side) for side in zip(*pairs, strict=True))
    lengths = _log_lengths(pairs)
    evidence = np.zeros(len(pairs))
    # The aligner memorises even wrong pairs, so each half is judged by what the other half teaches.
    is_even = np.arange(len(pairs)) // _BLOCK_PAIRS % 2 == 0
    for judged in (is_even, ~is_even):
        if judged.any():
            support = _support(targets[judged], pivots[~judged], targets[~judged])
            evidence[judged] = _against_neighbours(pivots[judged].minimum(1), support, lengths[judged])
    # A single word's length says little about its translation, and other pairs rarely teach that word.
    evidence[np.minimum(pivots.sum(1), targets.sum(1)) <= 1] = 0
    return evidence


def misaligned(evidence: Scores) -> Mask:
    """Mark the runs of pairs that are not translations, by the Viterbi algorithm with two states."""
    # The lead of the best path that ends in a correct pair over the best that ends in a wrong one.
    leads, lead = [], float(_SWITCH_COST)
    for odds in evidence.tolist():
        lead = min(max(lead, -_SWITCH_COST), _SWITCH_COST) + odds
        leads.append(lead)
    # Trace the best path back. A run at the source's start or end needs as much evidence as any other.
    is_wrong, states = False, []
    for lead in reversed(leads):
        is_wrong = lead < (_SWITCH_COST if is_wrong else -_SWITCH_COST)
        states.append(is_wrong)
    return np.array(states[::-1], bool)


def has_odd_length(pairs: Sequence[Pair]) -> Mask:
    """Mark the pairs in which one side is far too long for the other. Every real corpus has a few."""
    pivot, target = _log_lengths(pairs).T
    return np.abs(target - pivot) > np.log(_ODD_RATIO)


def _log_lengths(pairs: Sequence[Pair]) -> Scores:
    """Return each pair's two log lengths, shifted so that they are equal in a typical pair."""
    lengths = np.log(np.array([list(map(len, pair)) for pair in pairs]) + _SMOOTHING_CHARACTERS)
    lengths[:, 1] -= np.median(lengths[:, 1] - lengths[:, 0])
    return lengths


def _count_stems(texts: Iterable[str]) -> csr_array:
    numbers: dict[tuple[str, str], int] = defaultdict(count().__next__)
    rows = [[numbers[stem] for stem in _STEM.findall(fold(text[:_MAX_CHARACTERS]))] for text in texts]
    return count_matrix(rows, len(numbers) + 1)


def _support(judged: csr_array, pivots: csr_array, targets: csr_array) -> csr_array:
    """Return the log of how much more likely each judged target text makes each pivot word than chance."""
    if not (pivots.nnz and targets.nnz):
        return csr_array((judged.shape[0], pivots.shape[1]))
    links = align(targets, pivots)
    links = links * (links > _MIN_LINK_COUNT)
    translations = diags_array(1 / (targets.sum(0) + 1)) @ links
    by_chance = (pivots.sum(0) + 1) / pivots.sum()
    expected = diags_array(1 / judged.sum(1).clip(1)) @ judged @ (translations @ diags_array(1 / by_chance))
    return expected.log1p().sorted_indices()


def _against_neighbours(pivots: csr_array, support: csr_array, lengths: Scores) -> Scores:
    rows = np.arange(len(lengths))
    scores = []
    for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
        others = (rows + offset) % len(rows)
        length_cost = np.abs(lengths[others, 1] - lengths[:, 0]) / _LENGTH_SCATTER
        word_support = (pivots * support[others]).sum(1)
        scores.append(_WORD_WEIGHT * word_support - length_cost.clip(0, _MAX_LENGTH_COST))
    odds = len(scores) * softmax(scores, axis=0)[_NEIGHBOURS]
    return np.log(_LOOSE_SHARE + (1 - _LOOSE_SHARE) * odds)
