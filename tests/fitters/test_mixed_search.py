"""With random intercepts, each fit is the highest peak, and the tree loses no model."""

import mixed_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from mixed_designs import KINDS, make
from numpy.testing import assert_allclose
from support import taking

from sk_aic import AICSubsetSelector
from sk_aic._fitters.mixed.likelihood_fitter import MixedLikelihoodFitter

LAPLACE = ("binomial", "poisson", "negative_binomial")
TREES = ("tree", "unguided_tree", "tight_tree")


def fit(X, y, groupings, family="gaussian", **parameters):
    given = {"n_models": "all", "compute_weights": False, **parameters}
    return AICSubsetSelector(family=family, random_intercepts=groupings, **given).fit(X, y)


def assert_trees_find(scores, X, y, groupings, family, routes=TREES, **parameters):
    for route in routes:
        with taking(route, scores[-1] + 1e-4):
            found = fit(X, y, groupings, family, n_models=len(scores), **parameters)
        assert found.is_optimal_
        assert_allclose(found.results_["criterion"], scores, atol=1e-4, rtol=0)


def assert_agrees_with_oracle(kind, family, seed, n_terms, n_models, routes=TREES):
    X, y, groupings = make(kind, family, seed, n_terms)
    expected, results = oracle.table(X, y, family, groupings), fit(X, y, groupings, family).results_
    values, k = np.array([expected[terms] for terms in results["terms"]]).T
    assert len(k) == len(expected) and results["k"].tolist() == k.tolist()
    assert_allclose(results["log_likelihood"], values, atol=5e-5, rtol=0)
    assert_trees_find(np.sort(2 * (k - values))[:n_models], X, y, groupings, family, routes)


@pytest.mark.parametrize("kind", KINDS)
def test_gaussian_models_and_trees_agree_with_the_oracle(kind):
    assert_agrees_with_oracle(kind, "gaussian", 16, n_terms=3, n_models=2)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(
    ("kind", "family"),
    [
        *(("rare_level", "binomial"), ("trap", "binomial"), ("separation", "poisson")),
        *(("no_variance", "poisson"), ("no_variance", "negative_binomial")),
    ],
)
def test_laplace_models_and_trees_agree_with_the_oracle(kind, family):
    assert_agrees_with_oracle(kind, family, 0, n_terms=2, n_models=1, routes=["tight_tree"])


@pytest.mark.parametrize(("seed", "criterion"), [(10, "aic"), (26, "bic"), (34, "aicc")])
@pytest.mark.parametrize("kind", KINDS[:7])
def test_the_gaussian_tree_equals_enumeration(kind, seed, criterion):
    X, y, groupings = make(kind, "gaussian", seed, n_terms=8)
    scores = fit(X, y, groupings, criterion=criterion).results_["criterion"][: 1 + seed % 5]
    assert_trees_find(scores, X, y, groupings, "gaussian", TREES[1:], criterion=criterion)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("crossed_slopes", "gaussian"),
        ("nested", "lognormal"),
        *(("two_slopes", f) for f in LAPLACE),
    ],
)
def test_the_tree_of_whole_fits_equals_enumeration(kind, family):
    X, y, groupings = make(kind, family, 12, n_terms=5)
    scores = fit(X, y, groupings, family).results_["criterion"][:3]
    assert_trees_find(scores, X, y, groupings, family, ["tight_tree"])


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*(("two_slopes", s) for s in (2, 4, 5, 6)), ("two_sizes", 26), ("two_sizes", 34)],
)
def test_the_higher_of_two_gaussian_peaks_is_found(kind, seed):
    X, y, groupings = make(kind, "gaussian", seed, n_terms=3)
    blocks, ratios = [pd.get_dummies(X.g, dtype=float).to_numpy()], np.geomspace(1e-4, 1e4, 30)
    design = oracle.design_of(X, ["x0"])
    profile = oracle.normal_deviances(design, y, blocks, np.ones(len(y)), ratios[:, None])
    falls = np.diff(profile, prepend=np.inf, append=np.inf) < 0
    assert np.count_nonzero(falls[:-1] & ~falls[1:]) == 2
    expected, _ = oracle.fit(X, y, "gaussian", ["x0"], groupings)
    assert fit(X, y, groupings, candidates=[["x0"]]).log_likelihood_ == pytest.approx(expected)


def test_a_peak_at_which_both_variances_are_large_is_found():
    X, y, groupings = make("crossed_slopes", "gaussian", 39, n_terms=2)
    expected, _ = oracle.fit(X, y, "gaussian", ["x0", "x1"], groupings)
    found = fit(X, y, groupings, candidates=[["x0", "x1"]])
    assert found.log_likelihood_ == pytest.approx(expected)


