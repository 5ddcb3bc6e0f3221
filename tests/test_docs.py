"""Runs the examples in the README and in docs/."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import expon

from sk_aic import AICSubsetSelector
from sk_aic._families import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def example(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if ">>>" in read(p)], ids=lambda p: p.name)
def test_page_examples(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = re.sub(r"^```$", "", read(page), flags=re.MULTILINE)  # a fence is not expected output
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test).failed == 0


def test_readme_example_prints_the_ranked_models(capsys):
    example("diabetes")
    printed = capsys.readouterr().out
    assert printed.index("4790.60") < printed.index("4791.32")


def test_plots_example_draws_on_every_axes():
    figure = example("plots")["plot"]()
    assert [ax.has_data() for ax in figure.axes] == [True] * 4


def test_reference_names_every_parameter_and_attribute():
    X, y = np.random.default_rng(0).normal(size=(2, 30, 3))
    fitted = [name for name in vars(AICSubsetSelector().fit(X, y[:, 0])) if name.endswith("_")]
    reference = read(ROOT / "docs" / "reference.md")
    names = [*inspect.signature(AICSubsetSelector).parameters, *fitted]
    assert [name for name in names if f"`{name}`" not in reference] == []


def test_aic_estimates_the_discrepancy_for_large_n():
    truth, aic, _ = example("kullback")["simulate"](n_rows=200, n_terms=9, n_repeats=1000)
    # A penalty of k or 3k, in place of 2k, would be 11 away.
    assert aic.mean() == pytest.approx(truth.mean(), abs=3.5)


def test_only_aicc_stays_unbiased_when_k_is_half_of_n():
    truth, aic, aicc = example("kullback")["simulate"](n_rows=22, n_terms=9, n_repeats=1000)
    std_error = np.std(aicc - truth) / np.sqrt(len(truth))
    assert aicc.mean() == pytest.approx(truth.mean(), abs=3 * std_error)
    assert aic.mean() < truth.mean() - 20


def test_kullback_example_plots_three_curves_for_each_n():
    figure = example("kullback")["plot"](n_repeats=2)
    assert [len(ax.lines) for ax in figure.axes] == [3, 3]


def test_the_documented_new_family_gets_a_proved_search(monkeypatch):
    source = re.search(r"```python\n(.*?)```", read(ROOT / "docs/how-it-works.md"), re.DOTALL)
    exec(source[1], names := {})
    monkeypatch.setitem(FAMILIES, "exponential", names["Exponential"]())
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 18))
    y = rng.exponential(np.exp(X[:, 0] - X[:, 1]))
    selector = AICSubsetSelector(family="exponential", criterion="bic").fit(X, y)
    assert selector.is_optimal_ and selector.best_terms_ == ("x0", "x1")
    means = selector.predict_interval(X)["estimate"]
    assert selector.log_likelihood_ == pytest.approx(expon.logpdf(y, scale=means).sum())
    assert "exponential" in str(selector.summary())
