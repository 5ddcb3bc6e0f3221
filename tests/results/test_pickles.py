"""Selectors that were pickled when their format was current still load and predict."""

import json
import pickle

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import DATA

PICKLES = DATA / "pickles"


class PlainUnpickler(pickle.Unpickler):
    """Refuses the classes of other libraries, which may change from version to version."""

    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy" or name == "AICSubsetSelector", (module, name)
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", [path.stem for path in sorted(PICKLES.glob("*.pkl"))])
def test_a_stored_selector_predicts_and_reports(name):
    expected = json.loads((PICKLES / f"{name}.json").read_text())
    with open(PICKLES / f"{name}.pkl", "rb") as file:
        selector = PlainUnpickler(file).load()
    X = pd.DataFrame(expected["X"])
    mean = getattr(selector, "predict_proba", selector.predict)(X)
    assert_allclose(mean, expected["mean"], rtol=1e-9)
    assert_allclose(selector.coefficients()["estimate"], expected["estimates"], rtol=1e-9)
    assert list(selector.best_terms_) == expected["best_terms"] != []
    assert all(term in str(selector.summary()) for term in expected["best_terms"])
    assert list(selector.transform(X)) == list(selector.get_feature_names_out())
