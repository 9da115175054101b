"""How far a score can be trusted, and whether two scores really differ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from adapt.files import Json

BETTER, WORSE, NOISE, TOO_FEW = "better", "worse", "within noise", "too few to tell"

_RESAMPLES = 2000
_SIGNIFICANCE = 0.05
_NORMAL = NormalDist().inv_cdf(1 - _SIGNIFICANCE / 2)
# Five wins out of five still come about by luck, for one side or the other, once in 16 times.
_FEWEST_UNITS = 6

Counts = NDArray[np.float64]


@dataclass(frozen=True)
class Tally:
    """A score that is a formula over sums, so that it can be taken again on any resample."""

    counts: Counts
    """A row for each document or example."""
    formula: Callable[[Counts], float]
    lower_is_better: bool = False
    is_share: bool = False
    """Each row is simply right or wrong."""

    @property
    def score(self) -> float:
        return self.formula(self.counts.sum(axis=0))

    def weighted(self, weights: Counts) -> float:
        return self.formula(weights @ self.counts)


def quotient(sums: Counts) -> float:
    return float(sums[0] / sums[1])


def interval(tally: Tally, seed: int) -> list[float] | None:
    """The score's 95% interval. For a share it is Wilson's, since a bootstrap is certain of 0 out of 10."""
    units = len(tally.counts)
    if not tally.is_share or units < _FEWEST_UNITS:
        return _bootstrap(tally.weighted, units, seed)
    share, pull = tally.score, _NORMAL**2 / units
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.clip([(share + pull / 2 + sign * margin) / (1 + pull) for sign in (-1, 1)], 0, 1).tolist()


def change(before: Tally, after: Tally, seed: int) -> Json:
    """Both sides get the same resamples, so that what makes a document hard for both cancels out."""
    difference = after.score - before.score
    bounds = _bootstrap(lambda drawn: after.weighted(drawn) - before.weighted(drawn), len(after.counts), seed)
    if bounds is None:
        verdict = TOO_FEW
    elif bounds[0] <= 0 <= bounds[1] or _chance_of_luck(before, after, seed) > _SIGNIFICANCE:
        verdict = NOISE
    else:
        verdict = BETTER if (difference < 0) == after.lower_is_better else WORSE
    return {"difference": difference, "interval": bounds, "verdict": verdict}


def _bootstrap(statistic: Callable[[Counts], float], units: int, seed: int) -> list[float] | None:
    if units < _FEWEST_UNITS:
        return None
    tail = _tail(units)
    return np.quantile([statistic(drawn) for drawn in _resamples(units, seed)], [tail, 1 - tail]).tolist()


def _resamples(units: int, seed: int) -> Iterator[Counts]:
    """How often each unit is drawn."""
    random = np.random.default_rng(seed)
    for _ in range(_RESAMPLES):
        yield np.bincount(random.integers(units, size=units), minlength=units).astype(float)


def _tail(units: int) -> float:
    """Under 2.5%, since plain percentiles are too narrow on few units: Hesterberg's expanded interval."""
    freedom = units - 1
    student = _NORMAL + 2.37 / freedom + 3.4 / freedom**2  # Its 97.5% quantile, to two decimals.
    return NormalDist().cdf(-student * math.sqrt(units / freedom))


def _chance_of_luck(before: Tally, after: Tally, seed: int) -> float:
    """How often swapping the sides at random gives as large a difference.

    The bootstrap alone would take four wins and no loss, among hundreds of ties, for a gain.
    """
    random, gaps = np.random.default_rng(seed), after.counts - before.counts
    old, new = before.counts.sum(axis=0), after.counts.sum(axis=0)
    shifts = (random.integers(2, size=len(gaps)) @ gaps for _ in range(_RESAMPLES))
    differences = np.abs([after.formula(new - shift) - before.formula(old + shift) for shift in shifts])
    observed = abs(after.score - before.score)
    return float(np.mean(differences >= observed * (1 - 1e-9)))
