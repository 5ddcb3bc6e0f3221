"""Prediction intervals, against R, MuMIn and a refit of every subset."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, Ridge
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime
from support import read, weighing_by

from sk_aic import AICSubsetSelector, _plan
from sk_aic._plan import Method
from sk_aic._results import predictor

CEMENT, CARS, QUINE = read("cement"), read("mtcars"), read("quine")
INGREDIENTS, ENGINES = CEMENT[["x1", "x2", "x3", "x4"]], CARS[["wt", "hp", "qsec"]]
TABLES = {
    "gaussian": (INGREDIENTS, CEMENT["y"]),
    "gamma": (ENGINES, CARS["mpg"]),
    "beta": (ENGINES, CARS["mpg"] / 40),
    "cox": (ENGINES, pd.DataFrame({"event": CARS["vs"] == 0, "time": CARS["mpg"]})),
    "binomial": (QUINE[["Eth", "Sex", "Days"]], QUINE["Lrn"]),
}
ABSENCES = QUINE[["Eth", "Sex", "Lrn"]], QUINE["Days"]

# The first row's `fit` and `se.fit` from `predict` of lm, glm, glm.nb, glmmTMB or coxph ...
LARGEST = {
    "gaussian": (78.49524, 1.814478),
    "gamma": (22.08068, 0.950215),
    "poisson": (25.29571, 1.0782),
    "negative_binomial": (24.93664, 4.474648),
    "binomial": (0.2964768, 0.08214375),
    "beta": (0.5691758, 0.02452023),
    "zero_inflated_poisson": (24.49542, 1.154354),
    "zero_inflated_negative_binomial": (24.86757, 4.246796),
    "tweedie": (25.1193, 3.898407),
    "cox": (-9.691582, 7.515983),
}
# ... and of `model.avg(get.models(dredge(...), TRUE))`, by AIC but for cement.
AVERAGED = {
    "gaussian": (79.12255, 1.879064),
    "gamma": (22.1847, 1.067866),
    "poisson": (25.25897, 1.108282),
    "negative_binomial": (22.69047, 3.585928),
    "binomial": (0.3630041, 0.07513489),
    "beta": (0.5697801, 0.02638921),
}


def assert_first_row(family, expected, **options):
    X, y = TABLES.get(family, ABSENCES)
    table = AICSubsetSelector(family=family, **options).fit(X, y).predict_interval(X)
    assert table["estimate"][0] == pytest.approx(expected[0], rel=1e-5)
    is_rough = family in ("beta", "tweedie")  # glmmTMB's differences, and its free power
    assert table["std_error"][0] == pytest.approx(expected[1], rel=1e-3 if is_rough else 1e-5)
    assert (table["lower"] < table["estimate"]).all() and (table["estimate"] < table["upper"]).all()


@pytest.mark.parametrize("family", LARGEST)
def test_one_model_agrees_with_r(family):
    assert_first_row(family, LARGEST[family], min_features=4 if family == "gaussian" else 3)


@pytest.mark.parametrize("family", AVERAGED)
def test_an_average_agrees_with_mumin(family):
    criterion = "aicc" if family == "gaussian" else "aic"
    assert_first_row(family, AVERAGED[family], average=True, criterion=criterion)


def test_normal_limits_agree_with_r():
    def limits(selector, X, *arguments):
        table = selector.predict_interval(X[:1], *arguments)
        return [*table["lower"], *table["upper"]]

    cement = AICSubsetSelector(criterion="aicc").fit(INGREDIENTS, CEMENT["y"])
    assert_allclose(limits(cement, INGREDIENTS), [77.3867871, 82.7612166])
    assert_allclose(limits(cement, INGREDIENTS, 0.9, "observation"), [75.1954941, 84.9525096])
    cars = AICSubsetSelector(family="lognormal", candidates=[[0, 1]]).fit(ENGINES, CARS["mpg"])
    assert_allclose(limits(cars, ENGINES, 0.95, "observation"), [18.1935608, 28.9843571])


def test_binomial_limits_are_symmetric_in_the_log_odds():
    X, y = TABLES["binomial"]
    table = AICSubsetSelector(family="binomial", min_features=3).fit(X, y).predict_interval(X)
    design = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))
    expected = sm.GLM(y == "SL", design, sm.families.Binomial()).fit().get_prediction(design)
    assert_allclose(np.c_[table["lower"], table["upper"]], expected.conf_int(), rtol=1e-5)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_each_class_has_the_error_of_the_delta_method(family):
    rng = np.random.default_rng(0)
    X = rng.normal(2, 3, size=(200, 2))
    y = np.digitize(X @ [0.3, -0.2] + rng.logistic(size=200), [-1, 0, 1])
    if family == "ordinal":
        design, fit = X, OrderedModel(y, X, distr="logit").fit(method="newton", disp=0)
    else:
        design = sm.add_constant(X)
        fit = sm.MNLogit(y, design).fit(disp=0)

    def probabilities(flat):
        return fit.model.predict(flat.reshape(fit.params.T.shape).T, design[:3]).ravel()

    slopes = approx_fprime(fit.params.T.ravel(), probabilities, centered=True)
    errors = np.sqrt(np.diag(slopes @ fit.cov_params() @ slopes.T)).reshape(3, 4)
    selector = AICSubsetSelector(family=family, min_features=2).fit(X, y)
    table = selector.predict_interval(X[:3])
    assert_allclose(table["estimate"], selector.predict_proba(X[:3]))
    assert_allclose(table["std_error"], errors, rtol=1e-4)
    assert ((table["lower"] > 0) & (table["upper"] < 1)).all()


def simulated(n_terms=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, n_terms)) + rng.normal(size=(50, 1)) + 3
    return X, 0.5 * (X[:, 0] - X[:, 2]) + rng.normal(size=50)


def refitted_errors(X, y, new, weights=1.0, intercept=True):
    """Of the averaged mean, and of a new observation."""
    rows = []
    for held in map(list, product([False, True], repeat=X.shape[1])):
        design, at = (np.c_[np.ones((len(A), int(intercept))), A[:, held]] for A in (X, new))
        inverse = np.linalg.inv((design.T * weights) @ design)
        coef = inverse @ design.T @ (weights * y)
        rss, k = np.sum(weights * (y - design @ coef) ** 2), design.shape[1]
        noise = rss / (len(y) - k)
        own = noise * np.sum(at @ inverse * at, axis=1)
        rows.append((len(y) * np.log(rss) + 2 * k, at @ coef, own, noise))
    scores, means, variances, noises = map(np.array, zip(*rows, strict=True))
    shares = softmax(-scores / 2)
    variance = shares @ (variances + (means - shares @ means) ** 2)
    return np.sqrt(variance), np.sqrt(variance + shares @ noises)


@pytest.mark.parametrize("method", [Method.ENUMERATE, Method.LIST, Method.SAMPLE])
@pytest.mark.parametrize("case", ["plain", "precisions", "no intercept", "near copy"])
def test_a_gaussian_average_against_refits(method, case):
    (X, y), intercept = simulated(), case != "no intercept"
    if case == "near copy":
        X[:, 5] = X[:, 0] + 1e-4 * X[:, 5]
    weights = np.linspace(0.5, 4, 50) if case == "precisions" else np.ones(50)
    estimator, new = LinearRegression(fit_intercept=intercept), 1.5 * X[:5]
    with weighing_by(method):
        selector = AICSubsetSelector(estimator, average=True, weight_type="precision")
        selector.fit(X, y, weights)
    expected = refitted_errors(X, y, new, weights, intercept)
    for kind, errors in zip(("mean", "observation"), expected, strict=True):
        table = selector.predict_interval(new, kind=kind)
        assert_allclose(table["estimate"], selector.predict(new))
        assert_allclose(table["std_error"], errors, rtol=0.03 if method is Method.SAMPLE else 1e-6)
        assert_allclose(table["upper"] - table["estimate"], 1.959964 * table["std_error"], 1e-6)


def test_a_compiled_sum_gives_the_same_errors(monkeypatch):
    X, y = simulated(16)
    tables = []
    for in_kernel in (False, True):
        monkeypatch.setattr(_plan, "sums_in_kernel", lambda n_free, answer=in_kernel: answer)
        tables.append(AICSubsetSelector(average=True).fit(X, y).predict_interval(X))
    assert_allclose(tables[0]["std_error"], tables[1]["std_error"], rtol=1e-8)


@pytest.mark.parametrize(
    ("families", "options"),
    [
        (["gaussian", "gamma", "lognormal"], {}),
        (["gaussian"], {"random_intercepts": [3]}),
        (["gamma"], {"offset": 3}),
    ],
)
def test_an_average_pools_its_models_errors(families, options):
    X, y = CARS[["wt", "hp", "qsec", "cyl"]].to_numpy() / [1, 1, 1, 50], CARS["mpg"]
    subsets = [np.flatnonzero(held).tolist() for held in product([0, 1], repeat=3)]
    fits = [
        AICSubsetSelector(family=family, candidates=[subset], **options).fit(X, y)
        for family, subset in product(families, subsets)
    ]
    shares, tables = softmax([-f.aic_ / 2 for f in fits]), [f.predict_interval(X) for f in fits]
    means, errors = (np.array([t[key] for t in tables]) for key in ("estimate", "std_error"))
    average = AICSubsetSelector(family=families, candidates=subsets, average=True, **options)
    table = average.fit(X, y).predict_interval(X)
    assert_allclose(table["estimate"], shares @ means, rtol=1e-6)
    expected = np.sqrt(shares @ (errors**2 + (means - shares @ means) ** 2))
    assert_allclose(table["std_error"], expected, rtol=1e-5)


def test_a_long_average_takes_its_errors_from_a_part_of_the_models(monkeypatch):
    X, y = simulated(9)
    selector = AICSubsetSelector(family="binomial", average=True)
    expected = selector.fit(X, y > 0).predict_interval(X)
    monkeypatch.setattr(predictor, "_MOST_ERROR_CELLS", 200 * 10 * 10)
    table = selector.fit(X, y > 0).predict_interval(X)
    assert_allclose(table["estimate"], expected["estimate"])
    assert 0 < np.abs(table["std_error"] / expected["std_error"] - 1).max() < 0.05


def test_a_probability_near_one_keeps_its_error():
    X, y = simulated(3)
    X, y = X[:, :1], X[:, 0] - 3 + y > 0
    tables = [
        AICSubsetSelector(family="binomial").fit(X, labels).predict_interval([[50.0]])
        for labels in (y, ~y)
    ]
    assert 0 < tables[1]["estimate"][0] < expit(-36)
    assert_allclose(tables[0]["std_error"], tables[1]["std_error"], rtol=1e-5)
    assert_allclose(1 - tables[0]["lower"], tables[1]["upper"], atol=1e-12)


@pytest.mark.parametrize("blur", [1, 1e-2, 1e-5])
def test_a_large_models_stored_errors_keep_their_digits(blur):
    X, y = simulated(25)
    X[:, 1] = X[:, 0] + blur * X[:, 1]
    selector = AICSubsetSelector(criterion="aicc", min_features=25).fit(X, y)
    selector = pickle.loads(pickle.dumps(selector))
    fit = sm.OLS(y, sm.add_constant(X)).fit()
    leverages = (np.linalg.qr(fit.model.exog)[0] ** 2).sum(axis=1)
    errors = selector.predict_interval(X)["std_error"]
    assert_allclose(errors, np.sqrt(fit.scale * leverages), rtol=3e-8)


def test_what_has_no_interval_is_refused():
    selector = AICSubsetSelector(family="gamma").fit(ENGINES, CARS["mpg"])
    with pytest.raises(ValueError, match="needs a normal response"):
        selector.predict_interval(ENGINES, kind="observation")
    with pytest.raises(ValueError, match="kind must be one of"):
        selector.predict_interval(ENGINES, kind="confidence")
    with pytest.raises(ValueError, match="level must be"):
        selector.predict_interval(ENGINES, level=95)
    with pytest.raises(ValueError, match="refitted"):
        AICSubsetSelector(Ridge()).fit(ENGINES, CARS["mpg"]).predict_interval(ENGINES)
