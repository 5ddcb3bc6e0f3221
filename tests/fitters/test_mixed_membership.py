"""With random intercepts, each family does all that it does without them."""

import pickle
import tracemalloc
from itertools import combinations

import mixed_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from mixed_designs import make, response
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import prose, taking, ticking_clock

import sk_aic
from sk_aic import AICSubsetSelector, bootstrap_selection

FAMILIES = ("gaussian", "lognormal", "binomial", "poisson", "negative_binomial")
CASES = [
    *((family, "plain") for family in FAMILIES),
    ("gaussian", "crossed"),
    ("poisson", "nested"),
]


class Case:
    def __init__(self, family, kind):
        self.family, (self.X, self.y, self.groupings) = family, make(kind, family, 3, n_terms=3)
        self.fitted = self.fit()
        self.scores = table_of(self.fitted)

    def selector(self, **parameters):
        given = {"n_models": "all", "compute_weights": True, **parameters}
        return AICSubsetSelector(family=self.family, random_intercepts=self.groupings, **given)

    def fit(self, X=None, weights=None, **parameters):
        return self.selector(**parameters).fit(self.X if X is None else X, self.y, weights)

    def mean(self, selector, X):
        return selector.predict_proba(X)[:, 1] if self.family == "binomial" else selector.predict(X)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request):
    return Case(*request.param)


def table_of(selector):
    results = selector.results_
    return dict(zip(results["terms"], 2 * (results["k"] - results["log_likelihood"]), strict=True))


def test_a_formula_with_a_factor_and_an_offset(case):
    rng = np.random.default_rng(0)
    X = case.X.assign(x0=rng.choice(list("abc"), len(case.y)), o=rng.normal(size=len(case.y)) / 3)
    results = case.fit(X, formula="x0 + I(x1**2)", offset="o").results_
    row = list(map(len, results["terms"])).index(2)
    value, k = oracle.fit(
        X.assign(x1=X.x1**2), case.y, case.family, ["x0", "x1"], case.groupings, offset=X.o.values
    )
    assert len(results["k"]) == 4 and results["k"][row] == k
    assert results["log_likelihood"][row] == pytest.approx(value, abs=1e-5)


def test_constraints_leave_the_other_scores_alone(case):
    fitted = case.fit(always_include=["x2"], exclusive=[["x0", "x1"]])
    allowed = [("x2",), ("x0", "x2"), ("x1", "x2")]
    assert table_of(fitted) == pytest.approx({terms: case.scores[terms] for terms in allowed})


def test_frequency_weights_repeat_rows_within_their_groups(case):
    counts = np.random.default_rng(0).integers(0, 4, len(case.y))
    rows, weighted = np.repeat(np.arange(len(counts)), counts), case.fit(weights=counts)
    repeated = case.selector().fit(case.X.iloc[rows], case.y[rows])
    assert table_of(weighted) == pytest.approx(table_of(repeated), abs=1e-6)
    assert weighted.random_variances_ == pytest.approx(repeated.random_variances_, abs=1e-5)
    for name, values in weighted.predict_interval(case.X).items():
        assert_allclose(values, repeated.predict_interval(case.X)[name], rtol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "crossed"])
def test_precision_weights_divide_the_residual_variance(kind):
    case = Case("gaussian", kind)
    weights = np.random.default_rng(0).uniform(100, 900, len(case.y))
    expected = oracle.table(case.X, case.y, "gaussian", case.groupings, weights=weights)
    fitted = case.fit(weights=weights, weight_type="precision")
    assert table_of(fitted) == pytest.approx({t: 2 * (k - v) for t, (v, k) in expected.items()})


def test_other_criteria_count_the_variances(case):
    fitted, n = case.fit(criterion="bic"), len(case.y)
    results = fitted.results_
    assert table_of(fitted) == pytest.approx(case.scores)
    best = (np.log(n) * results["k"] - 2 * results["log_likelihood"]).min()
    assert fitted.criterion_value_ == pytest.approx(best)


