"""Values from R and from NIST's Statistical Reference Datasets, which need no other folder."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import longley
from support import read

from sk_aic import AICSubsetSelector

# Data, response, options, and MuMIn's two best models with their scores.
FROM_R = {
    "mtcars": ("mtcars", "mpg", {}, {"wt qsec am": 154.1193709, "hp wt qsec am": 154.3273686}),
    "cement": ("cement", "y", {"criterion": "aicc"}, {"x1 x2": 69.3123928, "x1 x2 x4": 72.4377140}),
    "glm": (
        *("quine", "Days", {"family": "poisson"}),
        {"Eth Sex Age Lrn": 2299.1836303, "Eth Age Lrn": 2311.5877206},
    ),
    "glm.nb": (
        *("quine", "Days", {"family": "negative_binomial"}),
        {"Eth Age Lrn": 1107.4007328, "Eth Age": 1107.8012032},
    ),
}


@pytest.mark.parametrize("case", FROM_R)
def test_the_best_models_are_those_of_r(case):
    name, response, options, expected = FROM_R[case]
    X = read(name)
    y = X.pop(response)
    results = AICSubsetSelector(n_models=2, **options).fit(X, y).results_
    assert [" ".join(terms) for terms in results["terms"]] == [*expected]
    assert_allclose(results["criterion"], [*expected.values()], rtol=0, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The selected model has k=")
def test_longley_has_nists_certified_values():
    data = longley.load()
    table = AICSubsetSelector(min_features=6).fit(data.exog, data.endog).coefficients()
    estimates, errors = np.transpose(
        [
            (-3482258.63459582, 890420.383607373),
            (15.0618722713733, 84.9149257747669),
            (-0.035819179292591, 0.0334910077722432),
            (-2.02022980381683, 0.488399681651699),
            (-1.03322686717359, 0.214274163161675),
            (-0.0511041056535807, 0.22607320006937),
            (1829.15146461355, 455.478499142212),
        ]
    )
    assert_allclose(table["estimate"], estimates, rtol=1e-9)
    assert_allclose(table["std_error"], errors, rtol=1e-9)


def test_wampler1_has_nists_certified_values():
    powers = np.arange(21.0)[:, None] ** np.arange(1, 6)
    with pytest.warns(UserWarning, match="fitted exactly"):
        selector = AICSubsetSelector().fit(powers, 1 + powers.sum(axis=1))
    assert_allclose(selector.coefficients()["estimate"], np.ones(6), rtol=1e-7)
