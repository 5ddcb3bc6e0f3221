"""A separated model is scored at its supremum, and estimated by Firth's method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from responses import NEWTON, censored, respond
from scipy import optimize, special
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score

from sk_aic import AICSubsetSelector

SEPARABLE = [name for name in NEWTON if name not in ("gamma", "beta")]


def with_an_empty_level(family, n_rows=60):
    """No row with `rare` has a success, a count, an event or any class but the lowest."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "rare": 1.0 * (np.arange(n_rows) < 8)})
    y = respond(family, 0.7 * X["x"].to_numpy() + 0.5, rng)
    if family == "cox":
        return X, censored(y["event"] & (X["rare"] == 0), y["time"] + rng.random(n_rows))
    return X, y * (X["rare"] == 0).to_numpy()


def log_likelihood(family, X, y):
    """As a function of the parameters in the order of `coefficients()`, and how many there are."""
    ones, rows = np.column_stack([np.ones(len(X)), X]), np.arange(len(X))

    def multinomial(b):
        logits = np.column_stack([0 * rows, ones @ b.reshape(-1, 3).T])
        return special.log_softmax(logits, axis=1)[rows, y].sum()

    def ordinal(b):
        below = special.expit(np.array([-np.inf, *b[2:], np.inf]) - (X @ b[:2])[:, None])
        return np.log(np.abs(np.diff(below))[rows, y]).sum()

    def cox(b):
        at_risk = y["time"] >= y["time"][:, None]
        return (X @ b - np.log(at_risk @ np.exp(X @ b))) @ y["event"]

    return {
        "binomial": multinomial,
        "multinomial": multinomial,
        "poisson": lambda b: (y * (ones @ b) - np.exp(ones @ b)).sum(),
        "ordinal": ordinal,
        "cox": cox,
    }[family]


def information(function, at, step=1e-2):
    def bend(u, v):
        return (
            function(at + u - v)
            + function(at - u + v)
            - function(at + u + v)
            - function(at - u - v)
        )

    ways = step * np.eye(len(at))
    return np.array([[bend(u, v) for u in ways] for v in ways]) / (4 * step**2)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson", "ordinal", "cox"])
def test_estimates_maximise_the_likelihood_with_jeffreys_penalty(family):
    X, y = with_an_empty_level(family)
    with pytest.warns(UserWarning, match="Separation.* by 'rare', so"):
        own = AICSubsetSelector(family=family, min_features=2).fit(X, y).coefficients()
    plain = log_likelihood(family, X.to_numpy(), y)

    def penalised(b):
        return plain(b) + 0.5 * np.linalg.slogdet(information(plain, b))[1]

    assert np.abs(optimize.approx_fprime(own["estimate"], penalised, 1e-5)).max() < 2e-3
    errors = np.sqrt(np.linalg.inv(information(plain, own["estimate"])).diagonal())
    assert_allclose(own["std_error"], errors, rtol=1e-3)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("family", SEPARABLE)
def test_no_estimate_or_prediction_diverges(family, average):
    X, y = with_an_empty_level(family)
    with pytest.warns(UserWarning, match="Separation.* by 'rare', so"):
        selector = AICSubsetSelector(family=family, average=average).fit(X, y)
    assert selector.is_optimal_ and selector.results_["status"][0].startswith("separation")
    slopes = np.atleast_2d(selector.coef_)[:, 1]
    assert np.abs(slopes).max() < 9 and selector.coefficients()["std_error"].max() < 3
    assert np.abs(selector.predict_interval(X)["upper"]).max() < 100
    if family not in ("cox", "zero_inflated_poisson", "zero_inflated_negative_binomial", "tweedie"):
        rest = AICSubsetSelector(family=family, min_features=1).fit(X[8:][["x"]], y[8:])
        assert selector.log_likelihood_ == pytest.approx(rest.log_likelihood_, abs=1e-6)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(
    "family", [name for name in SEPARABLE if "poisson" in name or "neg" in name]
)
def test_an_average_on_three_events_stays_small(family):
    X, y = np.random.default_rng(0).normal(size=(260, 5)), 1 * (np.arange(60) < 3)
    selector = AICSubsetSelector(family=family, average=True).fit(X[:60], y)
    assert selector.predict(X[60:]).max() < 100


