"""Minima of problems far too large for brute force. Most were confirmed by lmSubsets."""

import numpy as np
import pytest
from sklearn.preprocessing import OneHotEncoder

from benchmarks.datasets import Recipe, load, simulate
from benchmarks.peers import gaussian_score, stepwise_score
from sk_aic import AICSubsetSelector
from sk_aic._search import heuristics

MINIMA = {
    "small_12": 550.736675,
    "cancer_30": -22.474751,
    "digits_61": 7336.024735,
    "diabetes_48": 4759.559119,
    "diabetes_56": 4758.814547,
    "diabetes_64": 4758.814547,
    "few_rows_50": 266.367286,
    "noise_50": 1364.454313,
    "ar05_60": 1424.514378,
    "ar09_60": 1419.736106,
    "factors_50": 1411.262809,
    "half_true_100": 2946.643772,
    "half_true_140": 2858.561284,
    "half_true_200": 2823.584991,
    "ar05_120": 2780.027766,
    "noise_160": 2770.503827,
    "long_300": 28195.625916,
    "tall_40": 2837417.864884,
}


@pytest.mark.parametrize("name", MINIMA)
def test_known_minimum_is_proved(name):
    X, y, _ = load(name)
    selector = AICSubsetSelector(n_models=1, max_time=None).fit(X, y)
    assert selector.is_optimal_
    assert selector.aic_ == pytest.approx(MINIMA[name], abs=1e-5)
    assert gaussian_score(X, y, selector.support_) == pytest.approx(MINIMA[name], abs=1e-5)


def test_full_one_hot_blocks_do_no_worse_than_any_choice_of_reference_levels():
    rng = np.random.default_rng(1)
    levels = 2 + np.arange(8)
    X = OneHotEncoder(sparse_output=False).fit_transform(rng.integers(levels, size=(800, 8)))
    y = X @ (rng.standard_normal(44) * (rng.random(44) < 0.2)) + rng.standard_normal(800)
    selector = AICSubsetSelector(n_models=1, max_time=None).fit(X, y)
    assert selector.is_optimal_
    assert selector.aic_ == pytest.approx(gaussian_score(X, y, selector.support_))
    for _ in range(10):
        coded = np.delete(X, levels.cumsum() - 1 - rng.integers(levels), axis=1)
        assert selector.aic_ <= AICSubsetSelector(n_models=1).fit(coded, y).aic_ + 1e-8


def test_three_of_many_columns_are_proved():
    X, y = simulate(Recipe(100, 400, 0.5, 3, 10), 1)
    selector = AICSubsetSelector(max_features=3, max_time=None).fit(X, y)
    assert selector.is_optimal_
    assert selector.aic_ <= stepwise_score(X, y, "aic", 3) + 1e-8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("moves_at_a_time", ["all", "one"])
def test_an_unproved_model_is_as_good_as_forward_selection(moves_at_a_time, monkeypatch):
    if moves_at_a_time == "one":
        monkeypatch.setattr(heuristics, "_CELLS_PER_CALL", 1)
    X, y = simulate(Recipe(500, 150, 0.95, 20, 3), 1)
    selector = AICSubsetSelector(max_time=0.5).fit(X, y)
    assert not selector.is_optimal_
    assert selector.aic_ <= stepwise_score(X, y, "aic", 100) + 1e-8