def test_weights_and_averages_are_those_of_the_single_models(case):
    subsets = [terms for size in range(4) for terms in combinations(["x0", "x1", "x2"], size)]
    weights = softmax([-case.scores[terms] / 2 for terms in subsets])
    singles = [case.fit(candidates=[list(terms)]).predict_interval(case.X) for terms in subsets]
    means, errors = (np.array([own[name] for own in singles]) for name in ("estimate", "std_error"))
    averaged, mean = case.fit(average=True), weights @ means
    holds = [[name in terms for name in averaged.term_names_] for terms in subsets]
    assert_allclose(averaged.importance_, weights @ holds, atol=1e-7)
    assert_allclose(case.mean(averaged, case.X), mean, rtol=1e-5, atol=1e-6)
    error = np.sqrt(weights @ (errors**2 + (means - mean) ** 2))
    assert_allclose(averaged.predict_interval(case.X)["std_error"], error, rtol=1e-4)


@pytest.mark.parametrize("kind", ["plain", "crossed", "nested"])
def test_intervals_follow_hendersons_equations(kind):
    case = Case("gaussian", kind)
    fitted, X = case.fitted, case.X
    variances, noise = fitted.random_variances_, fitted.variance_
    loads = [pd.get_dummies(X[name]) * np.sqrt(variances[name]) for name in case.groupings]
    fixed = oracle.design_of(X, fitted.best_terms_)
    whole = np.column_stack([fixed, *loads])
    is_effect = np.arange(whole.shape[1]) >= fixed.shape[1]
    covariance = np.linalg.inv(whole.T @ whole / noise + np.diag(is_effect))
    known = fitted.predict_interval(X)
    assert_allclose(known["estimate"], whole @ covariance @ whole.T @ case.y / noise, atol=1e-8)
    assert_allclose(known["std_error"] ** 2, np.diag(whole @ covariance @ whole.T), rtol=1e-6)
    new = fitted.predict_interval(X.assign(**dict.fromkeys(variances, -1)), kind="observation")
    own = np.diag(fixed @ covariance[np.ix_(~is_effect, ~is_effect)] @ fixed.T)
    assert_allclose(new["std_error"] ** 2, own + noise + sum(variances.values()), rtol=1e-6)


