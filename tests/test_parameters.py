"""Bad parameters and sizes past the limits are refused by name, before any real work."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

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
        ({"min_features": 2, "max_features": 1}, "min_features=2.*max_features=1"),
    ],
)
def test_parameters_that_conflict(options, message):
    with pytest.raises(ValueError, match=message):
        AICSubsetSelector(**options).fit(np.eye(9, 2), np.arange(9))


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
