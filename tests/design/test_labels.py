"""Labels of rows, columns and levels that disagree, and the containers that carry them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from support import prose, read

from sk_aic import AICSubsetSelector

pytestmark = pytest.mark.filterwarnings("error", "ignore:X (has|does not have valid) feature names")

CARS = read("mtcars")
X, y = CARS[["wt", "hp", "disp"]], CARS.mpg
MIXED = CARS[["wt", "hp"]].assign(cyl=CARS.cyl.astype(str).astype("category"))


def fit(X, y, sample_weight=None, **options):
    return AICSubsetSelector(**options).fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "index",
    [X.index, X.index.astype(str), pd.MultiIndex.from_product([range(8), [*"abcd"]])],
)
def test_rows_in_another_order_are_refused_and_both_ways_out_work(index):
    shuffled, target = X.set_axis(index).sort_values("wt"), y.set_axis(index)
    for call in (fit, fit(X, y).score):
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\].*y\.to_numpy\(\)"):
            call(shuffled, target)
    assert fit(shuffled, target.loc[shuffled.index]).aic_ == pytest.approx(156.6523, abs=1e-4)
    assert fit(shuffled, target.to_numpy()).best_terms_ == ()


@pytest.mark.parametrize(("data", "first"), [(X, "X"), (X.to_numpy(), "y")])
def test_weights_in_another_order_are_refused(data, first):
    with pytest.raises(ValueError, match=rf"sample_weight\.loc\[{first}\.index\]"):
        fit(data, y, CARS.carb[::-1])


def test_repeated_labels_cannot_be_paired_by_label():
    with pytest.raises(ValueError, match="make the labels unique"):
        fit(X.set_axis(X.index // 2), y.set_axis(X.index[::-1] // 2))


@pytest.mark.parametrize(
    "index",
    [
        X.index + 1,
        pd.date_range("2020", periods=32),
        pd.MultiIndex.from_product([range(8), [*"abcd"]]),
    ],
)
def test_other_labels_altogether_are_paired_by_position(index):
    assert fit(X.set_axis(index), y).aic_ == pytest.approx(156.6523, abs=1e-4)


def test_groups_indexed_in_another_order_are_refused():
    groups = pd.Series({"disp": "size", "hp": "power", "wt": "size"})
    with pytest.raises(ValueError, match=r"groups\.loc\[X\.columns\]"):
        fit(X, y, groups=groups)
    assert list(fit(X, y, groups=groups.loc[X.columns]).term_names_) == ["size", "power"]


def objects(labels):
    return pd.Index(labels, dtype=object)


@pytest.mark.parametrize("method", ["predict", "transform", "predict_interval"])
@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        ([0, 1, 2], None),
        ([0.5, 1.5, 2.5], None),
        (objects([*map(np.str_, "abc")]), None),
        (pd.MultiIndex.from_product([["a"], range(3)]), None),
        (pd.date_range("2020", periods=3), None),
        (objects([*np.arange(5, 8)]), [5, 6, 7]),
        ([0, 1, 2], ["0", "1", "2"]),
        (["0", "1", "2"], [0, 1, 2]),
        ([0, 1, 2], [0.0, 1.0, 2.0]),
    ],
)
def test_columns_in_another_order_are_refused(at_fit, later, method):
    selector = fit(X.set_axis(at_fit, axis=1), y)
    new = X.set_axis(at_fit if later is None else later, axis=1)
    assert selector.predict(new)[0] == pytest.approx(23.5723, abs=1e-4)
    assert hasattr(selector, "feature_names_in_") == isinstance(at_fit[0], str)
    with pytest.raises(ValueError, match="same order"):
        getattr(selector, method)(new.iloc[:, ::-1])


def test_other_numbered_columns_are_refused_unless_they_are_the_default():
    selector = fit(X.set_axis([4, 5, 6], axis=1), y)
    with pytest.raises(ValueError, match="feature names should match"):
        selector.predict(X.set_axis([7, 8, 9], axis=1))
    assert selector.predict(pd.DataFrame(X.to_numpy()))[0] == pytest.approx(23.5723, abs=1e-4)


@pytest.mark.parametrize("make", [pl.from_pandas, pa.table])
def test_columns_are_compared_where_scikit_learn_does_not(make, monkeypatch):
    monkeypatch.setattr("sk_aic._selector.validate_data", lambda *_, **__: None)
    with pytest.raises(ValueError, match="same order"):
        fit(make(X), y).predict(make(X.iloc[:, ::-1]))


def from_parquet(frame):
    return pd.read_parquet(io.BytesIO(frame.to_parquet()), dtype_backend="pyarrow")


def in_chunks(frame):
    """Each with a dictionary of its own."""
    parts = [
        part.astype({"cyl": str}).astype({"cyl": "category"}) for part in (frame[:2], frame[2:])
    ]
    return pa.concat_tables([pa.Table.from_pandas(part, preserve_index=False) for part in parts])


CONTAINERS = [pd.DataFrame, from_parquet, pl.from_pandas, pa.table, in_chunks]


@pytest.mark.parametrize("formula", [None, "wt + hp + cyl"])
@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("make", CONTAINERS)
def test_a_category_column_means_the_same_in_every_container(make, is_long, formula, monkeypatch):
    if is_long:
        monkeypatch.setattr("sk_aic._design.table._FEW_ROWS", 0)
    selector = fit(make(MIXED), y, formula=formula)
    assert selector.aic_ == pytest.approx(154.4692, abs=1e-4)
    for other in CONTAINERS:
        assert selector.predict(other(MIXED))[0] == pytest.approx(21.60851, abs=1e-5)


@pytest.mark.parametrize("formula", [None, "wt + hp + cyl", "wt + hp + C(cyl)"])
def test_a_level_is_the_same_as_a_number_and_as_text(formula):
    forms = [MIXED.assign(cyl=CARS.cyl.astype(kind)) for kind in (str, "category", int, float)]
    for selector in (fit(known, y, formula=formula) for known in forms[:2]):
        for new in forms:
            assert_allclose(selector.predict(new), fit(MIXED, y).predict(MIXED))


def test_a_date_is_the_same_group_whatever_else_its_column_holds():
    frame = X[["wt"]].assign(day=pd.to_datetime(CARS.cyl, unit="D").astype("datetime64[ns]"))
    selector = fit(frame, y, random_intercepts=["day"])
    expected = fit(frame.assign(day=CARS.cyl), y, random_intercepts=["day"])
    timed = frame.assign(day=frame.day.mask(frame.index == 0, pd.Timestamp("2020-01-01 12:00")))
    for new in (timed, pl.from_pandas(frame).cast({"day": pl.Date})):
        assert_allclose(selector.predict(new)[1:], expected.predict(frame.assign(day=CARS.cyl))[1:])


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("make", CONTAINERS)
def test_an_empty_selection_keeps_its_rows(make, output):
    selector = AICSubsetSelector(max_features=0).set_output(transform=output)
    with pytest.warns(UserWarning, match="No term was selected"):
        assert selector.fit_transform(make(MIXED), y).shape == (32, 0)


@pytest.mark.parametrize("make", [pl.from_pandas, pa.table])
def test_pandas_output_keeps_each_columns_type(make):
    frame = MIXED.assign(
        am=pd.array([None, *CARS.am[1:]], "boolean"),
        day=pd.date_range("2020", periods=32, tz="UTC"),
    )
    formula = "wt + hp + cyl + am + day.dt.day"
    selector = AICSubsetSelector(formula=formula, min_features=5, missing="drop", criterion="aicc")
    output = selector.set_output(transform="pandas").fit_transform(make(frame), y)
    assert [dtype.kind for dtype in output.dtypes] == [*"fiObM"]
    assert output.cyl.dtype == "category"
    assert output.to_dict("list") == frame.to_dict("list")


def test_score_leaves_out_a_row_of_no_trials():
    trials = np.array([0, *[10] * 31])
    share = np.where(trials, np.round(y / 4) / 10, np.nan)
    selector = fit(X, share, trials, family="binomial", weight_type="precision")
    assert 0.5 < selector.score(X, share, trials) == selector.score(X[1:], share[1:], trials[1:])


@pytest.mark.parametrize("dtype", [object, "category", "Int64", bool])
def test_score_takes_the_labels_that_fit_takes(dtype):
    selector = fit(X, CARS.vs.astype(dtype), family="binomial")
    assert selector.score(X, CARS.vs.astype(dtype)) == np.mean(selector.predict(X) == CARS.vs)


@pytest.mark.parametrize(
    "make",
    [
        *[lambda v, kind=kind: v.astype(kind) for kind in (bool, "boolean", "bool[pyarrow]")],
        *[lambda v, kind=kind: kind(v > 0) for kind in (list, np.ma.array, pl.Series, pa.array)],
        lambda v: (v > 0).astype(object),
        lambda v: v.astype("category"),
        pd.Categorical,
        pd.CategoricalIndex,
        lambda v: pl.Series(v.astype(str), dtype=pl.Categorical),
        lambda v: pa.array(v).dictionary_encode(),
        lambda v: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(v).dictionary_encode())),
    ],
)
def test_labels_need_a_family(make):
    with pytest.raises(ValueError, match='family="binomial"'):
        fit(X, make(CARS.vs))
    expected = fit(X, CARS.vs, family="binomial").aic_
    assert fit(X, make(CARS.vs), family="binomial").aic_ == pytest.approx(expected)


def test_zeros_and_ones_stay_least_squares_and_the_logistic_model_is_named():
    selector = fit(X, CARS.vs)
    assert selector.family_ == "gaussian" and 'family="binomial"' in prose(selector)
    assert_array_equal(selector.coef_, fit(X, CARS.vs > 0, estimator=LinearRegression()).coef_)
    for method in ("predict_proba", "predict_log_proba", "decision_function"):
        with pytest.raises(AttributeError, match='family="binomial"'):
            getattr(selector, method)
