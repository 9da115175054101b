from dataclasses import replace

import numpy as np
import pytest

from adapt.evaluation.uncertainty import Tally, change, interval, quotient


def mean_of(values, lower_is_better=False):
    return Tally(np.column_stack([values, np.ones(len(values))]), quotient, lower_is_better)


def test_the_interval_of_a_mean_is_the_textbooks_and_follows_the_seed():
    tally = mean_of([1] * 300 + [0] * 200)
    margin = 1.96 * (0.6 * 0.4 / 500) ** 0.5
    assert interval(tally, 0) == pytest.approx([0.6 - margin, 0.6 + margin], abs=0.005)
    uneven = mean_of(np.random.default_rng(0).random(50))
    assert interval(uneven, 0) == interval(uneven, 0) != interval(uneven, 1)


@pytest.mark.parametrize(("right", "bounds"), [(0, [0, 0.2775]), (8, [0.4902, 0.9433])])
def test_a_share_of_ten_gets_wilsons_interval(right, bounds):
    tally = replace(mean_of([1] * right + [0] * (10 - right)), is_share=True)
    assert interval(tally, 0) == pytest.approx(bounds, abs=1e-4)


@pytest.mark.parametrize(("lower_is_better", "verdict"), [(True, "better"), (False, "worse")])
def test_pairing_finds_a_small_steady_difference_among_very_unequal_documents(lower_is_better, verdict):
    hardness = np.random.default_rng(0).uniform(1, 3, 40)
    before, after = mean_of(hardness, lower_is_better), mean_of(hardness * 0.99, lower_is_better)
    assert interval(after, 0)[1] > interval(before, 0)[0]
    found = change(before, after, 0)
    assert found["verdict"] == verdict
    assert found["interval"][0] < found["difference"] < found["interval"][1] < 0


@pytest.mark.parametrize(("wins", "verdict"), [(0, "within noise"), (5, "within noise"), (8, "better")])
def test_a_few_wins_among_ties_are_no_gain(wins, verdict):
    before, after = mean_of([0] * 100 + [1] * 100), mean_of([0] * (100 - wins) + [1] * (100 + wins))
    assert change(before, after, 0)["verdict"] == verdict


def test_five_documents_get_no_interval():
    found = change(mean_of([1] * 5), mean_of([2] * 5), 0)
    assert found == {"difference": 1, "interval": None, "verdict": "too few to tell"}


@pytest.mark.slow
@pytest.mark.parametrize("documents", [8, 40])
def test_equal_models_are_told_apart_at_most_about_once_in_twenty(documents):
    random = np.random.default_rng(0)
    pairs = ([mean_of(random.normal(size=documents)) for _ in range(2)] for _ in range(200))
    found = [change(*pair, seed) for seed, pair in enumerate(pairs)]
    assert np.mean([each["verdict"] != "within noise" for each in found]) <= 0.07
    assert np.mean([each["interval"][0] <= 0 <= each["interval"][1] for each in found]) >= 0.91
