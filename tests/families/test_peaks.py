"""Designs whose likelihood has two maxima. The higher is found, and no bound rests on the lower."""

import fuzz
import numpy as np
import pytest
from likelihood_oracle import log_tweedie
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import TweedieRegressor
from support import ROUTES, taking

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("ignore:Separation")


def peaks_of(values):
    """The local maxima along a grid, with its far end."""
    is_rising = np.diff(values) > 0
    return values[1:][is_rising & ~np.append(is_rising[1:], False)]


def tight_and_loose_counts(seed):
    """Thirty large counts with little dispersion, and a hundred small ones with much."""
    rng, is_large = np.random.default_rng(seed), np.arange(130) < 30
    shapes = np.where(is_large, 3e3, [0.1, 0.8][seed % 2])
    y = rng.poisson(np.where(is_large, 1e4, 2) * rng.gamma(shapes, 1 / shapes))
    return np.column_stack([is_large, rng.normal(size=(130, 2))]), y


@pytest.mark.parametrize("route", ["every_subset", "unguided_tree"])
def test_the_negative_binomial_takes_the_higher_peak_in_theta(route):
    theta, winners = np.geomspace(0.05, 1e5, 2000)[:, None], set()
    for seed in range(6):
        X, y = tight_and_loose_counts(seed)
        means = np.where(X[:, 0], y[:30].mean(), y[30:].mean())  # at any θ
        peaks = peaks_of(stats.nbinom.logpmf(y, theta, theta / (theta + means)).sum(axis=1))
        winners.add((len(peaks), peaks.argmax()))
        selector = AICSubsetSelector(family="negative_binomial", n_models=4, compute_weights=False)
        with taking(route):
            results = selector.fit(X, y).results_
        own = results["log_likelihood"][results["terms"].tolist().index(("x0",))]
        assert selector.is_optimal_ and own == pytest.approx(peaks.max(), abs=1e-3)
        assert results["log_likelihood"].min() == own  # each of the others holds that model
    assert {(2, 0), (2, 1)} <= winners


def climbs(log_likelihood, starts):
    """The distinct maxima that a general optimiser reaches, highest first."""
    with np.errstate(all="ignore"):
        ends = [optimize.minimize(lambda b: -log_likelihood(b), start).fun for start in starts]
    return -np.unique(np.round(ends, 3))


def assert_higher_of_two(family, x, y, maxima):
    assert maxima[0] > maxima[1] + 0.05
    selector = AICSubsetSelector(family=family, min_features=1).fit(x[:, None], y)
    assert selector.log_likelihood_ == pytest.approx(maxima[0], abs=2e-3)


def inflated_poisson(x, y):
    def log_likelihood(b):
        counted, inflation = stats.poisson.pmf(y, np.exp(b[0] + b[1] * x)), special.expit(b[2])
        return np.log((1 - inflation) * counted + inflation * (y == 0)).sum()

    return log_likelihood


@pytest.mark.parametrize("family", ["zero_inflated_poisson", "zero_inflated_negative_binomial"])
@pytest.mark.parametrize("highest", [6, 9])
def test_far_zeros_are_low_means_or_inflation(family, highest):
    """Counts rise with x, and then there are only zeros. The rise decides which story is better."""
    x = np.append(np.linspace(0, 1, 24), np.full(25, 6.0))
    y = np.append(np.linspace(2, highest, 24).round() * (np.arange(24) % 6 > 0), np.zeros(25))
    maxima = climbs(inflated_poisson(x, y), [[1, 1, 0], [1.5, -1, -2]])
    assert maxima[0] > maxima[1] + 0.05
    own = AICSubsetSelector(family=family, min_features=1).fit(x[:, None], y).log_likelihood_
    assert own > maxima[0] - 1e-3 and (own < maxima[0] + 1e-3 or family.endswith("binomial"))


def test_of_two_far_zeros_on_opposite_sides_the_right_one_is_given_up():
    rng = np.random.default_rng(7)
    x = np.append(rng.normal(size=100), [40, -60])
    y = np.append(rng.poisson(1.2, 100) * (rng.random(100) > 0.3), [0, 0])
    maxima = climbs(inflated_poisson(x, y), [[0, slope, 0] for slope in (-0.2, 0, 0.2)])
    assert_higher_of_two("zero_inflated_poisson", x, y, maxima)


def test_the_inflated_negative_binomial_is_never_below_the_families_that_it_holds():
    families = ["negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial"]
    for seed in range(4):
        X, y = tight_and_loose_counts(seed)
        selector = AICSubsetSelector(family=families, candidates=[[0]])
        results = selector.fit(X, y * (np.arange(130) % 10 > 0) if seed > 1 else y).results_
        own = results["log_likelihood"][results["family"] == families[2]]
        assert own >= results["log_likelihood"].max() - 1e-6


@pytest.mark.parametrize("n_rows", [60, 100])
@pytest.mark.parametrize(("far", "log_odds"), [(6, -20), (15, -8)])
def test_a_beta_fits_a_far_row_or_gives_it_up(n_rows, far, log_odds):
    x = np.append(np.linspace(-1, 1, n_rows), far)
    y = special.expit(np.append(3 * x[:-1] + np.resize([0.1, -0.1], n_rows), log_odds))

    def log_likelihood(b):
        shapes = np.exp(b[2]) * special.expit(np.outer([1, -1], b[0] + b[1] * x))
        return stats.beta.logpdf(y, *shapes).sum()

    starts = [[0, slope, precision] for slope in (-0.2, 0, 1.5) for precision in (0, 4)]
    assert_higher_of_two("beta", x, y, climbs(log_likelihood, starts))


def test_a_tweedie_near_the_poisson_takes_the_highest_tooth_in_its_dispersion():
    y = np.random.default_rng(0).poisson(3.0, 60) * 1.0
    grid = np.geomspace(0.3, 1.5, 500)[:, None]
    peaks = peaks_of(log_tweedie(y, y.mean(), grid, 1.02).sum(axis=1))
    selector = AICSubsetSelector(TweedieRegressor(power=1.02), max_features=0)
    assert len(peaks) >= 2
    assert selector.fit(y[:, None], y).log_likelihood_ == pytest.approx(peaks.max(), abs=0.02)


@pytest.mark.parametrize("power", [1.01, 1.2, 1.7, 1.99])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e9])
def test_the_tweedie_likelihood_is_its_series(power, scale):
    rng = np.random.default_rng(0)
    y = scale * rng.gamma(rng.poisson(3.0, 50) * 2)
    selector = AICSubsetSelector(TweedieRegressor(power=power), max_features=0).fit(y[:, None], y)
    near = selector.dispersion_ * np.array([[0.999], [1], [1.001]])
    below, at, above = log_tweedie(y, y.mean(), near, power).sum(axis=1)
    assert_allclose(selector.log_likelihood_, at, rtol=0, atol=1e-4)
    assert at > max(below, above)


@pytest.mark.parametrize("family", list(fuzz.FAMILIES)[list(fuzz.FAMILIES).index("cox") :])
def test_the_tree_equals_brute_force(family):
    n_terms = 3 if family.startswith("zero") else 5  # their oracle is slow
    for seed in range(1, 4 if family.endswith("binomial") else 7):
        fuzz.check(fuzz.make_case(seed, n_terms=n_terms, family=family), ROUTES[1 + seed % 3])


def test_a_singular_hessian_does_not_pass_for_convergence():
    assert fuzz.check_seed(100124)
