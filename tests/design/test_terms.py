"""groups, formula, offset and the constraints: what the terms are, and which subsets count."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from statsmodels.genmod.families import Poisson
from support import DATA

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("error:::sk_aic")


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.uniform(1, 3, size=(120, 4)), columns=[*"abcd"])
    frame["g"] = rng.choice(["u", "v", "w"], 120)
    signal = 3 * frame.a * frame.b + 4 * np.log(frame.c) + 2 * (frame.g == "v") * frame.a
    return frame.assign(y=signal + rng.normal(size=120) / 2)


@pytest.fixture
def insurance():
    table = pd.read_csv(DATA / "insurance.csv", dtype={"District": str})
    return table.assign(exposure=np.log(table.pop("Holders")))


def fit(frame, columns="abcd", **options):
    return AICSubsetSelector(n_models="all", **options).fit(frame[[*columns]], frame.y)


def ranked(selector):
    return {"".join(terms) for terms in selector.results_["terms"]}


def assert_scores_match_statsmodels(selector, frame):
    for terms, aic in zip(selector.results_["terms"], selector.results_["criterion"], strict=True):
        assert aic == pytest.approx(smf.ols("+".join(["y ~ 1", *terms]), frame).fit().aic + 2)


@pytest.mark.parametrize(
    "groups",
    [
        ["ac", "b", "ac", "d"],
        np.array(["ac", "b", "ac", "d"]),
        pd.Series(["ac", np.nan, "ac", np.nan]),
        {"ac": ["a", "c"]},
        {"ac": [2, 0]},
        lambda name: "ac" if name in "ac" else name,
    ],
)
def test_grouped_columns_move_together(frame, groups):
    selector = fit(frame, groups=groups)
    assert list(selector.term_names_) == ["ac", "b", "d"] and len(ranked(selector)) == 8
    assert selector.best_terms_ == ("ac", "b")
    assert_array_equal(selector.support_, [True, True, True, False])
    direct = LinearRegression().fit(frame[[*"abc"]], frame.y)
    assert_allclose(selector.coef_, [*direct.coef_, 0])
    assert_allclose(selector.predict(frame[[*"abcd"]]), direct.predict(frame[[*"abc"]]))


def test_a_group_may_hold_a_categorical_column(frame):
    selector = fit(frame, "gbac", groups={"ga": ["g", "a"]}, always_include=["a"])
    direct = smf.ols("y ~ g + a + b + c", frame).fit()
    assert len(ranked(selector)) == 4 and selector.aic_ == pytest.approx(direct.aic + 2)
    assert_allclose(selector.predict(frame[[*"gbac"]]), direct.fittedvalues)


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({"always_include": "d"}, lambda s: "d" in s),
        ({"always_include": np.array([1, -1])}, lambda s: "b" in s and "d" in s),
        ({"always_include": ["d"], "max_features": 2}, lambda s: "d" in s and len(s) <= 2),
        ({"min_features": 2, "max_features": 3}, lambda s: 2 <= len(s) <= 3),
        ({"max_features": 0}, lambda s: not s),
        ({"requires": {"a": "d"}}, lambda s: "a" not in s or "d" in s),
        ({"requires": {0: [1], 1: [0]}}, lambda s: ("a" in s) == ("b" in s)),
        ({"exclusive": ["a", "b"]}, lambda s: "ab" not in s),
        ({"exclusive": [["a", "b"], [1, 2]]}, lambda s: "ab" not in s and "bc" not in s),
        ({"exclusive": [{"a", "b"}], "always_include": "b"}, lambda s: s.startswith("b")),
        ({"candidates": [[], ["b", "a"], "c", [0, 1]]}, lambda s: s in ("", "ab", "c")),
        ({"candidates": [["a"], []], "always_include": "d"}, lambda s: s in ("ad", "d")),
    ],
)
def test_constraints_leave_exactly_the_allowed_subsets(frame, options, is_allowed):
    selector = fit(frame, **options)
    subsets = ["".join(s) for size in range(5) for s in itertools.combinations("abcd", size)]
    assert ranked(selector) == set(filter(is_allowed, subsets))
    assert selector.results_["weight"].sum() == pytest.approx(1)
    assert_scores_match_statsmodels(selector, frame)


def test_a_redundant_candidate_is_left_out_with_a_warning(frame):
    with pytest.warns(UserWarning, match=r"candidates.*\('a', 'd'\)"):
        selector = fit(frame.assign(d=frame.a), candidates=[["a", "d"], ["b"]])
    assert ranked(selector) == {"b"}


@pytest.mark.parametrize("compute_weights", [False, True])
@pytest.mark.parametrize("constant", [1.0, "u"])
def test_a_constant_column_in_a_candidate_of_a_glm(insurance, constant, compute_weights):
    X = insurance[["exposure", "Age"]].assign(constant=constant)
    options = {"family": "poisson", "compute_weights": compute_weights}
    with pytest.warns(UserWarning, match="candidates holds subsets that were left out"):
        selector = AICSubsetSelector(candidates=[[0], [0, 1, 2]], **options).fit(
            X, insurance.Claims
        )
    assert list(selector.results_["terms"]) == [("exposure",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"always_include": ["z"]}, "always_include names 'z'"),
        ({"always_include": [4]}, "always_include has the index 4"),
        ({"always_include": [True, False, False, False]}, "always_include names True"),
        ({"always_include": [*"ab"], "max_features": 1}, "always_include.*max_features"),
        ({"always_include": [*"ab"], "exclusive": [*"ab"]}, "exclusive.*contradict"),
        ({"requires": {"z": "a"}}, "requires names 'z'"),
        ({"exclusive": [["a", "z"]]}, "exclusive names 'z'"),
        ({"candidates": [["z"]]}, "candidates names 'z'"),
        ({"candidates": []}, "candidates is empty"),
        ({"candidates": 3}, "candidates must be a list of subsets"),
        ({"candidates": [["a"]], "requires": {"a": "b"}}, r"candidates holds \['a'\]"),
        ({"min_features": 5}, "min_features=5"),
        ({"groups": [0, 1]}, "groups must be one label for each of the 4"),
        ({"groups": {"p": "z"}}, "groups names 'z'"),
        ({"groups": {"p": "a", "q": "a"}}, "groups puts 'a' in both"),
        ({"groups": {"b": "a"}}, "groups uses 'b'"),
        ({"offset": "z"}, "offset names 'z'"),
        ({"offset": "a", "always_include": "a"}, "always_include names the offset"),
        ({"offset": "a", "formula": "a + b"}, "offset 'a' cannot also"),
        ({"formula": "y ~ a"}, "formula.*without '~'"),
        ({"formula": "a + z"}, "formula.*z"),
        ({"formula": ". - z"}, "formula names 'z', which is no column"),
        ({"formula": "a + `b c`"}, "formula names 'b c', which is no column"),
        ({"formula": "a + (b"}, "formula.*cannot be evaluated"),
        ({"formula": "a + np.log(b b)"}, "formula.*cannot be evaluated"),
        ({"formula": "a - 1"}, "fit_intercept=False"),
        ({"formula": "a + 2:b"}, "scales a term"),
        ({"formula": "1"}, "no term"),
        ({"formula": "np.log(a - 2)"}, r"NaN.*'np.log\(a - 2\)'"),
    ],
)
def test_bad_terms(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fit(frame, **options)


def test_forced_terms_must_add_something(frame):
    with pytest.raises(ValueError, match=r"always_include.*'d'.*constant"):
        fit(frame.assign(d=1), always_include="d")
    with pytest.raises(ValueError, match=r"always_include.*dependent.*'a', 'd'"):
        fit(frame.assign(d=-frame.a), always_include=[*"ad"])


@pytest.mark.parametrize(
    ("formula", "count"),
    [
        ("a * b + np.log(c)", 10),
        ("a * g + d", 10),
        ("(a + b + g) ** 2", 18),
        ("a * b * g", 19),
        ("a + I(a ** 2) + C(g)", 8),
        ("bs(c, df=4) + a", 4),
        ("center(a) * b", 5),
        ("C(g, Sum) * a + C(d > 2)", 10),
        ("bs(a, df=3) * g + b", 10),
    ],
)
def test_formula(frame, formula, count):
    selector = fit(frame, "abcdg", formula=formula)
    assert len(selector.results_["terms"]) == count
    assert_scores_match_statsmodels(selector, frame)
    direct = smf.ols("y ~ " + "+".join(selector.best_terms_), frame).fit()
    stored = pickle.dumps(selector)
    assert b"formulaic" not in stored and b"pandas" not in stored
    restored = pickle.loads(stored)
    assert_allclose(restored.predict(frame[[*"abcdg"]][:2]), direct.fittedvalues[:2])


@pytest.mark.parametrize(
    "term",
    ["poly(c, 2)", "cr(c, df=4)", "scale(c)", "c.clip(0, 2)", "{c + 1}", "log(c)", "C(c > 2)"],
)
def test_a_transformation_is_replayed_as_it_was_fitted(frame, term):
    X = frame[[*"abc"]]
    selector = fit(frame, "abc", formula=term, min_features=1)
    assert_array_equal(selector.support_, [False, False, True])
    assert_allclose(selector.predict(X[:3]), selector.predict(X)[:3])
    assert selector.score(X, frame.y) == pytest.approx(selector.results_["r2"][0])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_support_marks_the_columns_that_the_winning_terms_read(frame, make):
    X = make(frame[[*"abcdg"]].to_dict("list"))
    selector = AICSubsetSelector(formula="a * b + np.log(c) + d + g + a:g").fit(X, frame.y)
    assert selector.best_terms_ == ("a", "b", "np.log(c)", "g", "a:b", "a:g")
    assert list(selector.transform(X).columns) == [*"abcg"]
    assert "a:g[v]" in selector.coefficients()["name"]
    holed = make(frame[[*"abcdg"]].assign(d=np.nan).to_dict("list"))
    assert_allclose(selector.predict(holed), selector.predict(X))


def test_a_dot_stands_for_every_column_but_the_offset(frame):
    selector = fit(frame, formula=".**2", offset="d")
    assert list(selector.term_names_) == ["a", "b", "c", "a:b", "a:c", "b:c"]


def test_a_column_may_share_its_name_with_a_function_or_an_argument(frame):
    frame = frame.rename(columns={"a": "C", "b": "df", "c": "Sepal.Length"})
    formula = "C + C(g) + bs(df, df=3) + np.log(Sepal.Length)"
    selector = fit(frame, ["C", "df", "Sepal.Length", "g"], formula=formula)
    assert selector.best_terms_ == tuple(formula.split(" + ")) and selector.support_.all()


def test_a_spline_outside_its_range(frame):
    beyond = frame[["a"]] + 5
    with pytest.raises(ValueError, match=r"bs\(a, df=4\).*extrapolation"):
        fit(frame, "a", formula="bs(a, df=4)").predict(beyond)
    selector = fit(frame, "a", formula="bs(a, df=3, extrapolation='extend')")
    cubic = np.polynomial.Polynomial.fit(frame.a, frame.y, 3)
    assert_allclose(selector.predict(beyond), cubic(beyond.a))


def test_formula_on_an_array(frame):
    X = frame[[*"abc"]].to_numpy()
    selector = AICSubsetSelector(formula="x0 * x1 + x2").fit(X, frame.y)
    assert_allclose(selector.predict(X), smf.ols("y ~ a * b + c", frame).fit().fittedvalues)


@pytest.mark.parametrize("name", ["size (m²)", "a.b", "T.x", "p:q"])
def test_formula_with_a_quoted_name(frame, name):
    frame = frame.rename(columns={"b": name})
    selector = fit(frame, ["a", name, "c"], formula=f"`{name}` + c + np.log(`{name}`)")
    assert_array_equal(selector.support_, [False, True, True])
    assert selector.score(frame[["a", name, "c"]], frame.y) == pytest.approx(
        selector.results_["r2"][0]
    )


def test_forcing_an_interaction_forces_its_lower_order_terms(frame):
    selector = fit(frame, formula="a * d + b", always_include="d:a")
    assert ranked(selector) == {"ada:d", "adba:d"}


def test_a_categorical_interaction_needs_its_lower_order_terms(frame):
    with pytest.raises(ValueError, match="lower-order term 'g'"):
        fit(frame, "ag", formula="a + a:g")


def test_an_unseen_level_in_a_formula(frame):
    frame = frame.assign(a=frame.a.round())
    selector = fit(frame, "ag", formula="C(a) + g", handle_unknown="error")
    with pytest.raises(ValueError, match="'g' has the level 'z'"):
        selector.predict(frame[[*"ag"]].assign(g="z"))
    with pytest.raises(ValueError, match="'a' has the level 9"):
        selector.predict(frame[[*"ag"]].assign(a=9))


def test_without_an_intercept(frame):
    estimator = LinearRegression(fit_intercept=False)
    selector = fit(frame, "agb", estimator=estimator, min_features=3)
    direct = smf.ols("y ~ 0 + g + a + b", frame).fit()
    assert selector.aic_ == pytest.approx(direct.aic + 2) and selector.intercept_ == 0
    assert_allclose(selector.predict(frame[[*"agb"]]), direct.fittedvalues)


@pytest.mark.parametrize("options", [{"offset": "b"}, {"offset": 1}])
def test_a_gaussian_offset_is_subtracted_from_y(frame, options):
    selector, plain = fit(frame, **options), fit(frame.assign(y=frame.y - frame.b), "acd")
    assert_allclose(selector.results_["criterion"], plain.results_["criterion"])
    X = frame[[*"abcd"]]
    assert_allclose(selector.predict(X), plain.predict(frame[[*"acd"]]) + frame.b)
    assert_allclose(selector.predict(X), X @ selector.coef_ + selector.intercept_)


@pytest.mark.parametrize("formula", [None, "District + Group + Age"])
def test_the_offset_follows_x_through_cross_validation(insurance, formula):
    X, y = insurance.drop(columns="Claims"), insurance.Claims
    selector = AICSubsetSelector(family="poisson", offset="exposure", formula=formula)
    folds, expected = KFold(3, shuffle=True, random_state=0), np.empty(len(y))
    for train, test in folds.split(X):
        known, new = insurance.iloc[train], insurance.iloc[test]
        model = "Claims ~ " + "+".join(selector.fit(X.iloc[train], y[train]).best_terms_)
        direct = smf.glm(model, known, family=Poisson(), offset=known.exposure).fit()
        expected[test] = direct.predict(new, offset=new.exposure)
    assert_allclose(cross_val_predict(selector, X, y, cv=folds), expected, rtol=1e-6)
