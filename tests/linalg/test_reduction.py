"""The factor has the data's inner products, and ordinary data takes the quick way to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sk_aic._linalg import reduction as _reduction
from sk_aic._linalg.reduction import EPSILON, Rows, reduce_rows

N = 30_000  # several blocks


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(N) % 3])
@pytest.mark.parametrize(
    ("make", "is_quick"),
    [
        (lambda x: x**2, True),
        (lambda x: x**2 + 1e6, True),
        (lambda x: np.arange(N) < 100, True),  # a rare level, sorted first
        (lambda x: np.arange(N) == 7, True),  # constant in the rows that are sampled
        (lambda x: 1.0 + (np.arange(N) == 7), True),
        (lambda x: np.full(N, 0.1), True),
        (lambda x: np.zeros(N), False),
        (lambda x: 1e-170 * x**2, False),  # its squares underflow, but it is no constant
        (lambda x: x + 1e-6 * x**2, False),
    ],
)
def test_the_factor_has_the_inner_products_of_the_data(make, is_quick, weights, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, N))
    X, calls, reflect = np.column_stack([make(x), x]), [], _reduction._by_reflections
    monkeypatch.setattr(_reduction, "_by_reflections", lambda *a: calls.append(a) or reflect(*a))
    reduction = reduce_rows(Rows(N, X.__getitem__, np.full(2, EPSILON)), y, EPSILON, weights, True)

    data = np.column_stack([X, y])
    varies = np.ptp(data, axis=0) > 0
    covariance = np.cov((data[:, varies] / np.ptp(data[:, varies], axis=0)).T, aweights=weights)
    deviation = np.sqrt(covariance.diagonal())
    factor = reduction.factor[:, varies]
    assert_allclose(factor.T @ factor, covariance / np.outer(deviation, deviation), atol=1e-9)
    assert_allclose(reduction.centre, np.average(data, axis=0, weights=weights))
    assert not reduction.factor[:, ~varies].any()
    assert varies.all() or reduction.condition == np.inf
    assert (not calls) == is_quick
