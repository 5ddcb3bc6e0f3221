"""Known values and awkward responses for the families beyond least squares."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from statsmodels_oracle import Case, draw, maximum
from support import DATA

from sk_aic import AICSubsetSelector, _plan
from sk_aic._fitters import newton

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FACTORS = ["Eth", "Sex", "Age", "Lrn"]
COUNTS = ["poisson", "negative_binomial"]


def load(name):
    return pd.read_csv(DATA / f"{name}.csv")


def fit_quine(**parameters):
    quine = load("quine")
    return AICSubsetSelector(**parameters).fit(quine[FACTORS], quine["Days"])


def fit_whole(X, y, **parameters):
    """The one model that holds every column."""
    return AICSubsetSelector(min_features=X.shape[1], **parameters).fit(X, y)


def test_quine_poisson():
    selector = fit_quine(family="poisson", always_include=FACTORS, criterion="bic")
    assert selector.aic_ == pytest.approx(2299.1836, abs=1e-4)
    assert selector.criterion_value_ == pytest.approx(2320.0689, abs=1e-4)


def test_quine_negative_binomial():
    selector = fit_quine(family="negative_binomial", always_include=FACTORS)
    assert selector.results_["k"].tolist() == [8]
    assert selector.theta_ == pytest.approx(1.274893, abs=1e-6)
    assert selector.aic_ == pytest.approx(1109.151, abs=1e-3)


def test_two_families_share_one_table():
    selector = fit_quine(family=COUNTS, always_include=FACTORS[:3])
    table = pd.DataFrame(selector.results_)
    assert table["family"].tolist() == 2 * ["negative_binomial"] + 2 * ["poisson"]
    whole = table[table["terms"] == tuple(FACTORS)]
    assert_allclose(whole["criterion"], [1109.151, 2299.1836], atol=1e-3)
    assert table["weight"].sum() == pytest.approx(1)
    assert selector.family_ == "negative_binomial"


@pytest.mark.parametrize("path", ["listing", "tree"])
def test_quine_with_all_pairs(path, monkeypatch):
    options = {"formula": "(Eth + Sex + Age + Lrn) ** 2", "n_models": "all"}
    if path == "tree":
        monkeypatch.setattr(_plan, "choose_search", lambda *_: _plan.Method.TREE)
        options |= {"n_models": 1, "compute_weights": False}
    selector = fit_quine(family="negative_binomial", **options)
    assert len(selector.results_["k"]) == (113 if path == "listing" else 1)
    assert set(selector.best_terms_) == {*FACTORS, "Eth:Age", "Sex:Age", "Age:Lrn"}
    assert selector.aic_ == pytest.approx(1096.0631, abs=1e-4)
    assert selector.results_["k"][0] == 16  # one cell is empty
    assert fit_quine(family="poisson", **options).aic_ == pytest.approx(1991.2368, abs=1e-4)


def test_underdispersed_counts_reach_the_poisson_limit():
    X, y = np.arange(12.0)[:, None], np.tile([2, 3], 6)
    selector = fit_whole(X, y, family="negative_binomial")
    assert selector.aic_ == pytest.approx(38.8163 + 2, abs=1e-4)
    assert list(selector.results_["status"]) == ["Poisson limit"]
    assert selector.theta_ == np.inf


def test_insurance_with_an_offset():
    data = load("insurance").astype({"District": str})
    X = data[["District", "Group", "Age"]].assign(exposure=np.log(data["Holders"]))
    selector = AICSubsetSelector(family="poisson", offset="exposure").fit(X, data["Claims"])
    assert len(selector.results_["k"]) == 8
    assert selector.aic_ == pytest.approx(388.7416, abs=1e-4)
    assert selector.predict(X)[0] == pytest.approx(31.8636, abs=1e-4)


def test_the_lognormal_includes_its_jacobian():
    cars = load("mtcars")
    results = fit_whole(cars[["wt"]], cars["mpg"], family=["gaussian", "lognormal"]).results_
    assert list(results["family"]) == ["lognormal", "gaussian"]
    assert_allclose(results["criterion"], [156.4323, 166.0294], atol=1e-4)


def test_the_penalty_of_an_estimator_is_ignored():
    case = draw("binomial", "easy", 0)
    plain = AICSubsetSelector(family="binomial").fit(case.X, case.y)
    scaled = AICSubsetSelector(LogisticRegression()).fit(case.X * [1e-3, 1, 30, 0.01, 1], case.y)
    assert_allclose(scaled.results_["criterion"], plain.results_["criterion"], atol=1e-8)


def test_separation_is_scored_at_the_supremum():
    X = pd.DataFrame({"x": np.arange(1.0, 21), "noise": np.random.default_rng(0).normal(size=20)})
    with pytest.warns(UserWarning, match="Separation.* by 'x', so") as caught:
        selector = AICSubsetSelector(family="binomial").fit(X, X["x"] > 10)
    assert len(caught) == 1
    assert_allclose(selector.results_["criterion"][:2], [4, 6], atol=1e-8)
    assert list(selector.results_["status"]) == ["separation", "separation", "ok", "ok"]
    assert np.isfinite(selector.coefficients()["std_error"]).all()
    assert selector.is_optimal_


@pytest.mark.parametrize("family", ["binomial", *COUNTS])
def test_a_level_of_only_zeros_is_separated_and_the_rest_is_estimated(family):
    case = draw(family, "easy", 0, n_rows=200, n_columns=3)
    others = case.X[:, 1] == 0
    with pytest.warns(UserWarning, match="Separation.* by 'x1', so"):
        selector = fit_whole(case.X, case.y * others, family=family)
    expected, _ = maximum(Case(family, case.X[others], case.y[others]), [0, 2])
    assert selector.log_likelihood_ == pytest.approx(expected, abs=1e-6)
    assert -10 < selector.coef_[1] < -2 and (selector.coefficients()["std_error"] < 3).all()


def test_classes_that_separate_at_different_rates_converge():
    X, y = load_wine(return_X_y=True)
    selector = AICSubsetSelector(family="multinomial", n_models="all", min_features=4)
    with pytest.warns(UserWarning, match="Separation"):
        selector.set_params(max_features=5).fit(X, y)
    assert set(selector.results_["status"]) == {"ok", "separation"}
    assert selector.aic_ == pytest.approx(20, abs=1e-8)


@pytest.mark.parametrize("distance", [1e-2, 1e-3, 1e-4, 1e-7])
def test_collinear_columns_are_not_taken_for_separation(distance):
    case = draw("binomial", "easy", 0)
    expected = fit_whole(case.X, case.y, family="binomial").aic_
    case.X[:, 4] = case.X[:, 3] + distance * case.X[:, 4]
    selector = AICSubsetSelector(family="binomial", n_models="all").fit(case.X, case.y)
    assert set(selector.results_["status"]) == {"ok"}
    whole = selector.results_["k"].argmax()
    assert selector.results_["criterion"][whole] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seconds", [np.inf, -1], ids=["listing", "tree"])
def test_a_fit_that_does_not_converge_is_flagged_and_bounds_nothing(seconds, monkeypatch):
    case = draw("binomial", "strong", 0)
    monkeypatch.setattr(newton, "MAX_ITERATIONS", 1)
    selector = AICSubsetSelector(family="binomial", compute_weights=False)
    monkeypatch.setattr(
        _plan, "choose_search", lambda *_: _plan.Method.TREE if seconds < 0 else _plan.Method.LIST
    )
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        selector.fit(case.X, case.y)
    assert "not converged" in selector.results_["status"]
    assert not selector.is_optimal_


def test_binary_probabilities_match_statsmodels():
    case = draw("binomial", "easy", 0)
    selector = fit_whole(case.X, np.array(["no", "yes"])[case.y], estimator=LogisticRegression())
    expected = sm.Logit(case.y, sm.add_constant(case.X)).fit(disp=False)
    assert_allclose(selector.predict_proba(case.X)[:, 1], expected.predict(), rtol=1e-8)
    assert_allclose(selector.coefficients()["std_error"], expected.bse, rtol=1e-5)
    assert ((selector.predict(case.X) == "yes") == (expected.predict() > 0.5)).all()


def test_multinomial_probabilities_match_statsmodels():
    case = draw("multinomial", "easy", 0)
    selector = fit_whole(case.X, case.y, family="multinomial")
    expected = sm.MNLogit(case.y, sm.add_constant(case.X)).fit(disp=False)
    assert_allclose(selector.predict_proba(case.X), expected.predict(), rtol=1e-8)
    assert_allclose(selector.coefficients()["std_error"], expected.bse.T.ravel(), rtol=1e-5)


@pytest.mark.parametrize("family", ["binomial", *COUNTS, "gamma"])
def test_the_intercept_alone_predicts_the_mean(family):
    case = draw(family, "easy", 0)
    selector = AICSubsetSelector(family=family, max_features=0).fit(case.X, case.y)
    link = expit if family == "binomial" else np.exp
    assert link(selector.intercept_) == pytest.approx(case.y.mean(), rel=1e-10)
    assert selector.log_likelihood_ == pytest.approx(maximum(case, [])[0], abs=1e-6)
    assert selector.results_["r2"].tolist() == [0]


@pytest.mark.parametrize("offset", [False, True])
def test_negative_binomial_r2_compares_deviances_at_one_theta(offset):
    case = draw("negative_binomial", "easy", 0, offset=True)
    shift = case.offset * offset
    selector = AICSubsetSelector(family=case.family, offset=5, min_features=5)
    selector.fit(np.column_stack([case.X, shift]), case.y)
    family = sm.families.NegativeBinomial(alpha=1 / selector.theta_)
    whole = sm.GLM(case.y, sm.add_constant(case.X), family, offset=shift).fit(tol=1e-12)
    null = sm.GLM(case.y, np.ones(len(shift)), family, offset=shift).fit(tol=1e-12)
    assert selector.results_["r2"][0] == pytest.approx(1 - whole.deviance / null.deviance, abs=1e-7)


@pytest.mark.parametrize("seconds", [np.inf, -1], ids=["listing", "tree"])
def test_an_exact_gamma_fit_selects_the_smallest_exact_model(seconds, monkeypatch):
    X = np.random.default_rng(0).normal(size=(40, 6))
    monkeypatch.setattr(
        _plan, "choose_search", lambda *_: _plan.Method.TREE if seconds < 0 else _plan.Method.LIST
    )
    selector = AICSubsetSelector(family="gamma", compute_weights=False)
    with pytest.warns(UserWarning, match="fitted exactly by 'x1', 'x4'"):
        selector.fit(X, np.exp(1 + 2 * X[:, 1] - X[:, 4]))
    assert selector.aic_ == -np.inf
    with pytest.warns(UserWarning, match="y is constant"):
        selector.fit(X, np.full(40, 3.7))
    assert_allclose(selector.predict(X), 3.7)


@pytest.mark.parametrize("noise", [1e-4, 1e-6, 1e-8])
def test_a_gamma_with_little_noise_is_a_lognormal(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = np.exp(10 + X[:, 0] + noise * rng.normal(size=100))
    gamma, lognormal = (AICSubsetSelector(family=f).fit(X, y) for f in ("gamma", "lognormal"))
    assert gamma.is_optimal_
    assert_allclose(gamma.results_["criterion"], lognormal.results_["criterion"], atol=1e-2)


def test_constant_counts_reach_the_poisson_limit():
    X = np.random.default_rng(0).normal(size=(30, 4))
    selector = AICSubsetSelector(family="negative_binomial").fit(X, np.full(30, 4))
    assert selector.best_terms_ == ()
    assert set(selector.results_["status"]) == {"Poisson limit"}
    assert selector.aic_ == pytest.approx(4 - 60 * np.log(np.exp(-4) * 4**4 / 24))


@pytest.mark.parametrize("mean", [1e3, 1e6, 1e9])
def test_huge_overdispersed_counts_are_nearly_gamma(mean):
    case = draw("gamma", "easy", 0)
    y = np.ceil(case.y * mean * 100)
    counts = AICSubsetSelector(family="negative_binomial").fit(case.X, y)
    gamma = AICSubsetSelector(family="gamma").fit(case.X, y)
    assert counts.is_optimal_
    assert_allclose(counts.results_["criterion"], gamma.results_["criterion"], atol=1e-2)


@pytest.mark.parametrize(
    ("estimator", "family"),
    [(LogisticRegression, "binomial"), (PoissonRegressor, "poisson"), (GammaRegressor, "gamma")],
)
def test_without_an_intercept_a_column_of_ones_takes_its_place(estimator, family):
    case = draw(family, "rare", 0, n_rows=300)
    X = np.column_stack([np.ones(300), case.X])
    own = AICSubsetSelector(estimator(fit_intercept=False), always_include=[0]).fit(X, case.y)
    usual = AICSubsetSelector(family=family).fit(case.X, case.y)
    assert_allclose(own.results_["criterion"], usual.results_["criterion"], atol=1e-7)
    assert own.intercept_ == 0
    assert_allclose(own.coef_, [usual.intercept_, *usual.coef_], atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "seed", "weight_type"), [("rare", 18, None), ("separated", 13, "frequency")]
)
def test_negative_binomial_converges_on_few_counts(kind, seed, weight_type):
    case = draw("negative_binomial", kind, seed, 25, 9, weight_type, offset=bool(weight_type))
    X = np.column_stack([case.X, np.zeros(25) if case.offset is None else case.offset])
    selector = AICSubsetSelector(family=case.family, offset=9, n_models="all", max_features=4)
    with pytest.warns(UserWarning, match="Separation"):
        selector.fit(X, case.y, sample_weight=case.weights)
    assert "not converged" not in selector.results_["status"]


def test_a_false_peak_at_the_poisson_limit_is_passed_over():
    """Poisson means can bend to one huge count, which makes a second peak in θ."""
    y = np.array([6, 1, 4, 12, 2, 0, 0, 98])
    X = np.array(
        [
            [-1.4, -0.1, 0.1, -1.0, -1.1, -0.3, 1.4, 0.0],
            [1.7, 10.9, 3.2, 0.8, -0.8, 0.0, -2.5, -0.7],
            [0.7, -0.6, 0.3, -0.1, 0.0, 1.0, 0.6, -4.6],
        ]
    ).T
    selector = fit_whole(X, y, family="negative_binomial", criterion="bic")
    expected, _ = maximum(Case("negative_binomial", X, y), range(3))
    assert selector.log_likelihood_ == pytest.approx(expected, abs=1e-6)
    assert selector.theta_ < 10
