"""The summary, as text, Markdown, LaTeX and HTML."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from reported import CARS, ODD_NAMES, QUINE, fit_cars, fit_odd, fit_wide, noise
from sklearn.exceptions import ConvergenceWarning
from support import prose

from sk_aic import AICSubsetSelector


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


def test_summary_of_many_long_names():
    wide = fit_wide()
    lines = [line.strip() for line in str(wide.summary()).splitlines()]
    assert "+" not in lines
    assert f"{wide.results_['weight'][0]:.1e}" in prose(wide)


def test_summary_limits_its_rows():
    assert "first 3 of 8" in str(fit_cars().summary(max_rows=3))
    with pytest.raises(ValueError, match="max_rows"):
        fit_cars().summary(max_rows=0)


def test_names_stay_as_typed_in_text_and_html():
    odd = fit_odd()
    tags, texts, parser = set(), set(), HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    parser.feed(odd.summary()._repr_html_())
    assert "table" in tags
    assert "b" not in tags
    assert texts.issuperset(ODD_NAMES)
    assert all(f"\n{name} " in str(odd.summary()) for name in ODD_NAMES)


def test_markdown():
    text = fit_odd().summary().to_markdown()
    for name in (
        r"&lt;b&gt;x&lt;/b&gt;",
        r"\$a\_\$",
        r"\_x\|\[y\]",
        r"\$\\nonsense{\$ 5% &amp; \#",
    ):
        assert f"\n| {name} | " in text
    for table in re.findall(r"(?:^\|.*\n)+", text, flags=re.MULTILINE):
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) == 1
    assert "| wt | -3.878 | 0.6327 | -5.172 | -2.584 |" in fit_cars().summary().to_markdown()


def test_latex():
    text = fit_odd().summary().to_latex()
    for name in (r"\$a\_\$", r"\_x\textbar{}{[}y{]}", r"\$\textbackslash{}nonsense\{\$ 5\% \& \#"):
        assert f"\n{name} & " in text
    assert r"wt & $-3.878$ & 0.6327 & $-5.172$ & $-2.584$ &" in fit_cars().summary().to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_without_packages_and_fits_the_page(tmp_path):
    body = "".join(selector.summary().to_latex() for selector in (fit_odd(), fit_wide()))
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "report.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "report"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert max(map(int, re.findall(rb"Overfull \\[hv]box \((\d+)", log)), default=0) < 30
