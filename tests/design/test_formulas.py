"""What a formula's factors evaluate to, in every kind of frame, and what is refused."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from support import read

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("error:::sk_aic")

N = 150


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    columns = {
        "x": rng.uniform(1, 3, N),
        "z": rng.normal(size=N),
        "k": rng.integers(0, 4, N),
        "am": rng.random(N) > 0.5,
        "vs": rng.random(N) > 0.5,
        "g": rng.choice(["four", "five", "six"], N),
        "h": rng.choice(["four", "__other__", "__x"], N),
        "id": [f"{'ABC'[i % 3]}-{i}" for i in range(N)],
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, N), "D"),
        "wt (t)": rng.uniform(1, 5, N),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def y(X):
    return X.x + np.random.default_rng(1).normal(size=N)


def largest(formula, X, y, **options):
    count = len(AICSubsetSelector(formula=formula, **options).fit(X, y).term_names_)
    return AICSubsetSelector(formula=formula, min_features=count, **options).fit(X, y)


def assert_fits(selector, X, y, matrix):
    """As least squares on `matrix`, for all rows together and for a row alone."""
    matrix = np.asarray(matrix, dtype=float)
    fitted = matrix @ np.linalg.lstsq(matrix, y)[0]
    misfit = len(y) * np.log(2 * np.pi * np.e * np.mean((y - fitted) ** 2))
    assert selector.aic_ == pytest.approx(misfit + 2 * np.linalg.matrix_rank(matrix) + 2)
    restored = pickle.loads(pickle.dumps(selector))
    assert_allclose(restored.predict(X), fitted)
    assert_allclose(restored.predict(X[7:8]), fitted[7:8])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    "formula",
    [
        "I(am & vs) + I(~am) + I(~vs * x)",
        "I((am | vs) & (x > 2)) + I((x > 2) ^ (z > 0))",
        "I(k & 1) + I(k.astype(str) == '2')",
        "g.str.startswith('f') + I(g == h)",
        "g.map({'four': 4, 'five': 5, 'six': 6})",
        "I(g + k.astype(str))",
        "id.str[0]",
        "C(date.dt.month) + I(date > '2021-01-01')",
        "Q('wt (t)') * x + np.log(Q('wt (t)'))",
        "I((x + z) * x**2) + I([v**3 for v in x])",
        "I(center(x) * center(z)) + I(center(x)**2)",
        "bs(x, df=5, include_intercept=True) + cr(z, df=4)",
        "C(g, contr.treatment('six')) * C(k, contr.poly)",
        "hashed(g, levels=7)",
        "(x + z + k + am) ^ 3",
    ],
)
def test_it_means_what_it_does_in_formulaic(X, y, formula, make):
    assert_fits(largest(formula, make(X), y), make(X), y, formulaic.model_matrix(formula, X))


def test_booleans_and_integers_do_arithmetic_as_numbers(X, y):
    X = X.assign(k=X.k * 10**10)
    expected = [np.ones(N), X.am * 1 + X.vs, (X.k / 10**10) ** 2]
    assert_fits(largest("I(am + vs) + I(k * k)", X, y), X, y, np.transpose(expected))


@pytest.mark.parametrize("dtype", [bool, int, object, "boolean", "bool[pyarrow]"])
def test_logic_on_any_type_of_flag(X, y, dtype):
    flags = X[["am", "vs"]].astype(dtype).set_axis(["x0", "x1"], axis=1)
    for data in (flags, flags.to_numpy(dtype=int if dtype is int else bool)):
        selector = largest("I(x0 & x1)", data, y)
        assert_fits(selector, data, y, np.column_stack([np.ones(N), X.am & X.vs]))


def test_an_ordered_category_compares_in_its_declared_order(X, y):
    order = ["three", "four", "five", "six"]
    X = X.assign(g=pd.Categorical(X.g, order, ordered=True))
    selector = largest("I(g > 'four')", X, y)
    assert_fits(selector, X, y, np.column_stack([np.ones(N), X.g != "four"]))
    assert_allclose(selector.predict(X.assign(g="three")), y[X.g == "four"].mean())


def test_text_that_a_formula_reads_is_not_kept(X, y):
    assert b"A-99" not in pickle.dumps(largest("id.str[0]", X, y))


@pytest.mark.parametrize("formula", ["h", "C(h)", "C(h, contr.sum)", "h * x"])
def test_a_level_that_starts_with_underscores_counts(X, y, formula):
    expected = formulaic.model_matrix(formula, X.assign(h=X.h.str.strip("_")))
    assert_fits(largest(formula, X, y), X, y, expected)


def test_a_spline_keeps_every_column_without_an_intercept(X, y):
    formula = "bs(x, df=5, include_intercept=True)"
    selector = largest(formula, X, y, estimator=LinearRegression(fit_intercept=False))
    assert len(selector.coef_) == 5
    assert_fits(selector, X, y, formulaic.model_matrix(f"0 + {formula}", X))


@pytest.mark.parametrize(
    "factor",
    [
        "I(x - x.mean())",
        "I(center(x) * center(x))",
        "I(1e9 + x - np.mean(x))",
        "I(x / x.max())",
        "C(x > x.median())",
        "x.clip(0, 9 * x.mean())",
        "I(z.where(z.abs() < 9, z.median()))",
        "I(x.duplicated() + x)",
        "I(x.groupby(g).transform('mean'))",
        "I(g.map(g.value_counts()))",
        "I(x * len(x))",
        "x.rank()",
        "x.cumsum()",
        "lag(x)",
    ],
)
def test_a_factor_that_depends_on_other_rows_is_refused(X, y, factor):
    with pytest.raises(ValueError, match=r"depends on the other rows.*I\(center\(x\)\*\*2\)"):
        AICSubsetSelector(formula=f"z + {factor}").fit(X, y)


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize(
    "factor", ["C(np.log(k - 0.5))", "np.log(k)", "C(np.where(k > 0, g, None))"]
)
def test_a_factor_without_a_value_is_refused_with_its_row(X, y, factor, missing):
    row = (X.k == 0).argmax()
    with pytest.raises(ValueError, match=f"NaN.*first in row {row}. Change that factor"):
        AICSubsetSelector(formula=factor, missing=missing).fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        largest(factor, X[X.k > 0], y[X.k > 0]).predict(X)


@pytest.mark.parametrize(
    ("formula", "way_out"),
    [
        *[(f, r"I\(x\*\*2\)") for f in ("I(x^2)", "I((x+z)^2)", "{x^2}", "I(k^k)", "I(2^k)")],
        *[(f, r"I\(x\*\*2\)") for f in ("x + x^2", "x**2", "log(x)^2", "(x)^2")],
        ("x + offset(log(z))", "name that in offset="),
        *[(f"x + {f}", r"random_intercepts=\['g'\]") for f in ("(1|g)", "(z | g)", "(1+z||g)")],
        ("factor(k)", r"C\(\)"),
    ],
)
def test_notation_from_r_is_refused_with_the_way_out(X, y, formula, way_out):
    with pytest.raises(ValueError, match=way_out):
        AICSubsetSelector(formula=formula).fit(X, y)


@pytest.mark.parametrize("formula", [None, "a + `x 1`"])
def test_a_name_is_not_matched_with_its_spaces_removed(X, y, formula):
    X = X[["x", "z"]].set_axis(["a", "x 1"], axis=1)
    with pytest.raises(ValueError, match="always_include names 'x1', which is no term"):
        AICSubsetSelector(formula=formula, always_include=["x1"]).fit(X, y)
    selector = AICSubsetSelector(formula=formula, always_include=["x 1"]).fit(X, y)
    assert selector.best_terms_ == ("a", "x 1")


@pytest.mark.parametrize("reference", ["x/z", "x - k", "x + z", "x * z"])
def test_a_formula_is_not_the_name_of_a_term(X, y, reference):
    with pytest.raises(ValueError, match="which is no term"):
        AICSubsetSelector(formula="x * z", always_include=[reference]).fit(X, y)


def test_a_column_may_not_have_the_name_of_another_term(X, y):
    with pytest.raises(ValueError, match="two terms called 'x:z'"):
        AICSubsetSelector(formula="x * z + `x:z`").fit(X.rename(columns={"k": "x:z"}), y)


def test_a_column_may_be_called_np(X, y):
    renamed = X.rename(columns={"x": "np"})
    assert_fits(largest("np.log(np)", renamed, y), renamed, y, np.log(X[["x"]]).assign(one=1))


@pytest.mark.parametrize("formula", [".**4", "(. - x0)^4 - x1", ".*.*.*.", "(.**2):(.**2)"])
def test_a_huge_formula_is_refused_before_it_is_expanded(formula):
    """Expanded in full, each takes a million products or more."""
    term, products = formulaic.parser.types.Term, []
    multiply = term.__mul__
    with (
        patch.object(term, "__mul__", lambda a, b: products.append(None) or multiply(a, b)),
        pytest.raises(ValueError, match=r"formula.*10,000"),
    ):
        AICSubsetSelector(formula=formula).fit(np.eye(60, 45), np.arange(60))
    assert len(products) < 50_000


def test_a_power_gives_formulaics_terms_in_its_order(X, y):
    formula = "(k + x + z:am + vs) ** 3 - x:k"
    names = AICSubsetSelector(formula=formula, max_features=1).fit(X, y).term_names_
    assert list(names) == [str(term) for term in formulaic.Formula(formula)][1:]


def test_threads_never_take_an_unseen_level_for_the_reference():
    cars = read("mtcars")
    selector = largest("C(cyl) + wt", cars, cars.mpg, handle_unknown="error")

    def is_refused(i):
        with warnings.catch_warnings():  # the caller's own, which race with each other
            warnings.simplefilter("ignore")
            try:
                selector.predict(cars.assign(cyl=4 + i % 2))
            except ValueError:
                return True
        return False

    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_refused, range(60))) == [False, True] * 30
