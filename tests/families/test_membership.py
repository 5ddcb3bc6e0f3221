"""Every family takes part in all that the selector does, or refuses by name."""

import pickle
from contextlib import suppress
from functools import cache
from unittest import SkipTest

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from responses import BEYOND_GLMS, NEWTON, censored, respond, table
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import TweedieRegressor
from sklearn.utils.estimator_checks import check_classifiers_classes, estimator_checks_generator
from support import prose, taking, ticking_clock

import sk_aic
from sk_aic import AICSubsetSelector
from sk_aic._families import FAMILIES
from sk_aic._search import rounds

members = pytest.mark.parametrize("family", BEYOND_GLMS)


def selector_of(family, **parameters):
    """With a fixed Tweedie power, so that every fit of a table has the same likelihood."""
    estimator = TweedieRegressor(power=1.5) if family == "tweedie" else None
    return AICSubsetSelector(estimator, family=family, **parameters)


@cache
def every_model(family):
    return selector_of(family, n_models="all", average=True).fit(*table(family))


def outputs(selector, X):
    return selector.predict_proba(X) if hasattr(selector, "classes_") else selector.predict(X)


def scores_by_terms(selector):
    return dict(zip(selector.results_["terms"], selector.results_["criterion"], strict=True))


@members
def test_weights_and_averages_are_those_of_the_single_models(family):
    whole, (X, y) = every_model(family), table(family)
    results = whole.results_
    assert whole.is_optimal_ and {"a", "group"} <= set(whole.best_terms_)
    shares = np.exp(-results["delta"] / 2)
    assert_allclose(results["weight"], shares / shares.sum(), atol=1e-12)
    heavy = results["weight"] > 1e-5
    singles = [selector_of(family, candidates=[t]).fit(X, y) for t in results["terms"][heavy]]
    weights = results["weight"][heavy]
    assert_allclose(whole.coef_, weights @ np.array([s.coef_ for s in singles]), atol=1e-4)
    expected = np.tensordot(weights, [outputs(s, X) for s in singles], 1)
    assert_allclose(outputs(whole, X), expected, rtol=1e-3, atol=1e-4)


@members
def test_criteria_constraints_and_formulas(family):
    aic, (X, y) = every_model(family), table(family)
    rules = {"always_include": ["b"], "exclusive": [["c", "group"]], "requires": {"c": ["a"]}}
    bic = selector_of(family, criterion="bic", **rules).fit(X, y)
    n = y["event"].sum() if family == "cox" else len(y)
    expected = [scores_by_terms(aic)[terms] for terms in bic.results_["terms"]]
    assert len(expected) == 5
    assert_allclose(bic.results_["criterion"], expected + bic.results_["k"] * (np.log(n) - 2))
    paired = selector_of(family, formula="a * group").fit(X, y)
    assert len(paired.results_["k"]) == 5 and outputs(paired, X).shape == outputs(aic, X).shape
    assert scores_by_terms(paired)["a", "group"] == pytest.approx(
        scores_by_terms(aic)["a", "group"]
    )


@members
def test_a_fitted_slope_as_an_offset_changes_nothing(family):
    X, y = table(family)
    free = selector_of(family, min_features=2).fit(X[["a", "b"]], y)
    held = X[["b"]].assign(known=free.coef_[0] * X["a"])
    fixed = selector_of(family, min_features=1, offset="known").fit(held, y)
    assert fixed.aic_ == pytest.approx(free.aic_ - 2, abs=1e-6)
    assert_allclose(outputs(fixed, held), outputs(free, X[["a", "b"]]), atol=1e-5)


@members
def test_frequency_weights_repeat_rows(family):
    X, y = table(family, 60)
    counts = np.arange(60) % 3
    rows = np.arange(60).repeat(counts)
    weighted, repeated = (
        AICSubsetSelector(family=family, max_features=2).fit(*data)
        for data in ((X, y, counts), (X.iloc[rows], y[rows]))
    )
    assert_allclose(weighted.results_["criterion"], repeated.results_["criterion"], atol=1e-3)
    for column in ("estimate", "std_error"):
        assert_allclose(weighted.coefficients()[column], repeated.coefficients()[column], atol=1e-4)
    assert weighted.score(X, y, counts) == pytest.approx(
        repeated.score(X.iloc[rows], y[rows]), 1e-4
    )


