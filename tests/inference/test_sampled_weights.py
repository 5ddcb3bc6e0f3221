"""Sampled weights, and their reported errors, against exact sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import comb
from support import weighing_by

from sk_aic import AICSubsetSelector
from sk_aic._plan import Method


def autoregressive(n_terms, correlation, n_rows=150):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, n_terms))
    for j in range(1, n_terms):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, 0.5 * (X[:, 1] + X[:, 4] - X[:, 7]) + rng.normal(size=n_rows)


def fit_sampled(X, y, **options):
    with weighing_by(Method.SAMPLE):
        return AICSubsetSelector(n_models=1, average=True, **options).fit(X, y)


def assert_errors_are_honest(X, y, **options):
    exact = AICSubsetSelector(n_models=1, average=True, **options).fit(X, y)
    sampled = fit_sampled(X, y, **options)
    assert exact.weight_error_ == 0 < sampled.weight_error_ < 0.3
    assert sampled.importance_error_.max() < 0.015
    misses = (sampled.importance_ - exact.importance_) / (sampled.importance_error_ + 2e-5)
    assert np.abs(misses).max() < 4.5
    assert 0.3 < np.sqrt(np.mean(misses**2)) < 2  # errors that are too large would mislead too
    ratio = sampled.results_["weight"][0] / exact.results_["weight"][0]
    assert abs(np.log(ratio)) < 4 * sampled.weight_error_
    truth, estimate = exact.coefficients("full"), sampled.coefficients("full")
    assert (np.abs(estimate["estimate"] - truth["estimate"]) < 0.15 * truth["std_error"]).all()
    assert_allclose(estimate["std_error"], truth["std_error"], rtol=0.2)
    assert_allclose(sampled.predict(X), exact.predict(X), atol=0.05, rtol=0.02)


@pytest.mark.parametrize("correlation", [0.5, 0.9, 0.99])
def test_correlated_designs(correlation):
    assert_errors_are_honest(*autoregressive(18, correlation))


@pytest.mark.parametrize(
    "options",
    [
        {"max_features": 4},
        {"requires": {3: [1, 2], 0: [5]}, "exclusive": [[6, 7, 8]], "always_include": [10]},
        {"groups": np.arange(18) * 2 // 3},
        {"min_features": 9, "max_features": 9},
    ],
)
def test_constraints(options):
    assert_errors_are_honest(*autoregressive(18, 0.8), **options)


def test_redundant_columns():
    X, y = autoregressive(13, 0.5)
    X[:, 5], X[:, 9] = X[:, 4], X[:, 7] + X[:, 8]
    assert_errors_are_honest(X, y)


def test_two_families_of_counts():
    X, y = autoregressive(8, 0.7, n_rows=80)
    counts = np.random.default_rng(0).poisson(np.exp(1 + 0.2 * y))
    assert_errors_are_honest(X, counts, family=["poisson", "negative_binomial"])


def test_the_total_when_no_draw_comes_near_the_best_model():
    """Orthogonal columns that explain equal shares of y make all these subsets tie."""
    noise = np.random.default_rng(0).normal(size=(60, 33))
    basis = np.linalg.qr(noise - noise.mean(axis=0))[0]
    X, y = basis[:, :-1], basis.sum(axis=1)
    selector = fit_sampled(X, y, min_features=16, max_features=16, tol=1e9)
    assert selector.weight_error_ < 0.4
    assert abs(np.log(selector.results_["weight"][0] * comb(32, 16))) < 3 * selector.weight_error_


def test_the_seed_alone_decides_the_sample():
    X, y = autoregressive(40, 0.5)
    first, again, other = (
        AICSubsetSelector(compute_weights=True, random_state=seed).fit(X, y) for seed in (3, 3, 4)
    )
    assert_array_equal(first.importance_, again.importance_)
    assert_array_equal(first.results_["weight"], again.results_["weight"])
    assert 0 < np.abs(first.importance_ - other.importance_).max() < 0.02
    assert "sampled" in str(first.summary())
    assert "MC error" in str(first.summary())


def test_the_averaged_coefficients_give_the_averaged_predictions():
    X, y = autoregressive(12, 0.5)
    selector = fit_sampled(X + 100, y)
    assert_allclose(selector.predict(X + 100), selector.intercept_ + (X + 100) @ selector.coef_)


def test_a_term_never_drawn_has_no_conditional_average():
    X, y = autoregressive(10, 0.0)
    selector = fit_sampled(X, y + 9 * X[:, 1], criterion=40)
    assert np.isnan(selector.coefficients("conditional")["std_error"]).any()
    assert np.isfinite(selector.coefficients("full")["std_error"]).all()


def test_terms_that_need_each_other():
    assert_errors_are_honest(*autoregressive(14, 0.5), requires={0: [2], 2: [0]})


def test_a_best_model_that_chains_cannot_hold_is_refused():
    X, y = autoregressive(10, 0.5)
    X[:, 2] = X[:, 3] + 1e-7 * y * (1 + 0.1 * X[:, 0])
    with pytest.raises(ValueError, match="too nearly collinear"):
        fit_sampled(X, y)
