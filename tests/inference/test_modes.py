"""Sampled weights where single steps cannot lead from one good model to another."""

from itertools import product

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import weighing_by

from sk_aic import AICSubsetSelector
from sk_aic._inference import chains, sampled
from sk_aic._plan import Method

N_ROWS = 200


def residual(values, X):
    """Of unit variance, so that chance gives no column any merit."""
    design = np.column_stack([X, np.ones(len(X))])
    left = values - design @ np.linalg.lstsq(design, values)[0]
    return left / left.std()


def a_sum_and_its_parts(n_terms=14, blur=0.02):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, n_terms))
    X[:, 2] = X[:, 0] + X[:, 1] + blur * rng.normal(size=N_ROWS)
    return X, 2 * X[:, 2] + rng.normal(size=N_ROWS)


def rival_sets(n_sets, width, n_terms=16):
    """Each set explains y, and no part of one explains much."""
    rng = np.random.default_rng(1)
    X, signal = rng.normal(size=(N_ROWS, n_terms)), rng.normal(size=N_ROWS)
    for last in range(width - 1, n_sets * width, width):
        others = X[:, last - width + 1 : last].sum(axis=1)
        X[:, last] = signal - 3 * others + 0.01 * rng.normal(size=N_ROWS)
    return X, 2 * signal + residual(rng.normal(size=N_ROWS), X)


def helpful_together(gain):
    """The first three columns lower −2 log L by `gain`, and any two of them by nothing."""
    rng = np.random.default_rng(2)
    X = rng.normal(size=(N_ROWS, 14))
    hidden = residual(rng.normal(size=N_ROWS), X)
    X[:, 2] = X[:, 0] + X[:, 1] + 0.02 * hidden
    noise = residual(rng.normal(size=N_ROWS), X)
    return X, X[:, 5] + np.sqrt(np.expm1(gain / N_ROWS)) * hidden + noise


def separable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 9))
    return X, X[:, :3].sum(axis=1) + 0.3 * rng.normal(size=40) > 0


def assert_agrees_with_exact_sums(X, y, **options):
    selector = AICSubsetSelector(compute_weights=True, n_models=1, **options)
    with weighing_by(Method.SAMPLE):
        selector.fit(X, y)
    importance, errors = selector.importance_, selector.importance_error_
    weight, weight_error = selector.results_["weight"][0], selector.weight_error_
    exact = selector.fit(X, y)
    assert exact.weight_error_ == 0 < weight_error < 0.15
    assert errors.max() < 0.012
    assert (np.abs(importance - exact.importance_) <= 4 * errors + 5e-4).all()
    assert abs(np.log(weight / exact.results_["weight"][0])) < 4 * weight_error + 1e-3
    return exact.importance_


APART = [[0, 2], [1, 2]]
PAIRS_APART = [[a, b] for a, b in product(range(6), repeat=2) if a // 2 < b // 2]


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (a_sum_and_its_parts(), {"exclusive": APART}),
        (a_sum_and_its_parts(), {"max_features": 2}),
        (a_sum_and_its_parts(blur=0), {}),
        (rival_sets(2, 2), {"max_features": 3}),
        (rival_sets(3, 2), {"exclusive": PAIRS_APART}),
        (rival_sets(5, 3), {"max_features": 3}),
        (rival_sets(4, 4), {"criterion": 12}),
        (helpful_together(59), {"criterion": 20}),
        (helpful_together(41), {"criterion": 7, "requires": {2: [8, 9, 10]}}),
    ],
)
def test_every_mode_gets_its_weight(problem, options):
    assert 0.05 < assert_agrees_with_exact_sums(*problem, **options)[0] < 0.95


def test_the_modes_of_a_logistic_model():
    X, y = a_sum_and_its_parts(10)
    assert_agrees_with_exact_sums(X, y > 0, family="binomial", exclusive=APART)


@pytest.mark.filterwarnings("ignore:Separation")
def test_under_separation_chains_move_by_real_fits(monkeypatch):
    monkeypatch.setattr(sampled, "_run_chains", None)
    assert_agrees_with_exact_sums(*separable(), family="binomial")


def test_where_the_best_fitting_subsets_are_no_candidates():
    """The second term makes the forced one redundant."""
    X, y = a_sum_and_its_parts(9, blur=0)
    groups = {"sum": [2], "parts": [0, 1]}
    assert_agrees_with_exact_sums(X, y + X[:, 0], groups=groups, always_include=["sum"])


@pytest.mark.filterwarnings("ignore:y is fitted exactly")
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_a_fit_whose_loss_is_under_the_rounding_of_the_chains(noise):
    X, y = a_sum_and_its_parts(10)
    assert_agrees_with_exact_sums(X, X[:, 2] + noise * (y + X[:, 5]))


def test_the_total_where_the_best_model_is_nearly_singular(monkeypatch):
    monkeypatch.setattr(chains, "_FEWEST_RECAPTURES", np.inf)
    rng = np.random.default_rng(0)
    X, (hidden, noise) = rng.normal(size=(20_000, 10)), rng.normal(size=(2, 20_000))
    X[:, 9] = X[:, 6:9].sum(axis=1) + 2.5e-5 * hidden
    y = 20 * X[:, 0] + 0.023 * hidden + residual(noise, np.c_[X, hidden])
    assert 0.3 < assert_agrees_with_exact_sums(X, y)[9] < 0.95


def test_many_noise_columns_leave_the_modes_their_shares():
    X, y = rival_sets(2, 2, n_terms=35)
    selector = AICSubsetSelector(compute_weights=True, exclusive=[[0, 2], [0, 3], [1, 2], [1, 3]])
    selector.fit(X, y)
    assert_allclose(selector.importance_[:4], 0.5, atol=0.03)
    assert selector.importance_error_[:4].min() > 0


def test_the_stated_error_is_the_spread_between_seeds():
    X, y = rival_sets(3, 2, n_terms=12)
    selector = AICSubsetSelector(compute_weights=True, max_features=3, n_models=1)
    truth, misses = selector.fit(X, y).importance_, []
    with weighing_by(Method.SAMPLE):
        for seed in range(8):
            selector.set_params(random_state=seed).fit(X, y)
            misses.append((selector.importance_ - truth) / selector.importance_error_)
    assert 0.6 < np.sqrt(np.mean(np.square(misses))) < 1.4


def test_sampling_stops_once_its_error_is_small(monkeypatch):
    counts, pool = [], sampled.pool
    monkeypatch.setattr(sampled, "pool", lambda *a: counts.append(len(a[2])) or pool(*a))
    with weighing_by(Method.SAMPLE):
        AICSubsetSelector(compute_weights=True).fit(*helpful_together(0))
    assert counts == [sampled.N_CHAINS]


def test_the_callers_numba_generator_is_left_alone():
    seed, draw = numba.njit(lambda: np.random.seed(5)), numba.njit(lambda: np.random.random())  # noqa: NPY002
    seed()
    expected = draw()
    seed()
    with weighing_by(Method.SAMPLE):
        AICSubsetSelector(compute_weights=True).fit(*helpful_together(0))
    assert draw() == expected
