"""Bad parameters and sizes past the limits are refused by name, before any real work."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import sk_aic
from sk_aic import AICSubsetSelector


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("criterion", value) for value in ("akaike", -1, np.nan, None, True, ["aic"], "qaic")],
        *[("family", value) for value in ("normal", [], 3, ["poisson", "gaussian"])],
        ("family", ["binomial", "poisson"]),
        *[("estimator", value) for value in ("ols", SVC(), KNeighborsRegressor())],
        *[("estimator", value) for value in (LinearRegression, Ridge)],
        ("estimator", LogisticRegression(class_weight="balanced")),
        ("weight_type", "analytic"),
        ("missing", "raise"),
        ("handle_unknown", "ignore"),
        ("weights_over", "top"),
        ("offset", [1, 2]),
        ("offset", np.zeros(30)),
        ("formula", ["a"]),
        ("requires", ["a"]),
        *[("min_features", value) for value in (-1, 1.5, None)],
        *[("max_features", value) for value in (-1, 0.5, "all")],
        *[("n_models", value) for value in (0, None, 2.0, "best")],
        ("max_delta", -1),
        ("per_size", "yes"),
        ("parsimony_margin", np.inf),
        ("compute_weights", "always"),
        ("average", None),
        ("max_time", -1),
        ("max_time", "1m"),
        ("tol", np.nan),
        ("n_jobs", 0),
        ("n_jobs", 1.5),
        ("verbose", -1),
        ("random_state", "seed"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    rng = np.random.default_rng(0)
    selector = AICSubsetSelector(**{name: value})
    with pytest.raises(ValueError, match=name):
        selector.fit(rng.normal(size=(30, 2)), rng.normal(size=30))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": LogisticRegression(), "family": "poisson"}, "family.*conflicts.*estimator"),
        ({"estimator": Ridge(), "family": "gamma"}, "family.*conflicts.*estimator"),
        ({"formula": "x0", "groups": [0, 0]}, "formula and groups"),
        ({"average": True, "compute_weights": False}, "average=True.*compute_weights"),
        ({"estimator": Ridge(), "random_intercepts": [0]}, "random_intercepts.*Leave estimator"),
        ({"offset": 0, "random_intercepts": [0]}, "different columns"),
        ({"offset": pd.Series(np.ones(9))}, "offset.*Add the values to X as a column"),
        ({"random_intercepts": np.arange(9) % 2}, "random_intercepts.*Add those to X"),
        ({"random_intercepts": [np.arange(9) % 2]}, "random_intercepts.*Add those to X"),
        ({"estimator": make_pipeline(Ridge())}, "Pipeline. Put the selector inside it"),
        ({"min_features": 2, "max_features": 1}, "min_features=2.*max_features=1"),
    ],
)
def test_parameters_that_conflict(options, message):
    with pytest.raises(ValueError, match=message):
        AICSubsetSelector(**options).fit(np.eye(9, 2), np.arange(9))


@pytest.mark.parametrize("criterion", ["AICc", "aicC", "BIC", np.str_("EBIC"), "QAICc"])
def test_a_criterion_may_be_in_any_letter_case(criterion):
    X, y = noise(30, 2), np.arange(30) % 5
    given, lower = (
        AICSubsetSelector(criterion=name, family="poisson").fit(X, y)
        for name in (criterion, criterion.lower())
    )
    assert given.criterion_value_ == lower.criterion_value_ and given.criterion is criterion


@pytest.mark.parametrize("max_time", [np.float32(30), np.float16(30), np.int8(30), np.inf])
def test_numpy_numbers_act_as_their_values(max_time):
    X = noise(60, 22)
    options = {"n_models": np.int8(127), "max_features": np.uint8(9), "criterion": np.uint8(3)}
    given = AICSubsetSelector(max_time=max_time, **options).fit(X[:, 1:], X[:, 0])
    plain = AICSubsetSelector(n_models=127, max_features=9, criterion=3).fit(X[:, 1:], X[:, 0])
    assert given.is_optimal_ and list(given.results_["terms"]) == list(plain.results_["terms"])


def test_the_version_is_public():
    assert re.match(r"\d+\.\d+\.\d+", sk_aic.__version__)


def factors(count, levels, n_rows=3000):
    return pd.DataFrame({f"f{j}": pd.Categorical(np.arange(n_rows) % levels) for j in range(count)})


def noise(n_rows, n_columns):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize(
    ("make", "options", "n_values", "message"),
    [
        (lambda: sparse.eye(3000, 10**6, format="csr"), {}, 3, "1,000,000 columns.*10,000"),
        (lambda: factors(12, 900), {}, 3, "10,788 columns.*10,000"),
        (lambda: factors(3, 101), {"formula": "f0 * f1 * f2"}, 3, "columns.*10,000"),
        (lambda: factors(2, 102).astype(int), {"formula": "C(f0) * C(f1)"}, 3, "10,000"),
        (lambda: factors(1, 1001), {}, 3, "'f0'.*1,000 levels"),
        (lambda: noise(3000, 2), {"family": "multinomial"}, 101, "101 classes.*100"),
        (lambda: factors(3, 900), {"family": "poisson"}, 3, "2,697 coefficients.*2,000"),
        (lambda: noise(100, 21), {"n_models": "all"}, 3, "n_models"),
        (lambda: noise(100, 17), {"estimator": Ridge()}, 3, "131,072 subsets.*65,536"),
    ],
)
def test_a_limit_is_enforced_before_allocating(make, options, n_values, message):
    pytest.importorskip("formulaic")  # so that its import is not traced
    X = make()
    y = np.arange(X.shape[0]) % n_values
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            AICSubsetSelector(**options).fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
