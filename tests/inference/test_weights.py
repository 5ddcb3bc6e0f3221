"""Exact weights, importance and averages, against a refit of every subset."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import norm, t
from sklearn.exceptions import ConvergenceWarning
from support import read

from sk_aic import AICSubsetSelector, _plan
from sk_aic._inference import compiled
from sk_aic._inference.sums import log_sum_exp
from sk_aic._results.ranked import akaike_weights

CEMENT = read("cement")


def correlated(n_rows=41, n_columns=7, seed=0, signal=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1)) + 3
    return X, signal * (X[:, 0] - X[:, 2]) + rng.normal(size=n_rows)


def refit_all(X, y, owner, is_allowed, penalty):
    """Per candidate: its terms, weight, coefficients and their variances, intercept first."""
    n, rows, spans = len(y), [], set()
    for held in map(np.array, product([True, False], repeat=owner.max() + 1)):
        used = np.append(True, held[owner])
        design, k = np.column_stack([np.ones(n), X])[:, used], used.sum() + 1
        if is_allowed(held) and np.linalg.matrix_rank(design) == k - 1 and penalty(k, n) < np.inf:
            inverse, (coef, variance) = np.linalg.pinv(design), np.zeros((2, len(used)))
            if (
                span := tuple(
                    np.abs(design @ inverse @ X - X).max(axis=0) < 1e-11 * np.abs(X).max(axis=0)
                )
            ) in spans and np.linalg.cond(X) > 1e13:
                continue  # an earlier subset is the same model
            spans.add(span)
            coef[used] = inverse @ y
            rss = np.sum((y - design @ coef[used]) ** 2)
            variance[used] = (inverse**2).sum(axis=1) * rss / (n - k + 1)
            rows.append((held, n * np.log(rss) + penalty(k, n), coef, variance))
    held, scores, coef, variance = map(np.array, zip(*rows, strict=True))
    return held, softmax(-scores / 2), coef, variance


def aicc(k, n):
    return 2 * k * n / (n - k - 1) if n - k - 1 > 0 else np.inf


def assert_matches_refits(
    X, y, is_allowed=lambda held: True, penalty=lambda k, n: 2 * k, **options
):
    selector = AICSubsetSelector(n_models=3, average=True, **options).fit(X, y)
    owner = np.array(options.get("groups", range(X.shape[1])))
    held, weight, coef, variance = refit_all(X, y, owner, is_allowed, penalty)
    assert_allclose(selector.results_["weight"], np.sort(weight)[::-1][:3], atol=1e-7)
    assert_allclose(selector.importance_, weight @ held, atol=1e-7)
    present = np.column_stack([np.ones(len(held)), held[:, owner]])
    shown = present.any(axis=0)
    for kind, counted in [("full", np.ones_like(present)), ("conditional", present)]:
        shares = (weight[:, None] * counted)[:, shown]
        shares /= shares.sum(axis=0)
        mean = (shares * coef[:, shown]).sum(axis=0)
        spread = (shares * (variance[:, shown] + (coef[:, shown] - mean) ** 2)).sum(axis=0)
        table = selector.coefficients(kind)
        assert_allclose(table["estimate"], mean, rtol=1e-6, atol=1e-8)
        assert_allclose(table["std_error"], np.sqrt(spread), rtol=1e-6, atol=1e-8)
    averaged = weight @ coef
    assert_allclose(selector.coef_, averaged[1:], rtol=1e-6, atol=1e-8)
    assert_allclose(selector.predict(X), averaged[0] + X @ averaged[1:], rtol=1e-6, atol=1e-6)
    assert f"\n{len(held)} candidate models" in str(selector.summary())


@pytest.fixture(params=["listed", "one batch", "many batches", "kernel"])
def method(request, monkeypatch):
    """Sends a small problem down each of the paths that larger ones take."""
    chosen = _plan.Method.LIST if request.param == "listed" else _plan.Method.ENUMERATE
    monkeypatch.setattr(_plan, "_weighing", lambda *arguments: chosen)
    if request.param == "many batches":
        monkeypatch.setattr("sk_aic._fitters.enumeration._MOST_JOINED", 2)
    if request.param == "kernel":
        monkeypatch.setattr(_plan, "sums_in_kernel", lambda n_free: True)
        monkeypatch.setattr(compiled, "_JOINED_TERMS", 2)
        monkeypatch.setattr(compiled, "_TAIL_TERMS", 4)


@pytest.mark.usefixtures("method")
class TestAgainstRefits:
    @pytest.mark.parametrize("n_rows", [40, 41, 1500])
    def test_plain(self, n_rows):
        assert_matches_refits(*correlated(n_rows))

    @pytest.mark.parametrize(
        ("options", "is_allowed"),
        [
            ({"always_include": [1, 6]}, lambda h: h[1] and h[6]),
            ({"min_features": 3, "max_features": 4}, lambda h: 3 <= h.sum() <= 4),
            ({"requires": {0: [5], 6: [4]}}, lambda h: h[0] <= h[5] and h[6] <= h[4]),
            ({"exclusive": [[0, 2, 6]]}, lambda h: h[[0, 2, 6]].sum() <= 1),
            ({"always_include": [1], "exclusive": [[1, 3]]}, lambda h: h[1] and not h[3]),
        ],
    )
    def test_constraints(self, options, is_allowed):
        assert_matches_refits(*correlated(), is_allowed, **options)

    def test_groups(self):
        assert_matches_refits(*correlated(60, 13), groups=[0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 5, 6])

    def test_bic(self):
        assert_matches_refits(*correlated(), penalty=lambda k, n: k * np.log(n), criterion="bic")

    def test_sizes_that_aicc_rules_out(self):
        assert_matches_refits(*correlated(9), penalty=aicc, criterion="aicc")

    def test_redundant_subsets_get_no_weight(self):
        X, y = correlated()
        X[:, 4], X[:, 5], X[:, 6] = X[:, 0], X[:, 1] + X[:, 2], 1.0
        assert_matches_refits(X, y)

    def test_nearly_collinear_columns(self):
        X, y = correlated()
        X[:, 6] = X[:, 5] + 3e-8 * X[:, 6]
        assert_matches_refits(X, y)

    def test_a_column_that_two_groups_share_belongs_to_the_first(self):
        X, y = correlated()
        X[:, 4] = X[:, 0]
        groups = {"first": [0, 1], "second": [2, 3, 4]}
        table = AICSubsetSelector(groups=groups, min_features=4).fit(X, y).coefficients("full")
        assert table["estimate"][table["name"] == "x4"] == pytest.approx([0], abs=1e-12)

    def test_frequency_weights_repeat_rows(self):
        X, y = correlated()
        repeats = np.arange(len(y)) % 3
        weighted = AICSubsetSelector().fit(X, y, repeats)
        repeated = AICSubsetSelector().fit(X.repeat(repeats, axis=0), y.repeat(repeats))
        for key in ("estimate", "std_error"):
            assert_allclose(weighted.coefficients("full")[key], repeated.coefficients("full")[key])


@pytest.mark.parametrize(("signal", "distance"), [(0.3, 1), (30, 1), (0.3, 1e-6), (0.3, 0)])
def test_the_kernel_agrees_with_numpy_at_its_real_size(monkeypatch, signal, distance):
    """The strong signal makes two terms certain, so that they are not enumerated."""
    monkeypatch.setattr(_plan, "sums_in_kernel", lambda n_free: True)
    X, y = correlated(200, 18, signal=signal)
    X[:, -1] = X[:, -2] + distance * X[:, -1]
    compiled = AICSubsetSelector(n_models=1).fit(X, y)
    monkeypatch.setattr(_plan, "sums_in_kernel", lambda n_free: False)
    plain = AICSubsetSelector(n_models=1).fit(X, y)
    assert_allclose(compiled.importance_, plain.importance_, atol=1e-8)
    for key in ("estimate", "std_error"):
        assert_allclose(compiled.coefficients("full")[key], plain.coefficients("full")[key], 1e-5)
    assert f"\n{2**18 if distance else 2**17:,} candidate models" in str(compiled.summary())


def test_memory_does_not_grow_with_the_number_of_models():
    peaks = []
    for n_terms in (18, 18, 24):  # the first fit compiles
        tracemalloc.start()
        AICSubsetSelector(n_models=1, compute_weights=True).fit(*correlated(100, n_terms))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 3 * peaks[1]


@pytest.mark.parametrize("options", [{"n_models": 1}, {"max_delta": 1}, {"per_size": True}])
def test_weights_do_not_depend_on_the_rows_kept(options):
    X, y = correlated()
    every, some = (AICSubsetSelector(**o).fit(X, y) for o in ({"n_models": "all"}, options))
    weight = dict(zip(every.results_["terms"], every.results_["weight"], strict=True))
    assert len(weight) == 128
    assert every.results_["cumulative_weight"][-1] == pytest.approx(1)
    assert_allclose(some.results_["weight"], [weight[terms] for terms in some.results_["terms"]])
    assert_allclose(some.importance_, every.importance_)


def test_near_copies_beside_a_forced_term():
    X, y = correlated()
    X[:, 6] = X[:, 5] + 3e-8 * X[:, 6]
    assert_matches_refits(X, y, lambda held: held[0], always_include=[0])


def test_near_copies_beside_a_forced_term_are_refitted_when_that_takes_long(monkeypatch):
    monkeypatch.setattr(_plan, "_AUTO_SECONDS", 0)
    test_near_copies_beside_a_forced_term()


def test_hand_picked_candidates_share_all_the_weight():
    picked = [(0,), (1, 2), (0, 3, 4)]
    assert_matches_refits(
        *correlated(), lambda held: tuple(np.flatnonzero(held)) in picked, candidates=picked
    )


def test_scores_far_from_zero():
    scores = np.array([-300000.0, -299998.0, 0.0])
    assert_allclose(
        akaike_weights(scores, log_sum_exp(-scores / 2)), [0.7311, 0.2689, 0], atol=5e-5
    )


def test_a_fit_with_scores_far_from_zero():
    X, y = correlated(3000, 3, signal=0.03)
    plain, tiny = (AICSubsetSelector().fit(X, y * unit) for unit in (1, 1e-30))
    assert tiny.aic_ < -300000
    assert_allclose(tiny.results_["weight"], plain.results_["weight"], atol=1e-9)


def test_an_exact_fit_leaves_no_weight_to_inexact_ones():
    X, _ = correlated()
    with pytest.warns(UserWarning, match="fitted exactly"):
        selector = AICSubsetSelector(n_models="all", average=True).fit(X, 2 * X[:, 1] + 1)
    assert selector.results_["weight"][selector.results_["status"] == "ok"].sum() < 1e-12
    assert_allclose(selector.coef_, [0, 2, 0, 0, 0, 0, 0], atol=1e-9)


def fit_cement(**options):
    return AICSubsetSelector(criterion="aicc", **options).fit(CEMENT.drop(columns="y"), CEMENT["y"])


def test_cement_confidence_set():
    held = fit_cement().confidence_set()["cumulative_weight"]
    assert len(held) == 5
    assert_allclose(held[-2:], [0.908, 0.989], atol=5e-4)


@pytest.mark.parametrize("options", [{"n_models": 4}, {"n_models": 1, "per_size": True}])
def test_confidence_set_needs_enough_of_the_best_rows(options):
    with pytest.raises(ValueError, match="n_models"):
        fit_cement(**options).confidence_set()


def test_a_confidence_set_can_hold_every_model():
    selector = AICSubsetSelector(n_models="all").fit(*correlated(n_columns=3, signal=0))
    assert len(selector.confidence_set(1.0)["terms"]) == 8


def test_cement_averages():
    full, conditional = (fit_cement().coefficients(kind) for kind in ("full", "conditional"))
    assert full["name"][4] == "x4"
    assert full["estimate"][4] == pytest.approx(-0.158247, abs=1e-6)
    assert full["std_error"][4] == pytest.approx(0.28164, abs=1e-5)
    assert conditional["estimate"][4] == pytest.approx(-0.497761, abs=1e-6)


@pytest.mark.parametrize(("kind", "quantile"), [("best", t.ppf(0.9, 10)), ("full", norm.ppf(0.9))])
def test_intervals(kind, quantile):
    table = fit_cement().coefficients(kind, level=0.8)
    assert_allclose(table["upper"] - table["estimate"], quantile * table["std_error"])
    assert_allclose(table["estimate"] - table["lower"], quantile * table["std_error"])


@pytest.mark.parametrize("arguments", [{"kind": "mean"}, {"level": 95}, {"level": "high"}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        fit_cement().coefficients(**arguments)


def test_levels_of_evidence():
    results = AICSubsetSelector(n_models="all").fit(*correlated(n_columns=10)).results_
    for low, high, start in [
        (-1, 2, "substantial"),
        (2, 4, "between substantial"),
        (4, 7, "considerably less"),
        (7, 10, "between considerably less"),
        (10, np.inf, "essentially none"),
    ]:
        labels = results["evidence"][(results["delta"] > low) & (results["delta"] < high)]
        assert {label[: len(start)] for label in labels} == {start}


@pytest.mark.parametrize("family", ["poisson", "lognormal", ["gaussian", "gamma"]])
def test_predictions_are_averaged_on_the_response_scale(family):
    X, y = correlated(n_columns=3, signal=0.3)
    y = np.round(y - y.min() + 3)
    selector = AICSubsetSelector(family=family, n_models="all", average=True).fit(X, y)
    results, expected = selector.results_, 0
    for own, terms, weight in zip(*map(results.get, ("family", "terms", "weight")), strict=True):
        expected += weight * AICSubsetSelector(family=own, candidates=[terms]).fit(X, y).predict(X)
    assert_allclose(selector.predict(X), expected, rtol=1e-6)


@pytest.mark.parametrize("n_models", ["all", 2**21])
def test_a_table_too_long_is_refused(n_models):
    with pytest.raises(ValueError, match=r"more than 1,048,576 rows.*n_models"):
        AICSubsetSelector(n_models=n_models).fit(*correlated(100, 40))


@pytest.mark.parametrize("n_terms", [7, 16])
class TestRowsKept:
    @pytest.fixture
    def problem(self, n_terms):
        X, y = correlated(60, n_terms, seed=3)
        return X, y, pd.DataFrame(AICSubsetSelector(n_models="all").fit(X, y).results_)

    def test_max_delta(self, problem):
        X, y, every = problem
        kept = AICSubsetSelector(n_models="all", max_delta=3).fit(X, y).results_
        assert list(kept["terms"]) == list(every["terms"][every["delta"] <= 3])

    def test_per_size(self, problem):
        X, y, every = problem
        kept = AICSubsetSelector(n_models=2, per_size=True).fit(X, y).results_
        assert list(kept["terms"]) == list(every.groupby("k").head(2)["terms"])

    def test_parsimony_looks_past_the_rows_kept(self, problem):
        X, y, every = problem
        selector = AICSubsetSelector(n_models=1, parsimony_margin=8).fit(X, y)
        simplest = every.loc[every["k"][every["delta"] <= 8].idxmin()]
        assert selector.best_terms_ == simplest["terms"] != every["terms"][0]
        assert selector.criterion_value_ == pytest.approx(simplest["criterion"])
        assert list(selector.results_["terms"]) == [every["terms"][0]]


@pytest.mark.parametrize(
    ("n_terms", "options", "has_weights"),
    [
        (20, {}, True),
        (23, {}, False),
        (23, {"compute_weights": True}, True),
        (23, {"average": True}, True),
        (40, {"max_features": 2}, True),
        (4, {"compute_weights": False}, False),
        (12, {"family": "binomial"}, True),
    ],
)
def test_when_weights_are_computed(n_terms, options, has_weights):
    X, y = correlated(100, n_terms)
    selector = AICSubsetSelector(**options).fit(X, y > 0 if "family" in options else y)
    assert_array_equal(np.isfinite(selector.results_["weight"]), has_weights)
    assert_array_equal(np.isfinite(selector.importance_), has_weights)
    if has_weights:
        assert selector.weight_error_ == 0
    else:
        for call in (selector.confidence_set, lambda: selector.coefficients("full")):
            with pytest.raises(ValueError, match="compute_weights=True"):
                call()


def test_weights_cut_short_are_not_reported():
    with pytest.warns(ConvergenceWarning, match="weights were not computed"):
        selector = AICSubsetSelector(compute_weights=True, max_time=1e-6).fit(*correlated(100, 26))
    assert np.isnan(selector.results_["weight"]).all()
