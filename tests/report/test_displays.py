"""The plots."""

import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from reported import CARS, ODD_NAMES, QUINE, fit_cars, fit_odd, fit_wide
from sklearn.exceptions import NotFittedError

from sk_aic import (
    AICSubsetSelector,
    CoefficientDisplay,
    EffectDisplay,
    ImportanceDisplay,
    ScoreBySizeDisplay,
    StabilityDisplay,
    TopModelsDisplay,
    bootstrap_selection,
)

matplotlib.use("agg")

TERM_DISPLAYS = [TopModelsDisplay, ImportanceDisplay, CoefficientDisplay]
DISPLAYS = [*TERM_DISPLAYS, ScoreBySizeDisplay]
MIXED = CARS[["wt", "hp"]].assign(cyl=CARS["cyl"].astype(str), am=CARS["am"] == 1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("display", TERM_DISPLAYS)
def test_names_stay_as_typed_in_plots(display):
    shown = display.from_estimator(fit_odd())
    shown.figure_.canvas.draw()  # would fail on the last name, were it read as mathematics
    assert {label.get_text() for label in shown.ax_.get_yticklabels()} == set(ODD_NAMES)


@pytest.mark.parametrize("display", TERM_DISPLAYS)
def test_long_names_neither_overlap_nor_leave_the_figure(display):
    shown = display.from_estimator(fit_wide())
    shown.figure_.draw_without_rendering()
    for labels in (shown.ax_.get_yticklabels(), shown.ax_.get_xticklabels()):
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_top_models_plot():
    shown = TopModelsDisplay.from_estimator(fit_cars(), n_models=3)
    is_blank = shown.ax_.collections[0].get_array().mask.reshape(3, 3)
    assert_array_equal(~is_blank, [[1, 1, 1], [1, 0, 1], [0, 1, 1]])
    assert shown.ax_.get_xticklabels()[0].get_text() == "0.363\n0.00"


def test_importance_plot():
    selector = fit_cars()
    bars = ImportanceDisplay.from_estimator(selector).ax_.patches
    assert_allclose([bar.get_width() for bar in bars], np.sort(selector.importance_)[::-1])


def test_score_by_size_plot():
    line = ScoreBySizeDisplay.from_estimator(fit_cars(n_models=1, per_size=True)).ax_.lines[0]
    assert_allclose(
        line.get_xydata().T, [[0, 1, 2, 3], [208.76, 166.03, 156.65, 157.14]], atol=0.01
    )


@pytest.mark.parametrize("kind", ["best", "full", "conditional"])
def test_coefficient_plot(kind):
    selector, (_, ax) = fit_cars(), plt.subplots()
    CoefficientDisplay.from_estimator(selector, kind=kind, level=0.9, ax=ax)
    table, ends = selector.coefficients(kind, 0.9), np.array(ax.collections[0].get_segments())
    assert_allclose(ends[:, :, 0].T, [table["lower"][1:], table["upper"][1:]])


@pytest.mark.parametrize("display", DISPLAYS)
def test_plots_of_the_empty_model_alone(display):
    shown = display.from_estimator(fit_cars(candidates=[[]]))
    shown.figure_.canvas.draw()
    assert shown.ax_.get_xlabel()


@pytest.mark.parametrize(
    ("display", "options", "way_out"),
    [
        (ImportanceDisplay, {"compute_weights": False}, "compute_weights=True"),
        (CoefficientDisplay, {"compute_weights": False}, "compute_weights=True"),
        (ScoreBySizeDisplay, {"n_models": 2}, "per_size=True"),
    ],
)
def test_plots_say_what_they_need(display, options, way_out):
    with pytest.raises(ValueError, match=way_out):
        display.from_estimator(fit_cars(**options))
    with pytest.raises(NotFittedError):
        display.from_estimator(AICSubsetSelector())


def test_plots_name_the_extra_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        TopModelsDisplay.from_estimator(fit_cars())


@pytest.mark.parametrize("sharex", [False, True])
def test_names_stay_as_typed_on_shared_axes(sharex):
    figure, axes = plt.subplots(1, 3, sharex=sharex, sharey=True, layout="constrained")
    for display, ax in zip(TERM_DISPLAYS, axes[::-1], strict=True):
        display.from_estimator(fit_odd(), ax=ax)
    figure.canvas.draw()
    assert set(texts(axes[0].get_yticklabels())) == set(ODD_NAMES)


def test_coefficient_plot_of_ratios_with_p_values():
    selector = fit_cars(family="gamma")
    options = {"kind": "best", "exponentiate": True, "standardize": True}
    ax = CoefficientDisplay.from_estimator(selector, p_values=True, **options).ax_
    table = selector.coefficients(**options)
    assert_allclose(ax.lines[1].get_xdata(), table["estimate"][1:])
    assert (ax.get_xscale(), ax.lines[0].get_xdata()[0]) == ("log", 1)
    assert texts(ax.texts) == [f"p = {p:.2g}" for p in table["p_value"][1:]]
    assert "p-values ignore the selection" in ax.get_xlabel()


@pytest.mark.parametrize("exponentiate", [False, True])
def test_an_infinite_interval_runs_to_an_arrow_at_each_edge(exponentiate):
    selector = fit_cars(family="gamma")
    ax = CoefficientDisplay.from_estimator(selector, level=1, exponentiate=exponentiate).ax_
    assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], [ax.get_xlim()] * 3)
    assert [line.get_marker() for line in ax.lines[-2:]] == ["<", ">"]


