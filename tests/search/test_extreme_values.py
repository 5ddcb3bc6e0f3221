"""Rounding must not let a bound prune a model that a listing keeps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import taking

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("ignore:Separation")


def assert_tree_lists(X, y, **options):
    selector = AICSubsetSelector(compute_weights=False, **options)
    with taking("every_subset"):
        listed = selector.fit(X, y).results_["criterion"]
    with taking("tight_tree", listed[-1] + 0.01):
        assert_allclose(selector.fit(X, y).results_["criterion"], listed, rtol=0, atol=0.01)


@pytest.mark.parametrize("seed", [54, 156])
def test_a_row_that_one_class_fits_exactly(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(100, 3)), rng.integers(3, size=100)
    X[np.argmax(y == 1), 0] = 10 ** rng.integers(7, 11) - 1  # a code for a missing value
    assert_tree_lists(X, y, family="multinomial", n_models=3)


@pytest.mark.parametrize(("distance", "count"), [(1e-9, 1e8), (1e-10, 1e6)])
def test_near_copies_that_differ_only_beside_large_counts(distance, count):
    rng = np.random.default_rng(1)
    X, is_light = rng.normal(size=(100, 6)), np.arange(100) >= 30
    difference = rng.normal(size=100) * is_light
    X[:, 1], X[:, 2] = X[:, 0] + distance * difference, difference + 0.5 * X[:, 2] * is_light
    offset = np.log(count) * ~is_light
    y = rng.poisson(np.exp(offset + 0.4 * X[:, 2]))
    assert_tree_lists(np.column_stack([X, offset]), y, family="poisson", offset=-1)
