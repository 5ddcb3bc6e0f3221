"""bootstrap_selection, against plain fits of the same resamples."""

import runpy
import warnings
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from support import read

from sk_aic import AICSubsetSelector, bootstrap_selection
from sk_aic._stages import repeat

CARS, QUINE = read("mtcars"), read("quine")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal([0, 5, 0], size=(80, 3)), columns=[*"abc"]).assign(f=[*"uvwx"] * 20)
ETA = 0.6 * X["a"] + 0.15 * X["c"] + 0.4 * (X["f"] == "v")
NORMAL = ETA + RNG.normal(size=80)
COUNTS = RNG.poisson(np.exp(ETA + 1) * RNG.gamma(2, 0.5, 80)) * (RNG.random(80) > 0.15)
WEIGHTS = RNG.integers(1, 4, 80)


def generators(count):
    seeds = np.random.RandomState(0).randint(2**62, size=count, dtype=np.int64)
    return [np.random.default_rng(seed) for seed in seeds]


def drawn_rows(n_rows, count):
    return [np.sort(rng.integers(n_rows, size=n_rows)) for rng in generators(count)]


def resampled(selector, X, y, count, **options):
    return bootstrap_selection(selector, X, y, n_resamples=count, random_state=0, **options)


def fits_of(selector, X, y, resamples, weights=None):
    selector = clone(selector).set_params(compute_weights=False, n_models=1)
    y = y if isinstance(y, pd.DataFrame) else pd.Series(y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [
            clone(selector).fit(
                X.iloc[rows], y.iloc[rows], None if weights is None else weights[rows]
            )
            for rows in resamples
        ]


def labels(table):
    return [*zip(table.get("class", [""] * len(table["name"])), table["name"], strict=True)]


def assert_matches(result, fits):
    counts = Counter(fit.best_terms_ for fit in fits).most_common()
    assert list(result.models["terms"]) == [terms for terms, _ in counts]
    assert_allclose(result.models["frequency"], [count / len(fits) for _, count in counts])
    holds = [[term in fit.best_terms_ for term in result.term_names] for fit in fits]
    assert_allclose(result.inclusion_frequency, np.mean(holds, axis=0))
    tables = [fit.coefficients() for fit in fits]
    tables = [dict(zip(labels(table), table["estimate"], strict=True)) for table in tables]
    values = [[table.get(name, 0.0) for name in labels(result.coefficients)] for table in tables]
    found = [result.coefficients[key] for key in ("median", "lower", "upper")]
    assert_allclose(found, np.percentile(values, [50, 2.5, 97.5], axis=0), rtol=1e-4, atol=1e-5)
    assert (result.n_failed, result.n_unproved) == (0, 0)


def assert_same(result, other):
    assert_array_equal(result.inclusion_frequency, other.inclusion_frequency)
    assert list(result.models["terms"]) == list(other.models["terms"])
    for key in ("median", "lower", "upper"):
        assert_allclose(result.coefficients[key], other.coefficients[key], rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("gaussian", NORMAL),
        ("lognormal", np.exp(NORMAL)),
        ("gamma", np.exp(NORMAL)),
        ("binomial", np.where(NORMAL > 0, "yes", "no")),
        ("multinomial", np.digitize(NORMAL, [-0.4, 0.6])),
        ("ordinal", np.digitize(NORMAL, [-0.4, 0.6])),
        ("beta", 1 / (1 + np.exp(-NORMAL))),
        ("cox", pd.DataFrame({"event": WEIGHTS > 1, "time": np.exp(NORMAL)})),
        ("poisson", COUNTS),
        ("negative_binomial", COUNTS),
        ("zero_inflated_poisson", COUNTS),
        ("zero_inflated_negative_binomial", COUNTS),
        ("tweedie", COUNTS / 3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_family(family, y):
    selector, columns = AICSubsetSelector(family=family), X[["a", "c"]]
    fits = fits_of(selector, columns, y, drawn_rows(80, 4))
    assert_matches(resampled(selector, columns, y, 4), fits)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"criterion": "aicc", "always_include": ["b"], "max_features": 3},
        {"criterion": "ebic", "always_include": ["f"]},
        {"criterion": 1e6, "min_features": 1},
        {"exclusive": [["a", "f"]], "requires": {"c": ["b"]}},
        {"candidates": [["a"], ["a", "f"], ["c", "a"]]},
        {"min_features": 4},
        {"groups": lambda name: "first" if name in "ab" else name},
        {"formula": "a * f + np.log(b)"},
        {"offset": "c"},
        {"estimator": LinearRegression(fit_intercept=False), "offset": "c"},
        {"estimator": Ridge(alpha=20), "max_features": 1},
        {"parsimony_margin": 2},
        {"average": True, "n_models": "all", "per_size": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_least_squares_under_every_rule(options):
    selector = AICSubsetSelector(**options)
    fits = fits_of(clone(selector).set_params(average=False), X, NORMAL, drawn_rows(80, 12))
    assert_matches(resampled(selector, X, NORMAL, 12), fits)
    assert not hasattr(selector, "support_")


@pytest.mark.parametrize("columns", [["wt", "hp", "qsec", "drat", "disp"], ["wt", "copy", "hp"]])
def test_resamples_solved_together_and_alone_agree(columns, monkeypatch):
    """Among so few rows there are exact fits, and the copy differs from `wt` in one row."""
    cars = CARS.assign(copy=CARS["wt"] + (CARS.index == 0))[:12]
    together = resampled(AICSubsetSelector(), cars[columns], cars["mpg"], 150)
    monkeypatch.setattr(repeat, "joint_enumeration", lambda *_: None)
    assert_same(together, resampled(AICSubsetSelector(), cars[columns], cars["mpg"], 150))


def test_a_small_least_squares_problem_needs_no_search_of_its_own(monkeypatch):
    monkeypatch.setattr(repeat, "run", None)
    assert resampled(AICSubsetSelector(), X, NORMAL, 200).inclusion_frequency[0] > 0.95


@pytest.mark.parametrize(("family", "y"), [("gaussian", NORMAL), ("gamma", np.exp(NORMAL))])
@pytest.mark.parametrize("kind", ["precision", "sampling"])
def test_weights_travel_with_their_rows(kind, family, y):
    selector = AICSubsetSelector(family=family, weight_type=kind, criterion="bic")
    fits = fits_of(selector, X, y, drawn_rows(80, 6), WEIGHTS / 7)
    assert_matches(resampled(selector, X, y, 6, sample_weight=WEIGHTS / 7), fits)


@pytest.mark.parametrize(("family", "y"), [("gaussian", NORMAL), ("poisson", COUNTS)])
def test_a_frequency_weight_is_resampled_as_that_many_rows(family, y):
    draws = [rng.multinomial(WEIGHTS.sum(), WEIGHTS / WEIGHTS.sum()) for rng in generators(6)]
    selector = AICSubsetSelector(family=family, criterion="bic")
    fits = fits_of(selector, X, y, [np.repeat(np.arange(80), counts) for counts in draws])
    assert_matches(resampled(selector, X, y, 6, sample_weight=WEIGHTS), fits)


def test_proportions_keep_their_trials():
    trials = COUNTS + WEIGHTS
    selector = AICSubsetSelector(family="binomial", weight_type="precision", criterion="qaicc")
    fits = fits_of(selector, X, COUNTS / trials, drawn_rows(80, 6), trials)
    assert_matches(resampled(selector, X, COUNTS / trials, 6, sample_weight=trials), fits)


def test_only_complete_rows_are_drawn():
    gaps = X.assign(b=X["b"].where(X.index >= 10))
    result = resampled(AICSubsetSelector(missing="drop"), gaps, NORMAL, 30)
    assert_same(result, resampled(AICSubsetSelector(), X[10:], NORMAL[10:], 30))


@pytest.mark.parametrize(("family", "y"), [("gaussian", NORMAL), ("poisson", COUNTS)])
def test_random_intercepts_draw_whole_groups_as_new_ones(family, y):
    site, plot = np.arange(80) // 10, np.arange(80) // 5
    y = y + (site % 3) + 2 * (plot % 2)
    selector, fits = AICSubsetSelector(family=family, random_intercepts=["plot", "site"]), []
    for rng in generators(2):
        rows = (10 * rng.integers(8, size=8)[:, None] + np.arange(10)).ravel()
        table = X[["a"]].iloc[rows].assign(site=site, plot=plot)
        fits.append(clone(selector).fit(table, np.asarray(y)[rows]))
    assert_matches(resampled(selector, X[["a"]].assign(site=site, plot=plot), y, 2), fits)


@pytest.mark.parametrize("formula", [None, "a + f", "a * f"])
@pytest.mark.parametrize("rare", ["first", "last"])
def test_a_lost_level_keeps_every_name_and_meaning(rare, formula):
    """A resample without the reference level must not report contrasts with another one."""
    levels = np.where(np.arange(80) < 2, rare, np.where(np.arange(80) % 2, "g", "h"))
    table, is_crossed = X[["a"]].assign(f=levels), formula == "a * f"
    means = pd.Series(levels).map({rare: 0.0, "g": 10.0, "h": 30.0})
    y = means + table["a"] * (5 + is_crossed * means) + 1e-3 * NORMAL
    selector = AICSubsetSelector(formula=formula)
    result, whole = resampled(selector, table, y, 60), selector.fit(table, y).coefficients()
    assert any(rows.min() >= 2 for rows in drawn_rows(80, 60))
    assert (result.n_failed, list(result.coefficients["name"])) == (0, list(whole["name"]))
    for key in ("lower", "upper"):
        assert_allclose(result.coefficients[key], whole["estimate"], atol=0.1)


def test_coefficients_of_different_links_are_not_pooled():
    families = ["gaussian", "gamma", "lognormal"]
    cars, y = CARS[["wt", "am"]], CARS["drat"]
    result = resampled(AICSubsetSelector(family=families, min_features=2), cars, y, 25)
    fits = fits_of(AICSubsetSelector(family=families, min_features=2), cars, y, drawn_rows(32, 25))
    shares = dict(zip(result.models["family"], 25 * result.models["frequency"], strict=True))
    assert shares == pytest.approx(Counter(fit.family_ for fit in fits))
    assert len(shares) == 3
    of_the_mean = [
        fit.intercept_ + (fit.variance_ / 2 if fit.family_ == "lognormal" else 0)
        for fit in fits
        if fit.family_ != "gaussian"
    ]
    assert result.coefficients["upper"][0] == pytest.approx(np.percentile(of_the_mean, 97.5))


def test_failed_resamples_are_counted_and_explained():
    y = np.where(np.arange(80) == 0, "rare", np.where(NORMAL > 0, "high", "low"))
    n_failed = sum(rows[0] > 0 for rows in drawn_rows(80, 10))
    with pytest.warns(UserWarning, match=f"{n_failed} of 10 resamples failed.*class 'rare'"):
        result = resampled(AICSubsetSelector(family="multinomial"), X[["a"]], y, 10)
    assert (result.n_resamples, result.n_failed) == (10, n_failed)
    assert result.models["frequency"].sum() == pytest.approx(1)


def test_ordinal_slopes_survive_a_lost_class():
    y = np.digitize(NORMAL, [0, NORMAL.max()])
    assert any(y[rows].max() < 2 for rows in drawn_rows(80, 6))
    selector = AICSubsetSelector(family="ordinal")
    fits = fits_of(selector, X[["a"]], y, drawn_rows(80, 6))
    assert_matches(resampled(selector, X[["a"]], y, 6), fits)


def test_it_is_an_error_if_every_resample_fails():
    with pytest.raises(ValueError, match=r"3 of 3 resamples failed.*No row of class"):
        resampled(AICSubsetSelector(family="multinomial"), X[["a"]][:20], np.arange(20), 3)


def test_unproved_resamples_are_counted_and_kept():
    noise = np.random.default_rng(1).normal(size=(200, 61))
    with pytest.warns(ConvergenceWarning, match=r"not proved in 2 of 2 resamples.*max_time"):
        result = resampled(AICSubsetSelector(max_time=1e-6), noise[:, 1:], noise[:, 0], 2)
    assert (result.n_failed, result.n_unproved) == (0, 2)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing", "dask"])
def test_any_backend_gives_the_same_result(backend):
    quine = pl.from_pandas(QUINE[["Eth", "Age", "Lrn"]])
    problems = [
        (AICSubsetSelector(groups=lambda name: name), X, NORMAL, 70),
        (AICSubsetSelector(family="poisson", formula="Eth + Age * Lrn"), quine, QUINE["Days"], 5),
    ]
    alone = [resampled(*problem) for problem in problems]
    if backend == "dask":
        distributed = pytest.importorskip("distributed")
        client = distributed.Client(processes=False, n_workers=1, dashboard_address=None)
    try:
        with joblib.parallel_config(backend=backend):
            for problem, expected in zip(problems, alone, strict=True):
                assert_same(resampled(*problem, n_jobs=2), expected)
    finally:
        if backend == "dask":
            client.close()


def test_progress_changes_no_result(capsys):
    quiet = resampled(AICSubsetSelector(verbose=1), X, NORMAL, 45)
    assert capsys.readouterr().err == ""
    assert_same(resampled(AICSubsetSelector(), X, NORMAL, 45, verbose=1), quiet)
    assert "resampling: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("selector", "options", "message"),
    [
        (make_pipeline(AICSubsetSelector()), {}, "pass that step"),
        (AICSubsetSelector(), {"n_resamples": 0}, "n_resamples"),
        (AICSubsetSelector(), {"n_jobs": 0}, "n_jobs"),
        (AICSubsetSelector(family="poisson"), {}, "^family='poisson' cannot describe y"),
    ],
)
def test_bad_input_is_refused_at_once(selector, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bootstrap_selection(selector, X, NORMAL, **options)


def test_intervals_cover_a_weak_effect_where_naive_ones_do_not():
    example = Path(__file__).parents[1] / "docs" / "examples" / "interval_coverage.py"
    shares = runpy.run_path(str(example))["simulate"]()
    assert shares["bootstrap"].min() > 0.9
    assert shares.loc[0.15, "naive"] < 0.6
    assert shares.loc[0.0, "naive, if selected"] < 0.7
