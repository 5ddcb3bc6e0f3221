"""The search of the other families: against statsmodels, and the tree against a full listing."""

import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from statsmodels_oracle import KINDS, brute_force, draw, maximum
from support import taking

from sk_aic import AICSubsetSelector

pytestmark = [
    pytest.mark.filterwarnings("ignore:Separation"),
    pytest.mark.filterwarnings("ignore:The selected model has k="),
]

BOUNDED = ("binomial", "proportions", "multinomial", "poisson", "negative_binomial", "gamma")
FAMILIES = (*BOUNDED, "lognormal")


def ranked(case, path, **parameters):
    """The subsets and the scores of `results_`, by one of the routes."""
    X = case.X if case.offset is None else np.column_stack([case.X, case.offset])
    selector = AICSubsetSelector(
        family=case.family,
        weight_type=case.weight_type,
        offset=None if case.offset is None else case.X.shape[1],
        compute_weights=False,
        **parameters,
    )
    with taking(path):
        selector.fit(X, case.y, sample_weight=case.weights)
    assert selector.is_optimal_
    return selector.results_["terms"], selector.results_["criterion"]


def assert_matches_statsmodels(case, **parameters):
    expected = brute_force(case, parameters.get("criterion", "aic"))
    for path, count in [("every_subset", len(expected)), ("unguided_tree", 3)]:
        subsets, scores = ranked(case, path, n_models=count, **parameters)
        own = [expected[tuple(int(name[1:]) for name in subset)] for subset in subsets]
        np.testing.assert_allclose(scores, own, rtol=0, atol=1e-5)
        np.testing.assert_allclose(scores, sorted(expected.values())[:count], rtol=0, atol=1e-5)


def tree_matches_listing(case, **parameters):
    _, expected = ranked(case, "every_subset", **parameters)
    _, scores = ranked(case, "unguided_tree", **parameters)
    return scores.shape == expected.shape and np.allclose(scores, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("family", "kind"), list(product(FAMILIES, KINDS)))
def test_top_models_match_statsmodels(family, kind):
    seed = KINDS.index(kind) + FAMILIES.index(family)
    case = draw(
        family,
        kind,
        seed,
        n_columns=4,
        weight_type=[None, "frequency", "precision"][seed % 3],
        offset=seed % 2 == 1 and family != "multinomial",
    )
    assert_matches_statsmodels(case, criterion=["aic", "aicc", "bic", "aic"][seed % 4])


@pytest.mark.parametrize("weight_type", [None, "frequency", "precision"])
@pytest.mark.parametrize("kind", ["easy", "strong"])
def test_qaic_matches_statsmodels(kind, weight_type):
    case = draw("negative_binomial", kind, 0, n_columns=4, weight_type=weight_type, offset=True)
    assert_matches_statsmodels(case._replace(family="poisson"), criterion="qaic")


@pytest.mark.parametrize(
    ("family", "estimator"), [("binomial", LogisticRegression), ("poisson", PoissonRegressor)]
)
def test_no_intercept_matches_statsmodels(family, estimator):
    case = draw(family, "strong", 1, n_columns=4)._replace(intercept=False)
    assert_matches_statsmodels(case, estimator=estimator(fit_intercept=False))


OPTIONS = [
    {"n_models": 1},
    {"n_models": 10, "criterion": "bic"},
    {"n_models": 3, "groups": [0, 0, 1, 2, 2, 2, 3]},
    {"n_models": 3, "max_features": 3},
    {"n_models": 3, "min_features": 5},
    {"n_models": 1, "per_size": True},
    {"n_models": 3, "requires": {0: [3]}, "exclusive": [[4, 5]], "always_include": [2]},
]


@pytest.mark.parametrize(("family", "kind"), list(product(BOUNDED, KINDS)))
def test_tree_matches_listing(family, kind):
    first = 2 * (len(KINDS) * BOUNDED.index(family) + KINDS.index(kind))
    for seed, n_rows in [(first, 40), (first + 1, 300)]:
        case = draw(family, kind, seed, n_rows, n_columns=7)
        assert tree_matches_listing(case, **OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize("family", BOUNDED)
@pytest.mark.parametrize("distance", [0.0, 1e-5])
def test_tree_matches_listing_on_collinear_columns(family, distance):
    case = draw(family, "easy", 0, n_rows=150, n_columns=7)
    case.X[:, 5] = case.X[:, 3] + case.X[:, 4] + distance * case.X[:, 5]
    assert tree_matches_listing(case, n_models=5)


@pytest.mark.parametrize(
    ("truth", "families"),
    [
        ("poisson", ["poisson", "negative_binomial"]),
        ("negative_binomial", ["poisson", "negative_binomial"]),
        ("gamma", ["gaussian", "lognormal", "gamma"]),
    ],
)
def test_tree_matches_listing_across_families(truth, families):
    case = draw(truth, "easy", 0, n_rows=200, n_columns=7)._replace(family=families)
    assert tree_matches_listing(case, n_models=10)


@pytest.mark.parametrize("family", BOUNDED)
def test_thirty_terms_are_proved(family):
    case = draw(family, "easy", 0, n_rows=1000, n_columns=30)
    (best,), (score,) = ranked(case, "tree", n_models=1)
    log_likelihood, k = maximum(case, [int(name[1:]) for name in best])
    assert score == pytest.approx(2 * k - 2 * log_likelihood, abs=1e-5)


def test_a_gaussian_fit_never_loads_the_kernels_of_other_families():
    script = """
import sys
import numpy as np
from sk_aic import AICSubsetSelector
X = np.random.default_rng(0).normal(size=(100, 31))
assert AICSubsetSelector().fit(X[:, 1:], X[:, 0]).is_optimal_
assert "sk_aic._search.least_squares.tree" in sys.modules
assert "sk_aic._search.glm.kernel" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
