"""Awkward X, y and weights, in every container."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.preprocessing import OneHotEncoder
from support import DATA

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def data():
    """y depends on columns 0 and 2 alone."""
    rng = np.random.default_rng(3)
    X = rng.integers(-20, 20, size=(60, 4)).astype(float)
    return X, 1 + X[:, 0] - 0.5 * X[:, 2] + rng.normal(size=60)


@pytest.fixture
def mtcars():
    return pd.read_csv(DATA / "mtcars.csv")


def fit(X, y, sample_weight=None, **options):
    return AICSubsetSelector(**options).fit(X, y, sample_weight)


def named(X):
    return dict(zip("abcd", X.T, strict=True))


def assert_same_ranking(first, second, atol=1e-7):
    assert list(first.results_["terms"]) == list(second.results_["terms"])
    assert_allclose(first.results_["criterion"], second.results_["criterion"], rtol=0, atol=atol)


def test_the_variance_counts_in_k(mtcars):
    selector = fit(mtcars[["wt"]], mtcars.mpg)
    assert selector.results_["k"][0] == 3
    assert selector.aic_ == pytest.approx(166.0294, abs=1e-4)


def test_the_full_model_can_win(data):
    X, y = data
    assert fit(X[:, :3], y + X[:, 1]).support_.all()


@pytest.mark.parametrize("make", [np.array, sparse.csr_array, pd.DataFrame])
def test_the_empty_model_can_win(data, make):
    X, y = data
    noise = y - LinearRegression().fit(X, y).predict(X) + 5
    selector = fit(make(X), noise)
    assert selector.best_terms_ == ()
    assert_allclose(selector.predict(make(X)), np.full(60, 5))
    with pytest.warns(UserWarning, match="min_features"):
        assert selector.transform(make(X)).shape == (60, 0)


@pytest.mark.parametrize("extra", ["duplicate", "constant", "sum", "one-hot"])
def test_no_redundant_subset_is_ranked(data, extra):
    X, y = data
    added = {
        "duplicate": X[:, 0],
        "constant": np.full(60, 0.1),
        "sum": X[:, 0] + X[:, 2],
        "one-hot": np.eye(3)[np.arange(60) % 3],
    }
    X = np.column_stack([X, added[extra]])
    selector = fit(X, y, n_models="all")
    subsets = [np.flatnonzero(bits) for bits in np.ndindex(*[2] * X.shape[1])]
    centred = X - X[0]
    sound = [s for s in subsets if not len(s) or np.linalg.matrix_rank(centred[:, s]) == len(s)]
    firsts = {}
    for s in sound[::-1]:
        firsts.setdefault(
            ((centred[:, s] @ np.linalg.pinv(centred[:, s])).round(8) + 0).tobytes(), s
        )
    assert set(selector.results_["terms"]) == {tuple(f"x{j}" for j in s) for s in firsts.values()}
    assert selector.results_["weight"].sum() == pytest.approx(1)
    assert selector.best_terms_[:2] == ("x0", "x2")
    direct = LinearRegression().fit(X[:, selector.support_], y)
    assert_allclose(selector.coef_[selector.support_], direct.coef_)
    assert_allclose(selector.intercept_, direct.intercept_)
    assert not selector.coef_[~selector.support_].any()


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize(("scale", "shift"), [(1e150, 0), (1e-150, 0), (1e300, 0), (1 / 8, 1e9)])
def test_the_units_of_a_column_do_not_matter(data, column, scale, shift):
    X, y = data
    changed = X.copy()
    changed[:, column] = X[:, column] * scale + shift
    plain, selector = fit(X, y), fit(changed, y)
    assert_same_ranking(selector, plain)
    assert_allclose(selector.predict(changed), plain.predict(X), atol=1e-4)


@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_the_units_of_y_do_not_matter(data, scale):
    X, y = data
    plain, selector = fit(X, y), fit(X, y * scale)
    assert_allclose(selector.results_["delta"], plain.results_["delta"], atol=1e-7)
    assert_allclose(selector.coef_, plain.coef_ * scale)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "int64", "uint8", "bool", object])
def test_data_types(data, dtype):
    X, y = (data[0] > 0 if dtype == "bool" else data[0] + 20).astype(dtype), data[1]
    selector = fit(X, y)
    assert_same_ranking(selector, fit(X.astype(float), y))
    assert selector.transform(X).dtype == X.dtype


@pytest.mark.parametrize(
    "make",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.array,
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        pd.DataFrame,
        lambda X: pd.DataFrame(named(X), index=np.arange(60)[::-1]),
        lambda X: pd.DataFrame(named(X)).convert_dtypes(),
        lambda X: pd.DataFrame(named(X)).astype(object),
        lambda X: pd.DataFrame(named(X)).map(decimal.Decimal),
        lambda X: pd.DataFrame(named(X)).astype(pd.SparseDtype(float, 0)),
        lambda X: pd.DataFrame(named(X)).astype({"a": "int8", "c": "float32"}),
        lambda X: pd.DataFrame(named(X)).astype({"a": "int8", "c": "int64"}),
        lambda X: pl.DataFrame(named(X)),
        lambda X: pl.DataFrame(named(X)).cast({"a": pl.Int8, "c": pl.Int64}),
        lambda X: pl.DataFrame(named(X)).cast({"a": pl.Int16, "c": pl.Decimal(9, 2)}),
    ],
)
@pytest.mark.parametrize("weights", [None, np.arange(60) % 3])
@pytest.mark.parametrize("is_large", [False, True])
def test_containers(data, make, weights, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("sk_aic._design.table._SMALL_CELLS", 0)
    X, y = data
    plain, selector = fit(X, y, weights), fit(make(X), y, weights, estimator=LinearRegression())
    assert_allclose(selector.results_["criterion"], plain.results_["criterion"])
    assert_allclose(selector.predict(make(X)), plain.predict(X))
    assert_allclose(selector.estimator_.coef_, plain.coef_[plain.support_], rtol=1e-4)
    assert selector.transform(make(X)).shape == plain.transform(X).shape


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, lambda y: y.astype(object)])
def test_containers_of_y_and_weights(data, make):
    (X, y), weights = data, np.arange(60) % 3
    assert_same_ranking(fit(X, make(y), make(weights)), fit(X, y, weights))


def test_the_sparse_output_of_one_hot_encoder(mtcars):
    X = OneHotEncoder().fit_transform(mtcars[["cyl", "gear"]])
    selector = fit(X, mtcars.mpg)
    assert_same_ranking(selector, fit(X.toarray(), mtcars.mpg))
    assert selector.best_terms_[:2] == ("x0", "x1") and sparse.issparse(selector.transform(X))


def test_an_exact_fit_selects_the_smallest_exact_model(data):
    X = data[0] / 7
    with pytest.warns(UserWarning, match="fitted exactly by 'x1'") as caught:
        selector = fit(X, 2 * X[:, 1] + 1)
    assert len(caught) == 1 and selector.best_terms_ == ("x1",)
    assert_allclose([selector.intercept_, *selector.coef_], [1, 0, 2, 0, 0])
    assert (np.diff(selector.results_["k"][:8]) >= 0).all()


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9])
def test_a_constant_y(data, value):
    with pytest.warns(UserWarning, match="y is constant") as caught:
        selector = fit(data[0], np.full(60, value))
    assert len(caught) == 1 and selector.best_terms_ == ()
    assert_allclose(selector.predict(data[0]), value)


def test_aicc_leaves_out_models_too_large_for_it():
    cement = pd.read_csv(DATA / "cement.csv").head(6)
    selector = fit(cement.drop(columns="y"), cement.y, criterion="aicc")
    assert selector.best_terms_ == ("x4",)
    assert selector.criterion_value_ == pytest.approx(51.2, abs=0.05)


def test_sizes_are_capped_where_the_full_model_is_saturated():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10, 11)), rng.normal(size=10)
    with pytest.warns(UserWarning, match='max_features.*"ebic"') as caught:
        selector = fit(X, y)
    assert len(caught) == 1
    assert selector.max_features_ == 4 == max(map(len, selector.results_["terms"]))
    assert fit(X, y, max_features=2).max_features_ == 2


def test_plain_aic_warns_about_a_large_model(data):
    X, y = data[0][:8], data[1][:8]
    with pytest.warns(UserWarning, match='"aicc"'):
        fit(X, y)
    assert fit(X, y, criterion="aicc").best_terms_ == ("x0", "x2")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "column",
    [
        lambda x: [np.nan, *x[1:]],
        lambda x: [-np.inf, *x[1:]],
        lambda x: pd.Series([None, *x[1:]], dtype=object),
        lambda x: pd.array([pd.NA, *x[1:]], dtype="Int64"),
        lambda x: pd.array([pd.NA, *(x[1:] > 0)], dtype="boolean"),
        lambda x: [None, *np.where(x[1:] > 0, "u", "v")],
        lambda x: pd.array([pd.NA, *np.where(x[1:] > 0, "u", "v")], dtype="string"),
        lambda x: pd.Categorical([None, *np.sign(x[1:])]),
    ],
)
def test_a_missing_value_is_refused_by_name(data, column, family):
    X, y = pd.DataFrame(named(data[0])), data[1] > 0
    with pytest.raises(ValueError, match=r"missing value or infinity in 'b', 'd'\."):
        fit(X.assign(b=column(data[0][:, 1]), d=column(data[0][:, 3])), y, family=family)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int64, pl.Boolean, pl.String])
def test_a_polars_null_is_refused_by_name(data, dtype):
    X = pl.DataFrame(named(data[0])).with_columns(b=pl.Series([None, 0, 1] * 20).cast(dtype))
    with pytest.raises(ValueError, match=r"infinity in 'b'\."):
        fit(X, data[1])


@pytest.mark.parametrize("make", [np.array, sparse.csr_array, np.ma.masked_invalid, pd.DataFrame])
def test_nan_matters_only_where_it_is_read(data, make):
    X, y = data
    selector, dropped, used = fit(make(X), y), X.copy(), X.copy()
    dropped[0, 1] = used[0, 2] = np.nan
    assert_array_equal(selector.predict(make(dropped)), selector.predict(make(X)))
    assert selector.transform(make(dropped)).shape == (60, 2)
    with pytest.raises(ValueError, match=r"NaN.*'x2'"):
        selector.predict(make(used))
    with pytest.raises(ValueError, match=r"NaN.*'x1'"):
        fit(make(dropped), y)


def test_a_dropped_column_may_hold_anything_at_predict(data):
    X = pd.DataFrame(named(data[0]))
    selector = fit(X, data[1])
    assert_allclose(selector.predict(X.assign(b="text", d=None)), selector.predict(X))


@pytest.mark.parametrize("weight_type", ["frequency", "precision"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_zero_weight_deletes_its_row(data, weight_type, family):
    X = pd.DataFrame(named(data[0])).assign(d=["only", *["u", "v"] * 29, "u"])
    y, weights = np.ceil(np.exp(data[1] / 10)), np.arange(60) % 3
    X.loc[0, "a"] = y[0] = np.nan
    options, kept = {"weight_type": weight_type, "family": family}, weights > 0
    assert_same_ranking(
        fit(X, y, weights, **options), fit(X[kept], y[kept], weights[kept], **options)
    )


def test_a_frequency_weight_repeats_its_row(data):
    (X, y), weights = data, np.arange(60) % 4
    repeated = fit(X.repeat(weights, axis=0), y.repeat(weights), criterion="aicc")
    assert_same_ranking(fit(X, y, weights, criterion="aicc"), repeated)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.full(60, 1 / 60), 'weight_type="precision"'),
        (np.full(60, 1e-12), 'weight_type="precision"'),
        (np.full(60, -1), "sample_weight.*negative"),
        (np.full(60, np.nan), "sample_weight.*finite"),
        (np.zeros(60), "sample_weight.*zero"),
        (np.ones(59), "sample_weight has the shape"),
        ("a", "sample_weight must hold numbers"),
    ],
)
def test_bad_weights(data, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(*data, weights)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        (None, ["yes", "no"] * 30, 'family="binomial"'),
        (None, pd.Categorical(["yes", "no"] * 30), 'family="binomial"'),
        (None, np.ones((60, 2)), "one target at a time"),
        (None, [1.0, None] * 30, "y contains NaN.*row 1"),
        (None, pd.array([1, pd.NA] * 30, dtype="Int64"), "y contains NaN"),
        (None, [np.inf, 1] * 30, "y contains NaN.*infinity"),
        ("poisson", np.zeros(60), "all zero"),
        ("poisson", [-1, 1] * 30, "negative count -1"),
        ("poisson", [0.5, 1] * 30, "fractional counts"),
        ("negative_binomial", [0.5, 1] * 30, "fractional counts"),
        ("binomial", ["a"] * 60, "one class"),
        ("binomial", [0, 1, 2] * 20, 'family="multinomial"'),
        ("binomial", ["a", None] * 30, "missing value"),
        ("binomial", np.array(["a", 1] * 30, dtype=object), "mixes text with numbers"),
        ("binomial", [0.25, 0.5] * 30, "trials as sample_weight"),
        ("gamma", [0, 1] * 30, "positive but holds 0"),
        ("lognormal", [-1, 1] * 30, "positive but holds -1"),
    ],
)
def test_impossible_responses(data, family, y, message):
    with pytest.raises(ValueError, match=message):
        fit(data[0], y, family=family)


def test_poisson_regressor_takes_fractional_counts_with_a_warning(data):
    X, y = data[0], np.exp(data[1] / 10)
    with pytest.warns(UserWarning, match="fractional counts"):
        selector = fit(
            X, y, estimator=PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-9)
        )
    assert_allclose(selector.coef_[selector.support_], selector.estimator_.coef_, rtol=1e-6)


def cars(mtcars, cyl, make=pd.DataFrame):
    return make({"cyl": cyl} | mtcars[["wt", "hp", "disp"]].to_dict("list"))


@pytest.mark.parametrize(
    ("column", "make", "coded"),
    [
        (lambda c: c.astype(str), pd.DataFrame, "68"),
        (lambda c: c.astype(str).astype(object), pd.DataFrame, "68"),
        (lambda c: pd.Categorical(c, [8, 4, 6]), pd.DataFrame, "46"),
        (lambda c: pd.Categorical(c, [2, 6, 5, 4, 8]), pd.DataFrame, "48"),
        (lambda c: [*map(str, c)], pl.DataFrame, "68"),
        (lambda c: pl.Series([*map(str, c)], dtype=pl.Categorical), pl.DataFrame, "68"),
        (lambda c: pl.Series([*map(str, c)], dtype=pl.Enum([*"8264"])), pl.DataFrame, "64"),
    ],
)
def test_a_categorical_column_is_one_term(mtcars, column, make, coded):
    X = cars(mtcars, column(mtcars.cyl), make)
    selector = fit(X, mtcars.mpg)
    assert selector.best_terms_ == ("cyl", "wt", "hp") and selector.results_["k"][0] == 6
    assert selector.aic_ == pytest.approx(154.4692, abs=1e-4)
    levels = [f"cyl[{level}]" for level in coded]
    assert list(selector.coefficients()["name"]) == ["(Intercept)", *levels, "wt", "hp"]
    assert list(selector.transform(X).dtypes) == list(X.dtypes)[:3]
    assert selector.predict(X[:1]) == pytest.approx(21.60851, abs=1e-5)


def test_an_unseen_level_is_refused_only_in_a_selected_term(mtcars):
    X = cars(mtcars, mtcars.cyl.astype(str))
    with pytest.raises(ValueError, match="'cyl' has the level '12'"):
        fit(X, mtcars.mpg, handle_unknown="error").predict(X.assign(cyl="12"))
    without = fit(X, mtcars.mpg, candidates=[["wt"]])
    assert_array_equal(without.predict(X.assign(cyl="12")), without.predict(X))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"id{i}" for i in range(60)], "identifier"),
        ([f"{i / 7:.2f}" for i in range(60)], "numbers stored as text"),
        ([f"{i % 20},000" for i in range(59)] + ["?"], r"numbers stored as text \(but '\?'"),
        ([datetime.date(2020, 1, 1 + i % 3) for i in range(60)], "dates"),
        ([datetime.datetime(2020, 1, 1 + i % 3) for i in range(60)], "dates"),
        ([datetime.timedelta(i) for i in range(60)], "dates or times"),
    ],
)
def test_a_column_that_is_no_predictor(data, make, values, cause):
    with pytest.raises(ValueError, match=f"Column 'odd' .*{cause}"):
        fit(make(named(data[0]) | {"odd": values}), data[1])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1.0, "u"], [2.0, "v"]] * 30, "'x1' holds text.*data frame"),
        (np.arange(60.0), "Reshape your data"),
        (pd.DataFrame(index=range(60)), "X is empty"),
        (pd.DataFrame(np.eye(60, 2), columns=["a", "a"]), "'a'"),
        (pl.DataFrame({"a": range(60)}).lazy(), "collect"),
    ],
)
def test_an_unusable_x(data, X, message):
    with pytest.raises(ValueError, match=message):
        fit(X, data[1])


def test_columns_in_another_order_are_refused_at_predict(data):
    X = pd.DataFrame(named(data[0]))
    with pytest.raises(ValueError, match="same order"):
        fit(X, data[1]).predict(X.iloc[:, ::-1])