@members
def test_intervals_reports_plots_and_pickles(family):
    selector, (X, _) = every_model(family), table(family)
    interval, copy = selector.predict_interval(X), pickle.loads(pickle.dumps(selector))
    assert_allclose(interval["estimate"], outputs(selector, X))
    assert (interval["lower"] < interval["estimate"]).all()
    assert (interval["estimate"] < interval["upper"]).all()
    assert_allclose(copy.predict_interval(X)["std_error"], interval["std_error"])
    assert prose(copy) == prose(selector) and FAMILIES[family].label.lower() in prose(copy).lower()
    report = selector.summary()
    assert all(
        "group" in text for text in (report.to_markdown(), report.to_latex(), report.to_html())
    )
    ratios, plain = selector.coefficients(exponentiate=True), selector.coefficients()
    assert_allclose(ratios["estimate"], np.exp(plain["estimate"]))
    assert len(pd.DataFrame(selector.model_table())) == 16
    axes = Figure().subplots(4)
    sk_aic.TopModelsDisplay.from_estimator(selector, ax=axes[0])
    sk_aic.ImportanceDisplay.from_estimator(selector, ax=axes[1])
    sk_aic.CoefficientDisplay.from_estimator(selector, ax=axes[2])
    sk_aic.EffectDisplay.from_estimator(selector, X, "a", ax=axes[3])
    assert all(ax.has_data() for ax in axes)


@members
def test_the_bootstrap(family):
    X, y = table(family)
    selector = AICSubsetSelector(family=family)
    found = sk_aic.bootstrap_selection(selector, X[["a", "b"]], y, n_resamples=3, random_state=0)
    assert found.inclusion_frequency[0] == 1


@members
def test_workers_and_the_time_limit(family, monkeypatch):
    expected, (X, y) = every_model(family).results_["criterion"], table(family)
    selector = selector_of(family, n_models=3, n_jobs=2, compute_weights=False)
    monkeypatch.setattr(rounds, "THREAD_START_SECONDS", 0.0)
    with taking("unguided_tree"), parallel_config("threading"):
        assert_allclose(selector.fit(X, y).results_["criterion"], expected[:3])
    hurried = AICSubsetSelector(family=family, max_time=0.01)
    with ticking_clock(), pytest.warns(ConvergenceWarning, match="max_time"):
        hurried.fit(X, y)
    assert not hurried.is_optimal_ and np.isfinite(outputs(hurried, X)).all()


