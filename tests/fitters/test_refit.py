"""Linear regressors that are cloned and fitted on every subset."""

import itertools

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import (
    BayesianRidge,
    HuberRegressor,
    LassoLarsCV,
    LassoLarsIC,
    LinearRegression,
    Ridge,
    TheilSenRegressor,
)

from sk_aic import AICSubsetSelector


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3)) * [1, 10, 0.5] + 2
    return X, 20 + X[:, 0] - 3 * X[:, 2] + rng.standard_t(3, size=50)


@pytest.mark.parametrize("weights", [None, np.arange(50) % 3 + 1])
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(alpha=5),
        Ridge(copy_X=False),
        Ridge(fit_intercept=False),
        HuberRegressor(),
        LinearRegression(positive=True),
    ],
)
def test_each_subset_is_scored_by_the_residuals_of_its_own_fit(data, estimator, weights):
    (X, y), expected = data, {}
    n = len(y) if weights is None else weights.sum()
    for size in (1, 2, 3):
        for subset in itertools.combinations(range(3), size):
            model = clone(estimator).fit(X[:, subset], y, sample_weight=weights)
            variance = np.average((y - model.predict(X[:, subset])) ** 2, weights=weights)
            k = size + estimator.fit_intercept + 1
            expected[tuple(f"x{j}" for j in subset)] = (
                n * np.log(2 * np.pi * np.e * variance) + 2 * k
            )
    selector = AICSubsetSelector(estimator, min_features=1).fit(X, y, weights)
    assert list(selector.results_["terms"]) == sorted(expected, key=expected.get)
    assert_allclose(selector.results_["criterion"], sorted(expected.values()), rtol=1e-5)
    assert_allclose(
        selector.predict(X), selector.estimator_.predict(selector.transform(X)), rtol=1e-4
    )
    assert not hasattr(estimator, "coef_")


def test_the_empty_model_has_the_estimators_own_intercept(data):
    X, y = data[0], np.append(data[1][:-1], 1e3)
    selector = AICSubsetSelector(HuberRegressor(), max_features=0).fit(X, y)
    assert abs(selector.intercept_ - np.median(y)) < 1 < abs(selector.intercept_ - y.mean())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [LassoLarsCV(), LassoLarsIC(), PLSRegression(1)])
def test_an_estimator_that_cannot_fit_the_empty_model_gets_the_mean(data, estimator):
    X, y = data
    table = AICSubsetSelector(estimator).fit(X, y).results_
    empty = table["criterion"][list(table["terms"]).index(())]
    assert empty == pytest.approx(len(y) * np.log(2 * np.pi * np.e * y.var()) + 4)


def test_an_estimator_that_needs_several_columns(data):
    with pytest.raises(ValueError, match=r"subset of 1 column.*raise min_features"):
        AICSubsetSelector(PLSRegression(2)).fit(*data)
    assert AICSubsetSelector(PLSRegression(2), min_features=2).fit(*data).support_[[0, 2]].all()


def test_workers_give_the_same_table(data):
    with parallel_config(backend="threading"):
        one, two = (AICSubsetSelector(Ridge(), n_jobs=n_jobs).fit(*data) for n_jobs in (1, 2))
    assert_allclose(one.results_["criterion"], two.results_["criterion"], rtol=1e-12)


def test_sparse_input_with_an_estimator_that_wants_it_dense(data, monkeypatch):
    X, y = data
    monkeypatch.setattr("sk_aic._design.table._SMALL_CELLS", 0)
    selector = AICSubsetSelector(BayesianRidge()).fit(sparse.csr_array(X), y)
    assert_allclose(selector.estimator_.predict(selector.transform(X)), selector.predict(X))


def test_weights_for_an_estimator_that_takes_none(data):
    with pytest.raises(ValueError, match=r"sample_weight.*TheilSenRegressor"):
        AICSubsetSelector(TheilSenRegressor()).fit(*data, np.ones(50))


def test_a_log_link_is_not_mistaken_for_a_linear_model(data):
    class LogLinear(LinearRegression):
        def predict(self, X):
            return np.exp(super().predict(X) / 10)

    with pytest.raises(ValueError, match="no linear coefficients"):
        AICSubsetSelector(LogLinear()).fit(*data)
