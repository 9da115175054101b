"""A score's confidence interval, and whether two models' scores really differ.

Each metric is a formula over counts that add up across documents or examples, so it is cheap to recompute
on a resample. Intervals are bootstrap percentiles, expanded for small samples as in Hesterberg (2015), "What
Teachers Should Know About the Bootstrap". Two models are compared by the paired bootstrap (Koehn 2004) and by
a paired permutation test, known in translation as approximate randomisation (Riezler and Maxwell 2005).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from adapt.evaluation.verdicts import BETTER, NOISE, TOO_FEW, WORSE
from adapt.files import Json

_SIGNIFICANCE = 0.05  # The convention, which makes the intervals 95%.
# Trades time for Monte Carlo error: a p-value near 0.05 is then uncertain by 0.005.
_RESAMPLES = 2000
# One of two equal models wins five times out of five by luck in one comparison out of 16.
_MIN_UNITS = 6
# SciPy would otherwise draw all resamples at once: 1.6 GB of indices for 100,000 documents. This takes 8 MB.
_DRAWS_AT_ONCE = 2**20

Counts = NDArray[np.float64]


@dataclass(frozen=True)
class Score:
    """A metric's value, with what it takes to compute it again on a resample."""

    value: float
    counts: Counts
    """A row for each unit: a document, a passage or an example."""
    formula: Callable[[Counts], float]
    """Gives the metric from the sums of the columns."""
    lower_is_better: bool = False
    is_proportion: bool = False
    """Each unit is simply right or wrong."""

    def resample(self, units: NDArray[np.int64]) -> float:
        times_drawn = np.bincount(units, minlength=len(self.counts))
        return self.formula(times_drawn @ self.counts)


def ratio(sums: Counts) -> float:
    return float(sums[0] / sums[1])


def bits_per_byte(bits_and_bytes: ArrayLike) -> Score:
    counts = np.array(bits_and_bytes, dtype=float)
    return Score(ratio(counts.sum(axis=0)), counts, ratio, lower_is_better=True)


def share(outcomes: Sequence[bool], *, lower_is_better: bool = False) -> Score:
    counts = np.column_stack([outcomes, np.ones(len(outcomes))])
    return Score(ratio(counts.sum(axis=0)), counts, ratio, lower_is_better, is_proportion=True)


def with_uncertainty(scores: Mapping[str, Score], seed: int) -> dict[str, Json]:
    """Return each side's `score`, its `interval` and, after the first side, its `change` from that."""
    metrics: dict[str, Json] = {
        side: {"score": score.value, "interval": confidence_interval(score, seed)}
        for side, score in scores.items()
    }
    first, *others = scores
    for side in others:
        metrics[side]["change"] = paired_change(scores[first], scores[side], seed)
    return metrics


def confidence_interval(score: Score, seed: int) -> list[float] | None:
    """Return the score's 95% interval, or None if it has too few units."""
    units = len(score.counts)
    if units < _MIN_UNITS:
        return None
    if score.is_proportion:
        # Wilson's interval, since a bootstrap is certain that 0 right out of 10 means 0%.
        right = round(score.value * units)
        low, high = stats.binomtest(right, units).proportion_ci(1 - _SIGNIFICANCE, method="wilson")
        return [float(low), float(high)]
    return _bootstrap(score.resample, units, seed)


def paired_change(before: Score, after: Score, seed: int) -> Json:
    """Return the `difference` of two scores on the same units, its `interval`, and a `verdict`."""
    difference = after.value - before.value
    units = len(after.counts)
    if units < _MIN_UNITS:
        return {"difference": difference, "interval": None, "verdict": TOO_FEW}
    # Both sides get the same resamples, so that what makes a document hard for both cancels out.
    low, high = _bootstrap(lambda drawn: after.resample(drawn) - before.resample(drawn), units, seed)
    # The bootstrap alone would take four wins and no loss, among hundreds of ties, for a gain.
    if low <= 0 <= high or _permutation_p_value(before, after, seed) > _SIGNIFICANCE:
        verdict = NOISE
    else:
        verdict = BETTER if (difference < 0) == after.lower_is_better else WORSE
    return {"difference": difference, "interval": [low, high], "verdict": verdict}


def _bootstrap(statistic: Callable[[NDArray[np.int64]], float], units: int, seed: int) -> list[float]:
    # Plain percentiles are too narrow on few units. These are as wide as Student's t would make them.
    student = stats.t.ppf(1 - _SIGNIFICANCE / 2, df=units - 1)
    tail = stats.norm.sf(student * math.sqrt(units / (units - 1)))
    result = stats.bootstrap(
        (np.arange(units),),
        statistic,
        vectorized=False,
        n_resamples=_RESAMPLES,
        batch=max(1, _DRAWS_AT_ONCE // units),
        method="percentile",
        confidence_level=1 - 2 * tail,
        rng=np.random.default_rng(seed),
    )
    return [float(bound) for bound in result.confidence_interval]


def _permutation_p_value(before: Score, after: Score, seed: int) -> float:
    """Return how often swapping the two sides of random units gives as large a difference."""
    gaps = after.counts - before.counts
    sums_before = before.counts.sum(axis=0)
    sums_after = after.counts.sum(axis=0)

    def difference(is_swapped: Counts) -> float:
        moved = is_swapped @ gaps
        size = abs(after.formula(sums_after - moved) - before.formula(sums_before + moved))
        return round(size, 12)  # A tie with the observed difference must count, whatever its last bits.

    # `stats.permutation_test` does the same, but with a Python loop over the units for each batch.
    rng = np.random.default_rng(seed)
    result = stats.monte_carlo_test(
        np.zeros(len(gaps)),
        lambda size: rng.integers(2, size=size).astype(float),
        difference,
        vectorized=False,
        n_resamples=_RESAMPLES,
        batch=max(1, _DRAWS_AT_ONCE // len(gaps)),
        alternative="greater",
    )
    return float(result.pvalue)