def test_a_dummy_on_one_zero_count_gains_half_a_count():
    y = np.append(0, np.tile([2, 3, 4], 10))
    X = 1.0 * (np.arange(31) == 0)[:, None]
    with pytest.warns(UserWarning, match="Separation"):
        selector = AICSubsetSelector(family="poisson", average=True).fit(X, y)
    weight = selector.results_["weight"][0]
    assert selector.coef_[0] == pytest.approx(weight * np.log(0.5 / (90.5 / 30)))


@pytest.mark.parametrize("x", [np.arange(30.0), np.random.default_rng(0).exponential(size=200)])
def test_times_in_the_order_of_a_column_give_finite_hazards(x):
    with pytest.warns(UserWarning, match="Separation"):
        selector = AICSubsetSelector(family="cox").fit(x[:, None], censored(x >= 0, x + 1))
    assert selector.is_optimal_ and selector.log_likelihood_ == pytest.approx(0, abs=1e-6)
    assert selector.coef_[0] < -1 and selector.coefficients()["statistic"][0] < -2


def test_tied_times_in_the_order_of_a_column_reach_the_supremum():
    times = np.arange(40.0).repeat(2)
    with pytest.warns(UserWarning, match="Separation"):
        selector = AICSubsetSelector(family="cox").fit(times[:, None], censored(times >= 0, times))
    assert selector.is_optimal_
    assert selector.log_likelihood_ == pytest.approx(-40 * np.log(2), abs=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", [name for name in SEPARABLE if name != "multinomial"])
def test_a_far_value_in_a_row_that_it_predicts_is_no_separation(family):
    X, y = with_an_empty_level(family)
    X, selector = X[["x"]].to_numpy(copy=True), AICSubsetSelector(family=family)
    X[0] = -1e3
    aic, errors = selector.fit(X, y).aic_, selector.predict_interval(X[1:])["std_error"]
    for code in (-9999999, -9999999999):
        X[0] = code
        assert selector.fit(X, y).is_optimal_ and selector.aic_ == pytest.approx(aic, abs=1e-5)
        assert_allclose(selector.predict_interval(X[1:])["std_error"], errors, rtol=1e-3)


def test_a_value_too_far_for_any_fit_is_refused():
    X, y = with_an_empty_level("binomial")
    with pytest.raises(ValueError, match=r"Column 'x' holds -1e\+15.*missing value"):
        AICSubsetSelector(family="binomial").fit(X.assign(x=X["x"].mask(X.index == 0, -1e15)), y)


def test_zeros_with_rounding_errors_are_no_far_values():
    X, y = with_an_empty_level("binomial")
    noisy = (X["x"] > 1) + 1e-17 * np.arange(60)
    plain, own = (
        AICSubsetSelector(family="poisson", min_features=1).fit(x.to_frame(), y).aic_
        for x in (noisy.round(), noisy)
    )
    assert own == pytest.approx(plain)


def test_the_warning_names_every_term_involved():
    X = pd.DataFrame(np.eye(80)[:, :12]).add_prefix("only")
    with pytest.warns(UserWarning, match="Separation") as caught:
        AICSubsetSelector(family="poisson", min_features=12).fit(X, 5 * (np.arange(80) >= 12))
    assert all(repr(name) in str(caught[0].message) for name in X)


# What a default fit selects in each fold. Most take the whole minute, and a shorter search ends at
# subsets that depend on the machine's speed.
SELECTED_IN_FOLDS = (
    [0, 1, 3, 5, 7, 8, 9, 10, 11, 18, 20, 26, 27, 28],
    [0, 1, 3, 4, 5, 7, 12, 13, 16, 17, 23, 26, 28],
    [0, 1, 2, 5, 6, 10, 14, 17, 19, 24, 26, 28, 29],
    [2, 4, 5, 7, 10, 11, 17, 19, 21, 23, 29],
    [0, 1, 3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15, 16, 17, 18, 19, 20, 28, 29],
)


@pytest.mark.filterwarnings("ignore:Separation")
def test_breast_cancer_is_predicted_well():
    X, y = load_breast_cancer(return_X_y=True)
    selector = AICSubsetSelector(family="binomial", candidates=list(SELECTED_IN_FOLDS))
    assert -cross_val_score(selector, X, y, scoring="neg_log_loss").mean() < 0.3
