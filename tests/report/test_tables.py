"""Tests, ratios and standardised effects in `coefficients`, and `model_table`."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from support import prose, read

from sk_aic import AICSubsetSelector

CARS, QUINE, CEMENT = read("mtcars"), read("quine"), read("cement")
X, MPG = CARS[["wt", "qsec"]], CARS["mpg"]
ONES = sm.add_constant(X)
GAMMA = sm.families.Gamma(sm.families.links.Log())
TIMES = pd.DataFrame({"event": CARS["vs"] == 0, "time": CARS["hp"]})
THIRDS = np.arange(32) % 3
RESPONSES = {
    "gaussian": MPG,
    "lognormal": MPG,
    "gamma": MPG,
    "binomial": THIRDS == 0,
    "poisson": CARS["carb"],
    "beta": MPG / 40,
    "cox": TIMES,
    "ordinal": CARS["gear"],
    "multinomial": THIRDS,
}
PEERS = {
    "gaussian": lambda y: sm.OLS(y, ONES).fit(),
    "lognormal": lambda y: sm.OLS(np.log(y), ONES).fit(),
    "gamma": lambda y: sm.GLM(y, ONES, GAMMA).fit(use_t=True),
    "binomial": lambda y: sm.Logit(y, ONES).fit(disp=0),
    "poisson": lambda y: sm.Poisson(y, ONES).fit(disp=0),
    "beta": lambda y: BetaModel(y, ONES).fit(method="bfgs", gtol=1e-7, disp=0),
    "cox": lambda y: sm.PHReg(y["time"], X, y["event"], ties="efron").fit(),
    "ordinal": lambda y: OrderedModel(y, X, distr="logit").fit(method="newton", disp=0),
    "multinomial": lambda y: sm.MNLogit(y, ONES).fit(disp=0),
}


def largest(family, X=X):
    return AICSubsetSelector(family=family, min_features=2).fit(X, RESPONSES[family])


@pytest.mark.parametrize("family", PEERS)
def test_tests_and_intervals_match_statsmodels(family):
    table, peer = largest(family).coefficients(level=0.9), PEERS[family](RESPONSES[family])
    count = 2 if family == "ordinal" else len(table["name"])  # its thresholds are coded otherwise
    ends = np.asarray(peer.conf_int(alpha=0.1)).reshape(-1, 2)[:count].T
    assert_allclose([table["lower"][:count], table["upper"][:count]], ends, rtol=1e-3)
    assert_allclose(table["statistic"][:count], np.ravel(peer.tvalues.T)[:count], rtol=1e-3)
    assert_allclose(table["p_value"][:count], np.ravel(peer.pvalues.T)[:count], rtol=1e-2)


@pytest.mark.parametrize(
    ("options", "statistic", "p_value"),
    [  # of Eth and Lrn in quine, from glm.nb, glm and glmmTMB
        ({"family": "negative_binomial"}, [-3.4569608, 0.2408629], 0.8096614),
        ({"family": "poisson", "criterion": "qaic"}, [-3.4536054, 0.6414531], 0.5222551),
        ({"family": "tweedie"}, [-3.8188744, 0.4668783], 0.6405869),
        ({"family": "zero_inflated_poisson"}, [-11.030147, 2.364306], 0.01806391),
        ({"family": "zero_inflated_negative_binomial"}, [-3.3095582, 0.2538518], 0.79961),
        ({"family": "poisson", "random_intercepts": ["Age"]}, [-12.743018, 5.959101], 2.536299e-9),
    ],
)
def test_tests_match_r(options, statistic, p_value):
    columns = QUINE[["Eth", "Lrn", *options.get("random_intercepts", [])]]
    table = AICSubsetSelector(min_features=2, **options).fit(columns, QUINE["Days"]).coefficients()
    assert_allclose(table["statistic"][1:], statistic, rtol=1e-3)
    assert table["p_value"][2] == pytest.approx(p_value, rel=1e-2)


def test_averages_are_tested_against_the_normal():
    selector = AICSubsetSelector(criterion="aicc").fit(CEMENT.drop(columns="y"), CEMENT["y"])
    table, z = selector.coefficients("full"), 0.49526734 / 0.29665  # x2 in MuMIn's model.avg
    assert_allclose([table["statistic"][2], table["p_value"][2]], [z, 2 * norm.sf(z)], rtol=1e-6)


@pytest.mark.parametrize("kind", ["best", "full", "conditional"])
@pytest.mark.parametrize("family", [family for family in PEERS if family != "gaussian"])
def test_ratios_change_only_estimates_and_intervals(family, kind):
    selector = largest(family)
    plain, ratios = selector.coefficients(kind), selector.coefficients(kind, exponentiate=True)
    for name, column in plain.items():
        is_ratio = name in ("estimate", "lower", "upper")
        assert_array_equal(ratios[name], np.exp(column) if is_ratio else column)


def test_differences_are_not_exponentiated():
    with pytest.raises(ValueError, match="are differences"):
        largest("gaussian").coefficients(exponentiate=True)


@pytest.mark.parametrize("kind", ["best", "full"])
@pytest.mark.parametrize("family", PEERS)
def test_standardised_effects_are_those_of_scaled_columns(family, kind):
    found = largest(family).coefficients(kind, standardize=True)
    expected = largest(family, X / X.std()).coefficients(kind)
    for name in ("estimate", "std_error", "lower", "upper", "p_value"):
        assert_allclose(found[name], expected[name], rtol=1e-5)


@pytest.mark.parametrize("estimator", [None, LinearRegression(fit_intercept=False)])
def test_standardising_counts_repeated_rows_and_spares_levels(estimator):
    table = CARS[["wt"]].assign(cyl=CARS["cyl"].astype(str))
    selector = AICSubsetSelector(estimator, min_features=2).fit(table, MPG, CARS["carb"])
    plain, scaled = selector.coefficients(), selector.coefficients(standardize=True)
    units = np.where(plain["name"] == "wt", CARS["wt"].repeat(CARS["carb"]).std(), 1)
    assert_allclose(scaled["estimate"], plain["estimate"] * units)


def test_the_report_shows_tests_and_ratios_and_says_what_they_ignore():
    selector = AICSubsetSelector(family="poisson", criterion="qaic", min_features=2)
    text = prose(selector.fit(QUINE[["Eth", "Lrn"]], QUINE["Days"]))
    assert "(they ignore the selection) t p-value rate ratio 2.5% 97.5% (Intercept)" in text
    assert "Eth[N] -3.45 0.000728 0.5725 0.4160 0.7878" in text
    text = " ".join(str(largest("cox").summary(exponentiate=True, standardize=True)).split())
    ratio = np.exp(PEERS["cox"](TIMES).params[0] * X["wt"].std())
    assert "(hazard ratios, with the SE of their log, per SD of each numeric column)" in text
    assert text.count(f" {ratio:#.4g} ") == 3  # selected, averaged, and beside its test


@pytest.mark.parametrize("n_models", [2, "all"])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox", ["gamma", "gaussian"]])
def test_model_table_holds_each_models_own_coefficients(family, n_models):
    columns = CARS[["wt", "qsec", "drat"]].assign(third=THIRDS.astype(str))
    y = MPG if isinstance(family, list) else RESPONSES[family]
    selector = AICSubsetSelector(family=family, n_models=n_models, criterion="bic").fit(columns, y)
    table, results = pd.DataFrame(selector.model_table()), selector.results_
    assert list(table)[:4] == list(columns)
    assert list(table)[-5:] == ["k", "log_likelihood", "BIC", "delta", "weight"]
    assert_array_equal(table["BIC"], results["criterion"])
    for row in range(0, len(table), 5):
        terms, own = results["terms"][row], table.iloc[row]
        alone = clone(selector).set_params(family=results["family"][row], candidates=[terms])
        fitted = alone.fit(columns, y).coefficients()
        expected = pd.Series(fitted["estimate"], fitted["name"]).reindex(list(columns)[:3])
        assert_allclose(own[expected.index].astype(float), expected, rtol=1e-6)
        assert (own["third"] == "+") == ("third" in terms)


def test_model_table_marks_the_terms_of_several_predictors():
    assert largest("multinomial").model_table()["wt"] == ["+"]


@pytest.mark.parametrize("library", [pd, pl])
def test_model_table_goes_to_csv_with_names_as_typed(library):
    names = ["k", 'a,"b"', "k (term)", "größe\n2"]
    columns = CARS[["wt", "hp", "qsec"]].assign(cyl=CARS["cyl"].astype(str)).set_axis(names, axis=1)
    table = AICSubsetSelector(n_models="all").fit(columns, MPG).model_table()
    frame = library.DataFrame(table)
    text = frame.to_csv(index=False) if library is pd else frame.write_csv()
    back = pd.read_csv(io.StringIO(text))
    assert list(back)[:5] == ["k (term) (term)", *names[1:], "k"]
    pd.testing.assert_frame_equal(back, pd.DataFrame(table).fillna(np.nan), check_dtype=False)