class OwnResponse(AICSubsetSelector):
    """scikit-learn's checks make up a y of any real numbers. This maps it into the domain."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self._mapped(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self._mapped(y), sample_weight)

    def _mapped(self, y):
        if y is None or np.asarray(y).dtype.kind not in "fiuO":
            return y
        y = np.asarray(y, dtype=float)
        with np.errstate(invalid="ignore"):
            return (
                (y + 1) / (np.abs(y) + 2) / 2 + 0.5 + 0 * y if self.family == "beta" else y.round()
            )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", ["zero_inflated_poisson", "ordinal", "beta", "tweedie"])
def test_estimator_checks(family):
    kind = AICSubsetSelector if family in ("ordinal", "tweedie") else OwnResponse
    selector = kind(selector_of(family).estimator, family=family, max_features=1)
    for estimator, check in estimator_checks_generator(selector):
        if getattr(check, "func", check) is not check_classifiers_classes:  # its text has no order
            with suppress(SkipTest):
                check(clone(estimator))


TIMES = np.arange(1.0, 21)
ZEROS = np.zeros(20)


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"family": "cox"}, censored(TIMES > 5, TIMES - 3), "negative time -2"),
        ({"family": "cox"}, censored(TIMES < 0, TIMES), "no events"),
        ({"family": "cox"}, censored(TIMES > 5, TIMES * np.nan), "NaN"),
        ({"family": "cox"}, TIMES, "one boolean column"),
        ({"family": "cox"}, np.column_stack([TIMES > 5, TIMES]), "one boolean column"),
        ({"family": "cox"}, pd.DataFrame({"status": 1, "time": TIMES}), "status == 1"),
        ({"family": "poisson"}, censored(TIMES > 5, TIMES), "censored times"),
        ({"family": ["cox", "gamma"]}, TIMES, "cox"),
        ({"family": ["ordinal", "multinomial"]}, TIMES % 3, "ordinal"),
        ({"family": ["beta", "gaussian"]}, TIMES / 30, "beta"),
        ({"family": ["tweedie", "gamma"]}, TIMES, "tweedie"),
        ({"family": ["zero_inflated_poisson", "gamma"]}, TIMES, "zero_inflated_poisson"),
        ({"family": "beta"}, TIMES / 20, "strictly between 0 and 1 but holds 1"),
        ({"family": "beta"}, (TIMES - 1) / 20, "strictly between 0 and 1 but holds 0"),
        ({"family": "beta", "weight_type": "precision"}, TIMES / 30, "precision.*'beta'"),
        ({"family": "ordinal"}, ["low", "high"] * 10, "order of the classes"),
        ({"family": "ordinal"}, pd.Categorical(["low", "high"] * 10), "order of the classes"),
        ({"family": "ordinal"}, ZEROS, "one class"),
        ({"family": "ordinal"}, TIMES / 7, "continuous"),
        ({"family": "tweedie"}, TIMES - 2, "negative amount -1"),
        ({"family": "tweedie"}, ZEROS, "all zero"),
        ({"estimator": TweedieRegressor(power=3)}, TIMES, "power between 1 and 2, not 3"),
        ({"family": "zero_inflated_poisson"}, TIMES / 2, "fractional counts"),
        ({"family": "zero_inflated_poisson", "criterion": "qaic"}, TIMES, "qaic.*zero_inflated"),
        ({"family": "zero_inflated_negative_binomial"}, -TIMES, "negative count"),
        ({"family": "ordinal", "random_intercepts": 1}, TIMES % 3, "random_intercepts.*'ordinal'"),
        ({"family": "gaussian"}, pd.cut(TIMES, 3), "needs numbers"),
    ],
)
def test_a_refusal_names_its_cause(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        AICSubsetSelector(**parameters).fit(np.column_stack([np.sin(TIMES), TIMES % 4]), y)


def test_ordered_labels_keep_their_order():
    X, codes = table("ordinal")
    labels = pd.Categorical.from_codes(codes, ["low", "mid", "high", "unseen"], ordered=True)
    named, numbered = (AICSubsetSelector(family="ordinal").fit(X, y) for y in (labels, codes))
    assert (named.predict(X) == labels.categories[numbered.predict(X)]).all()
    order = labels.categories.get_indexer(named.classes_)
    assert_allclose(named.predict_proba(X), numbered.predict_proba(X)[:, order])
    assert named.coefficients()["name"][-2:].tolist() == ["low|mid", "mid|high"]


@pytest.mark.parametrize("family", NEWTON)
def test_sampling_weights_have_no_scale_and_keep_no_noise(family):
    rng = np.random.default_rng(2)
    X, weights = rng.normal(size=(200, 3)), rng.integers(500, 1500, 200)
    y, selector = respond(family, X[:, 0], rng), selector_of(family, criterion="bic")
    selector.set_params(weight_type="sampling")
    large, small, equal = (clone(selector).fit(X, y, w) for w in (weights, weights / 1e7, 7.5))
    assert large.best_terms_ == ("x0",)
    assert_allclose(large.results_["criterion"], small.results_["criterion"])
    assert_allclose(equal.results_["criterion"], selector.fit(X, y).results_["criterion"])


def test_sampling_weights_sum_to_the_effective_size():
    X, y = table("binomial")
    weights = np.where(y == 1, 1.0, 4.0)
    size, share = weights.sum() ** 2 / (weights @ weights), np.average(y, weights=weights)
    selector = AICSubsetSelector(family="binomial", weight_type="sampling", criterion="bic")
    selector.set_params(max_features=0).fit(X, y, weights)
    entropy = -share * np.log(share) - (1 - share) * np.log(1 - share)
    assert selector.criterion_value_ == pytest.approx(2 * size * entropy + np.log(size))


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal"])
def test_survey_weights_do_not_pass_as_trials_in_silence(family):
    (X, y), weights = table(family), np.random.default_rng(0).uniform(500, 1500, 150)
    selector = AICSubsetSelector(family=family, weight_type="precision")
    with pytest.raises(ValueError, match=r'whole numbers of successes.*weight_type="sampling"'):
        selector.fit(X, y, weights)
    with pytest.warns(UserWarning, match=r'numbers of trials.*weight_type="sampling"'):
        selector.fit(X, y, weights.round())
    with pytest.raises(ValueError, match='weight_type="sampling"'):
        AICSubsetSelector(family=family).fit(X, y, weights)