def test_coefficient_plot_marks_ambiguous_averages():
    X = CARS[["wt", "drat", "hp"]].assign(total=CARS["wt"] + CARS["drat"])
    shown = CoefficientDisplay.from_estimator(AICSubsetSelector().fit(X, CARS["mpg"]))
    assert texts(shown.ax_.get_yticklabels()) == ["wt (!)", "drat (!)", "hp", "total (!)"]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    ("feature", "values"),
    [("wt", np.linspace(1.513, 5.424, 5)), ("cyl", [*"468"]), ("am", [False, True])],
)
def test_effect_plot_matches_statsmodels(feature, values, convert):
    selector = AICSubsetSelector(min_features=4).fit(convert(MIXED), CARS["mpg"])
    shown = EffectDisplay.from_estimator(selector, convert(MIXED), feature, level=0.9, n_points=5)
    grid = pd.DataFrame({"wt": 3.325, "hp": 123, "cyl": "8", "am": False, feature: values})
    peer = smf.ols("mpg ~ wt + hp + cyl + am", MIXED.assign(mpg=CARS["mpg"])).fit()
    expected = peer.get_prediction(grid).summary_frame(alpha=0.1)
    assert list(shown.values) == list(values)
    assert_allclose(shown.ax_.lines[0].get_ydata(), expected["mean"])
    assert_allclose([shown.lower, shown.upper], expected[["mean_ci_lower", "mean_ci_upper"]].T)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"family": ["gamma", "lognormal"], "average": True}, CARS["mpg"]),
        ({"family": "binomial"}, np.arange(32) % 2),
        ({"family": "ordinal", "average": True}, CARS["gear"]),
        ({"family": "poisson", "offset": 1}, CARS["carb"]),
        ({"family": "cox"}, pd.DataFrame({"event": CARS["vs"] == 0, "time": CARS["hp"]})),
    ],
)
def test_effect_plot_of_an_array_shows_predict_interval(options, y):
    X = CARS[["wt", "drat"]].to_numpy()
    selector = AICSubsetSelector(min_features=1, **options).fit(X, y)
    shown = EffectDisplay.from_estimator(selector, X, 0, n_points=3)
    expected = selector.predict_interval(np.column_stack([shown.values, [3.695] * 3]))
    for name in ("estimate", "lower", "upper"):
        assert_allclose(getattr(shown, name), expected[name])


@pytest.mark.parametrize("feature", ["hp", "day"])
def test_effect_plot_follows_a_formula_on_booleans_dates_and_cuts(feature):
    days = pd.date_range("2020-01-01", periods=32, freq="2D")
    X = MIXED.assign(day=days).set_axis(range(40, 8, -1))
    formula = "np.log(wt) + I(~am) + C(day.dt.month) + C(hp > 120)"
    selector = AICSubsetSelector(formula=formula, min_features=4).fit(X, CARS["mpg"].to_numpy())
    shown = EffectDisplay.from_estimator(selector, X, feature)
    typical = {"wt": 3.325, "hp": 123, "cyl": "4", "am": False, "day": days[15]}
    grid = pd.DataFrame(typical | {feature: np.unique(X[feature])})
    assert_allclose(shown.estimate, selector.predict(grid))


def test_effect_plot_holds_a_grouping_at_no_effect_and_skips_gaps():
    X = MIXED[["wt", "cyl"]].assign(wt=CARS["wt"].where(CARS.index > 0))
    selector = AICSubsetSelector(random_intercepts=["cyl"], missing="drop").fit(X, CARS["mpg"])
    shown = EffectDisplay.from_estimator(selector, X, "wt")
    assert_allclose(shown.estimate, selector.intercept_ + selector.coef_[0] * shown.values)
    by_group = EffectDisplay.from_estimator(selector, X, "cyl").estimate
    effects = np.array([*selector.random_effects_["cyl"].values()])
    assert_allclose(np.diff(by_group), np.diff(effects))


def test_effect_plot_keeps_names_levels_and_classes_as_typed():
    X = pd.DataFrame({"$a_$": QUINE["Sex"].map({"F": "$b_$", "M": "_c"})})
    y = QUINE["Age"].map({"F0": "_d", "F1": "$e_$", "F2": "f", "F3": "f"})
    figure, axes = plt.subplots(2, sharex=True)
    selector = AICSubsetSelector(family="multinomial", min_features=1).fit(X, y)
    EffectDisplay.from_estimator(selector, X, "$a_$", ax=axes[0])
    figure.canvas.draw()
    assert texts(axes[1].get_xticklabels()) == ["$b_$", "_c"]
    assert texts(axes[0].get_legend().texts) == ["$e_$", "_d", "f"]


def test_effect_plot_names_an_unknown_column():
    with pytest.raises(ValueError, match=r"feature.*'weight'"):
        EffectDisplay.from_estimator(fit_cars(), CARS[["wt", "hp", "qsec"]], "weight")


def test_stability_plot():
    problem, options = (AICSubsetSelector(), MIXED, CARS["mpg"]), {"random_state": 0}
    result = bootstrap_selection(*problem, **options)
    expected = pd.Series(result.inclusion_frequency, result.term_names).nlargest(3)
    for shown in (
        StabilityDisplay.from_result(result, max_terms=3),
        StabilityDisplay.from_estimator(*problem, max_terms=3, **options),
    ):
        assert texts(shown.ax_.get_yticklabels()) == list(expected.index)
        assert_allclose([bar.get_width() for bar in shown.ax_.patches], expected)
