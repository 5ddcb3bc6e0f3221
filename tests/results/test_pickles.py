"""Selectors that were pickled when their format was current still load and predict."""

import json
import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from support import DATA, read

from sk_aic import AICSubsetSelector
from sk_aic._results.state import FORMAT_VERSION, pack, unpack

PICKLES = DATA / "pickles"
observed = runpy.run_path(str(PICKLES / "write.py"))["observed"]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


class PlainUnpickler(pickle.Unpickler):
    """Refuses the classes of other libraries, which may change from version to version."""

    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy" or name == "AICSubsetSelector", (module, name)
        return super().find_class(module, name)


def load(name):
    with open(PICKLES / f"{name}.pkl", "rb") as file:
        selector = PlainUnpickler(file).load()
    expected = json.loads((PICKLES / f"{name}.json").read_text())
    return selector, pd.DataFrame(expected.pop("X")), expected


@pytest.mark.parametrize("name", [path.stem for path in sorted(PICKLES.glob("*.pkl"))])
def test_a_stored_selector_predicts_and_reports(name):
    selector, X, expected = load(name)
    terms, numbers = expected.pop("best_terms"), observed(selector, X)
    for key, values in expected.items():
        assert_allclose(numbers[key], values, rtol=1e-8, atol=1e-12, err_msg=key)
    assert list(selector.best_terms_) == terms != []
    assert all(term in str(selector.summary()) for term in terms)
    assert list(selector.transform(X)) == list(selector.get_feature_names_out())


def test_what_format_1_lacks_asks_for_a_new_fit():
    selector, X, _ = load("v1_gamma")
    for ask in (selector.model_table, lambda: selector.predict_interval(X)):
        with pytest.raises(ValueError, match="Fit it again"):
            ask()
    cars = read("mtcars")
    refitted = clone(selector).fit(cars[list(X)], cars["mpg"])
    assert_allclose(refitted.predict_interval(X)["estimate"], selector.predict(X), rtol=1e-6)


@pytest.mark.parametrize("version", [0, FORMAT_VERSION + 1, "2"])
def test_an_unknown_format_is_refused(version):
    selector, _, _ = load("v1_gaussian")
    selector._format_version = version
    with pytest.raises(ValueError, match=f"format version {version!r}"):
        pickle.loads(pickle.dumps(selector))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_pickle_holds_no_rows(family):
    X, sizes = np.random.default_rng(0).normal(size=(20_000, 4)), []
    y = X[:, 0] + X[:, 1] + X[:, 2] + X[:, 3] ** 3 > 0
    for rows in (slice(500), slice(None)):
        selector = AICSubsetSelector(family=family, min_features=2, average=True)
        sizes.append(len(pickle.dumps(selector.fit(X[rows], 1 * y[rows]))))
    assert sizes[1] < sizes[0] + 200


@pytest.mark.parametrize(("n_bytes", "error"), [(8, 0), (6, 2.0**-37), (5, 2.0**-29)])
def test_packing_rounds_to_the_nearest(n_bytes, error):
    values = np.triu(np.random.default_rng(0).normal(size=(2, 20, 20)) * 1e-30)
    values[0, 0, :2] = np.nan, -np.inf
    assert_allclose(unpack(pack(values, n_bytes)), values, rtol=error)
