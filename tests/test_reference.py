"""Results computed by R, MuMIn and 60-digit arithmetic, where ../shared/reference is present."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sk_aic import AICSubsetSelector

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference"
if not FOLDER.is_dir():
    pytest.skip("../shared/reference is absent", allow_module_level=True)

CASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def cases_with(field):
    return pytest.mark.parametrize("name", [name for name in CASES if field in CASES[name]])


def read(name):
    """Numbers go through Python's parser, which rounds correctly, as Filip needs."""
    text = pd.read_csv(FOLDER / f"{name}.csv", dtype=str, keep_default_na=False)
    factors = CASES[name].get("reference_levels", {})
    return text.apply(lambda column: column if column.name in factors else column.map(float))


def fit(name, **options):
    case, data = CASES[name], read(name)
    offset, weights = case.get("offset"), case.get("weights")
    selector = AICSubsetSelector(
        family=case["family"],
        weight_type="precision",
        offset=offset,
        always_include=case["always_include"],
        **{"criterion": case.get("criterion", "aic"), **options},
    )
    X = data[case["terms"] + ([offset] if offset else [])]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about exact fits and small samples
        return selector.fit(X, data[case["target"]], data[weights] if weights else None)


@cache
def fitted(name):
    return fit(name, n_models=40, compute_weights=True)  # with room for ties at the 20th


def precision(name):
    """Filip's design and the iterative fits leave fewer digits than the rest."""
    if name == "nist_filip":
        return 5e-6
    return 1e-7 if CASES[name]["family"] == "gaussian" else 2e-6


def weight_precision(name):
    """R's Gamma weights rest on a shape that is not quite the maximum likelihood."""
    return 5e-3 if CASES[name]["family"] == "gamma" else precision(name)


def assert_coefficients(table, estimates, errors, tolerance):
    assert sorted(table["name"]) == sorted(estimates)
    estimate, error = (np.array([d[name] for name in table["name"]]) for d in (estimates, errors))
    assert_allclose(table["std_error"], error, rtol=tolerance, atol=1e-9 * (not error.any()))
    assert (np.abs(table["estimate"] - estimate) <= tolerance * (np.abs(estimate) + error)).all()


@cases_with("top")
def test_top_models(name):
    top, results = CASES[name]["top"], fitted(name).results_
    assert fitted(name).is_optimal_
    assert len(results["terms"]) == min(40, CASES[name]["n_candidates"])
    places = {frozenset(terms): place for place, terms in enumerate(results["terms"])}
    for place, model in enumerate(top):
        row = places[frozenset(model["terms"])]
        log_likelihood, score = model["log_likelihood"], model["score"]
        if model.get("exact_fit"):
            log_likelihood, score = np.inf, -np.inf
        elif "log_likelihood_ml_shape" in model:
            log_likelihood = model["log_likelihood_ml_shape"]
            score -= 2 * (log_likelihood - model["log_likelihood"])
        assert results["k"][row] == model["k"]
        assert results["log_likelihood"][row] == pytest.approx(log_likelihood, abs=precision(name))
        # Tied models may change places.
        assert_allclose(results["criterion"][[row, place]], score, rtol=0, atol=precision(name))
        assert results["weight"][row] == pytest.approx(model["weight"], abs=weight_precision(name))
    if "theta" in top[0]:
        assert fitted(name).theta_ == pytest.approx(top[0]["theta"], rel=1e-5)


@cases_with("top")
def test_number_of_candidates(name):
    assert f"\n{CASES[name]['n_candidates']:,} candidate models" in str(fitted(name).summary())


@cases_with("importance")
def test_importance(name):
    selector = fitted(name)
    expected = [CASES[name]["importance"][term] for term in selector.term_names_]
    assert_allclose(selector.importance_, expected, rtol=0, atol=weight_precision(name))


@cases_with("best_coef")
def test_best_coefficients(name):
    case = CASES[name]
    table = fitted(name).coefficients()
    assert_coefficients(table, case["best_coef"], case["best_se"], precision(name))


@cases_with("average")
@pytest.mark.parametrize("kind", ["full", "conditional"])
def test_averaged_coefficients(name, kind):
    pairs = CASES[name]["average"][kind]
    estimates, errors = ({key: pair[i] for key, pair in pairs.items()} for i in (0, 1))
    table = fitted(name).coefficients(kind)
    assert_coefficients(table, estimates, errors, weight_precision(name))


@cases_with("certified_full_model")
def test_certified_full_model(name):
    certified = CASES[name]["certified_full_model"]
    table = fit(name, min_features=len(CASES[name]["terms"])).coefficients()
    assert_coefficients(table, certified["coef"], certified["se"], precision(name))


@cases_with("best_by_size")
def test_best_of_each_size(name):
    results, n = fit(name, per_size=True, n_models=1).results_, CASES[name]["n_samples"]
    order = np.argsort([len(terms) for terms in results["terms"]])
    for row, model in zip(order, CASES[name]["best_by_size"], strict=True):
        assert set(results["terms"][row]) == set(model["terms"])
        log_likelihood = -n / 2 * (np.log(2 * np.pi * model["rss"] / n) + 1)
        assert results["log_likelihood"][row] == pytest.approx(log_likelihood, abs=1e-7)


@cases_with("best")
@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic"])
def test_best_by_criterion(name, criterion):
    best, selector = CASES[name]["best"][criterion], fit(name, criterion=criterion)
    assert set(selector.best_terms_) == set(best["terms"])
    assert selector.criterion_value_ == pytest.approx(best["score"], abs=1e-7)
    assert_coefficients(selector.coefficients(), best["coef"], best["se"], precision(name))