@pytest.mark.parametrize(("family", "seed"), [*zip(LAPLACE, (30, 25, 17), strict=True)])
def test_the_higher_of_two_laplace_peaks_is_found(family, seed, monkeypatch):
    X, y, groupings = make("two_slopes", family, seed, n_terms=2)
    results = fit(X, y, groupings, family).results_
    monkeypatch.setattr(MixedLikelihoodFitter, "_find_highest", lambda *_: None)
    nearest = fit(X, y, groupings, family).results_
    first = dict(zip(nearest["terms"], nearest["log_likelihood"], strict=True))
    gains = results["log_likelihood"] - [first[terms] for terms in results["terms"]]
    expected, _ = oracle.fit(X, y, family, results["terms"][gains.argmax()], groupings)
    assert gains.max() > 1e-3
    assert results["log_likelihood"][gains.argmax()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "lognormal", *LAPLACE])
def test_a_variance_of_zero_is_a_flagged_result(family):
    X, y, _ = make("plain", family, 0, n_terms=2)
    X, y = pd.concat([X.assign(g=copy) for copy in range(3)]), np.tile(y, 3)
    mixed = fit(X, y, ["g"], family)
    plain = AICSubsetSelector(family=family).fit(X.drop(columns="g"), y)
    assert mixed.is_optimal_ and mixed.random_variances_ == {"g": 0.0}
    assert set(mixed.random_effects_["g"].values()) == {0.0}
    assert all("zero variance of g" in status for status in mixed.results_["status"])
    assert mixed.aic_ == pytest.approx(plain.aic_ + 2)


@pytest.mark.parametrize("groupings", [["g"], ["g", "h"]])
def test_groups_may_lie_a_billion_errors_apart(groupings):
    X, y, _ = make("crossed", "gaussian", 0)
    X = X[["x0", *groupings]]
    near, far = (fit(X, y + size * np.sin(X.g), groupings) for size in (1e4, 1e9))
    drop = X.g.nunique() * np.log(1e5)
    assert near.log_likelihood_ - far.log_likelihood_ == pytest.approx(drop, abs=1e-2)


@pytest.mark.parametrize("spread", [0, 1])
def test_a_fit_that_is_exact_with_or_without_its_effects(spread):
    X, _, groupings = make("plain", "gaussian", 0)
    with pytest.warns(UserWarning, match="fitted exactly"):
        fitted = fit(X, 2 * X.x1 + spread * np.sin(X.g), groupings)
    assert fitted.best_terms_ == ("x1",) and fitted.log_likelihood_ == np.inf


def test_a_model_with_no_freedom_within_the_groups_is_no_candidate():
    X, y, groupings = make("plain", "gaussian", 0, n_terms=3)
    X["g"] = np.arange(len(y)).clip(2)  # two degrees of freedom
    X["x2"] = np.sin(X.g)  # which takes none
    terms = fit(X, y, groupings).results_["terms"]
    assert set(terms) == {(), ("x0",), ("x1",), ("x2",), ("x0", "x2"), ("x1", "x2")}


def test_counts_in_the_millions_converge():
    X, _, groupings = make("plain", "poisson", 0, n_terms=2)
    y = np.random.default_rng(0).poisson(np.exp(16 + np.sin(X.g) + X.x0 / 10))
    fitted = fit(X, y, groupings, "poisson")
    assert set(fitted.results_["status"]) == {"ok"}
    assert fitted.random_variances_["g"] == pytest.approx(np.sin(X.g.unique()).var(), rel=1e-2)


def test_heavy_groups_of_one_class_are_no_separation():
    X, _, groupings = make("plain", "binomial", 0, n_terms=1)
    selector = AICSubsetSelector(family="binomial", random_intercepts=groupings, max_features=0)
    selector.fit(X, X.g % 2, sample_weight=np.full(len(X), 200))
    assert selector.results_["status"][0] == "ok" and selector.log_likelihood_ < -1


@pytest.mark.parametrize("groupings", [["g"], ["g", "h"]])
def test_separation_names_its_term_and_leaves_finite_estimates(groupings):
    X, y, _ = make("separation", "poisson", 1, n_terms=2)
    X = X.assign(h=np.arange(len(y)) % 5)[["x0", "x1", *groupings]]
    with pytest.warns(UserWarning, match="perfectly by 'x0', so"):
        table = fit(X, y, groupings, "poisson", candidates=[["x0", "x1"]]).coefficients()
    assert -5 < table["estimate"][1] < -2 and table["std_error"].max() < 2
