"""What a fit loads and allocates."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sk_aic import AICSubsetSelector

SMALL_FITS = """
import sys
import numpy as np
from sk_aic import AICSubsetSelector

rng = np.random.default_rng(0)
X, y = rng.normal(size=(200, 12)), rng.normal(size=200)
AICSubsetSelector().fit(X, y).summary()
AICSubsetSelector(average=True, per_size=True, parsimony_margin=2).fit(X, y).predict(X)
AICSubsetSelector().fit(np.column_stack([X[:, :11], X[:, 0]]), y)
AICSubsetSelector(family="binomial").fit(X[:, :8], y > 0)
print(sorted({"numba", "matplotlib", "formulaic"} & set(sys.modules)))
"""


def test_small_fits_import_no_compiler_and_no_extra():
    output = subprocess.check_output([sys.executable, "-c", SMALL_FITS], text=True)
    assert output.strip() == "[]"


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 12))
    return X, X[:, 0] - X[:, 5] + rng.normal(size=len(X))


def fit_within_a_quarter(X, y, n_bytes, sample_weight=None):
    AICSubsetSelector().fit(X[:100], y[:100])  # late imports are no part of the fit's memory
    tracemalloc.start()
    try:
        selector = AICSubsetSelector(criterion="bic").fit(X, y, sample_weight)
        predicted = selector.predict(X)
        assert tracemalloc.get_traced_memory()[1] < n_bytes / 4
    finally:
        tracemalloc.stop()
    assert list(np.flatnonzero(selector.support_)) == [0, 5]
    return predicted


@pytest.mark.parametrize(
    "make",
    [
        np.asarray,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_array,
        lambda X: pd.DataFrame(X).astype({1: "float32", 2: "int64"}),
        lambda X: np.column_stack([X[:, :-1], X[:, 0]]),  # reduced by reflections
    ],
)
def test_tall_data_is_not_copied(tall, make):
    X, y = tall
    assert_allclose(fit_within_a_quarter(make(X), y, X.nbytes), X[:, 0] - X[:, 5], atol=0.05)


def test_rows_of_zero_weight_are_skipped_without_a_copy(tall):
    X, y = tall
    weights = (np.arange(len(y)) % 4 == 0).astype(float)
    fit_within_a_quarter(X, y, X.nbytes, weights)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_read_only_memmap_is_not_loaded_whole(tall, tmp_path, dtype):
    X, y = tall
    np.save(tmp_path / "X.npy", X.astype(dtype))
    fit_within_a_quarter(np.load(tmp_path / "X.npy", mmap_mode="r"), y, X.nbytes)