def test_the_bootstrap_draws_whole_groups(case):
    """With every group alike, every draw of whole groups gives the same data."""
    rows = np.tile(np.arange(25), 4)
    X = case.X.iloc[rows].assign(g=np.arange(100) // 25)[["x0", "x1", "g"]]
    selector = AICSubsetSelector(family=case.family, random_intercepts=["g"], always_include=["x0"])
    drawn = bootstrap_selection(selector, X, case.y[rows], n_resamples=3, random_state=0)
    assert_allclose(drawn.coefficients["lower"], drawn.coefficients["upper"], atol=1e-6)
    assert set(drawn.inclusion_frequency) <= {0, 1}


def test_the_report_gives_each_variance(case):
    text = prose(case.fitted)
    assert "Random intercepts" in text
    assert all(f"{variance:.4g}" in text for variance in case.fitted.random_variances_.values())


def test_plots(case):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    display = sk_aic.EffectDisplay.from_estimator(case.fitted, case.X, "x0")
    assert (
        display.ax_.lines and sk_aic.CoefficientDisplay.from_estimator(case.fitted).ax_.has_data()
    )
    pyplot.close("all")


def test_pickles(case):
    opened = pickle.loads(pickle.dumps(case.fitted))
    assert opened.random_effects_ == case.fitted.random_effects_
    assert (case.mean(opened, case.X) == case.mean(case.fitted, case.X)).all()


def test_groups_follow_their_rows_through_a_pipeline_and_its_folds(case):
    selector, (X, y) = case.selector(compute_weights=False, n_models=1), (case.X, case.y)
    pipeline, folds = make_pipeline(FunctionTransformer(), selector), GroupKFold(2)
    method = "predict_proba" if case.family == "binomial" else "predict"
    predicted = cross_val_predict(pipeline, X, y, groups=X.g, cv=folds, method=method)
    train, test = next(folds.split(X, y, X.g))
    alone = clone(selector).fit(X.iloc[train], y[train])
    assert_allclose(predicted[test], getattr(alone, method)(X.iloc[test].assign(g=-1)))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_workers_find_the_same_models(family, monkeypatch):
    for name in ("THREAD_START_SECONDS", "PROCESS_START_SECONDS"):
        monkeypatch.setattr(f"sk_aic._search.rounds.{name}", 0.0)
    X, y, groupings = make("trap", family, 0, n_terms=5)
    selector = AICSubsetSelector(family=family, random_intercepts=groupings, compute_weights=False)
    expected = table_of(selector.fit(X, y))
    with taking("unguided_tree"), parallel_config("threading"):
        assert table_of(selector.set_params(n_jobs=2).fit(X, y)) == pytest.approx(expected)


def test_a_search_that_is_cut_short_says_so_and_its_gap_holds(case):
    with taking("unguided_tree"), ticking_clock(), pytest.warns(ConvergenceWarning):
        fitted = case.fit(max_time=0.004, compute_weights=False, n_models=1)
    assert not fitted.is_optimal_
    assert fitted.aic_ - fitted.optimality_gap_ <= case.fitted.aic_ + 1e-6


def test_families_are_ranked_in_one_table():
    poisson, wide = Case("poisson", "plain"), Case("negative_binomial", "plain")
    poisson.y = wide.y
    both = wide.selector().set_params(family=["poisson", "negative_binomial"]).fit(wide.X, wide.y)
    expected = sorted([*table_of(poisson.fit()).values(), *wide.scores.values()])
    assert_allclose(2 * (both.results_["k"] - both.results_["log_likelihood"]), expected)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_memory_does_not_grow_as_the_groups_squared(family):
    rng, n_groups = np.random.default_rng(0), 5000
    X = pd.DataFrame({"x": rng.normal(size=3 * n_groups), "g": np.arange(3 * n_groups) // 3})
    y = response(family, (X.x / 3 + rng.normal(size=n_groups)[X.g] / 2).to_numpy(), rng)
    tracemalloc.start()
    try:
        fitted = AICSubsetSelector(family=family, random_intercepts=["g"]).fit(X, y)
        fitted.predict_interval(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n_groups**2  # bytes: an eighth of one square matrix
    assert fitted.random_variances_["g"] == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({}, {"g": 7}, "'g', which has only one level"),
        ({"family": "poisson"}, {"g": 7}, "only one level"),
        ({}, {"g": lambda X: X.index}, "one row per level"),
        ({"family": "lognormal"}, {"g": lambda X: X.index}, "one row per level"),
        ({"family": "binomial"}, {"g": lambda X: X.index}, "one row per level"),
        ({}, {"g": lambda X: X.g.where(X.index > 0)}, "missing"),
        ({"random_intercepts": ["g", "h"]}, {"h": lambda X: -X.g}, "group the rows"),
        ({"random_intercepts": ["school"]}, {}, "school"),
        ({"always_include": ["g"]}, {}, "not a term"),
        ({"estimator": Ridge()}, {}, "refitted"),
    ],
)
def test_refusals_name_the_cause(parameters, change, message):
    X, y, _ = make("plain", "poisson", 0)
    with pytest.raises(ValueError, match=message):
        AICSubsetSelector(**{"random_intercepts": ["g"], **parameters}).fit(
            X.assign(**change), 1 + y % 2
        )


@pytest.mark.parametrize("family", ["gamma", "multinomial", "cox", "ordinal", "beta", "tweedie"])
def test_other_families_are_refused_by_name(family):
    X, y, _ = make("plain", "lognormal", 0)
    forms = {"cox": pd.DataFrame({"event": y > 1, "time": y}), "beta": y / (1 + y)}
    with pytest.raises(ValueError, match=f"(?=.*random_intercepts)(?=.*{family})"):
        AICSubsetSelector(family=family, random_intercepts=["g"]).fit(
            X, forms.get(family, 1 + y // 1)
        )
