"""The summary, as text and HTML, and the plots."""

import sys
from html.parser import HTMLParser

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from support import DATA, prose

from sk_aic import (
    AICSubsetSelector,
    CoefficientDisplay,
    ImportanceDisplay,
    ScoreBySizeDisplay,
    TopModelsDisplay,
)

matplotlib.use("agg")

CARS, QUINE = pd.read_csv(DATA / "mtcars.csv"), pd.read_csv(DATA / "quine.csv")
ODD_NAMES = ["<b>x</b>", "$a$", "_x", "größe (m²)", r"$\nonsense{$"]
TERM_DISPLAYS = [TopModelsDisplay, ImportanceDisplay, CoefficientDisplay]
DISPLAYS = [*TERM_DISPLAYS, ScoreBySizeDisplay]


def fit_cars(**options):
    return AICSubsetSelector(**options).fit(CARS[["wt", "hp", "qsec"]], CARS["mpg"])


def noise(n_terms):
    rng = np.random.default_rng(0)
    names = [f"household_survey_question_{i}_standardised_response" for i in range(n_terms)]
    return pd.DataFrame(rng.normal(size=(200, n_terms)), columns=names), rng.normal(size=200)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def odd():
    X = CARS[["wt", "hp", "qsec", "am", "drat"]].set_axis(ODD_NAMES, axis=1)
    return AICSubsetSelector(per_size=True).fit(X, CARS["mpg"])


@pytest.fixture(scope="module")
def wide():
    return AICSubsetSelector(compute_weights=True).fit(*noise(60))


def test_summary_of_a_small_fit():
    text = prose(fit_cars())
    assert "8 candidate models (Gaussian) from 3 terms, n = 32. The minimum is proved." in text
    assert "Akaike weights are exact" in text
    assert "Selected: wt + hp (AIC = 156.65, log-likelihood = -74.33, k = 4)." in text
    assert "1 4 -74.33 156.65 0.00 0.363 0.363 0.827 wt + hp" in text
    assert "wt -3.878 0.6327 -5.172 -2.584 -4.429 0.7985" in text
    assert "standard errors ignore that it was selected" in text


def test_summary_without_weights():
    text = prose(fit_cars(compute_weights=False))
    assert "compute_weights=True" in text
    assert "nan" not in text
    assert "averaged" not in text


def test_summary_of_a_stopped_search():
    with pytest.warns(ConvergenceWarning):
        selector = AICSubsetSelector(max_time=1e-6).fit(*noise(60))
    assert "The minimum is not proved" in prose(selector)


def test_summary_says_when_the_count_is_a_bound():
    X = CARS[["wt", "hp"]].assign(copy=CARS["wt"])
    for compute_weights in (True, False):
        selector = AICSubsetSelector(compute_weights=compute_weights).fit(X, CARS["mpg"])
        assert "= 4 candidate models" in prose(selector)
    X, y = noise(25)
    assert "At most 33,554,432" in prose(AICSubsetSelector().fit(X.assign(copy=X.iloc[:, 0]), y))


def test_summary_explains_a_parsimonious_choice():
    assert "within the parsimony margin" in prose(fit_cars(parsimony_margin=10))


def test_summary_of_several_families_fits_the_page():
    selector = AICSubsetSelector(family=["gaussian", "gamma", "lognormal"])
    selector.fit(CARS[["wt", "hp", "qsec", "am", "drat"]], CARS["mpg"])
    assert "96 candidate models (Gaussian, Gamma, lognormal)" in prose(selector)
    ranked = str(selector.summary()).split("Coefficients")[0]
    assert max(map(len, ranked.splitlines())) <= 100


def test_summary_names_the_reference_class_and_the_offset():
    classes = AICSubsetSelector(family="multinomial").fit(QUINE[["Days", "Sex"]], QUINE["Age"])
    assert "log odds against class F0" in prose(classes)
    counts = AICSubsetSelector(family="poisson", offset="wt").fit(CARS[["wt", "am"]], CARS["carb"])
    assert "the offset wt" in prose(counts)


def test_summary_of_many_long_names(wide):
    lines = [line.strip() for line in str(wide.summary()).splitlines()]
    assert "+" not in lines
    assert f"{wide.results_['weight'][0]:.1e}" in prose(wide)


def test_summary_limits_its_rows():
    assert "first 3 of 8" in str(fit_cars().summary(max_rows=3))
    with pytest.raises(ValueError, match="max_rows"):
        fit_cars().summary(max_rows=0)


def test_names_stay_as_typed_in_text_and_html(odd):
    tags, texts, parser = set(), set(), HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    parser.feed(odd.summary()._repr_html_())
    assert "table" in tags
    assert "b" not in tags
    assert texts.issuperset(ODD_NAMES)
    assert all(f"\n{name} " in str(odd.summary()) for name in ODD_NAMES)


@pytest.mark.parametrize("display", TERM_DISPLAYS)
def test_names_stay_as_typed_in_plots(odd, display):
    shown = display.from_estimator(odd)
    shown.figure_.canvas.draw()  # would fail on the last name, were it read as mathematics
    assert {label.get_text() for label in shown.ax_.get_yticklabels()} == set(ODD_NAMES)


@pytest.mark.parametrize("display", TERM_DISPLAYS)
def test_long_names_neither_overlap_nor_leave_the_figure(wide, display):
    shown = display.from_estimator(wide)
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
