"""The whole table of best models equals that of brute force, by every route."""

import fuzz
import numpy as np
import oracle
import pytest

from sk_aic import AICSubsetSelector
from sk_aic._search import tree
from sk_aic._search.least_squares import tree as least_squares_tree

OPTIONS = {
    "aic": {"criterion": "aic"},
    "aicc": {"criterion": "aicc"},
    "bic": {"criterion": "bic"},
    "ebic": {"criterion": "ebic"},
    "number": {"criterion": 3.3},
    "no_intercept": {"intercept": False},
    "always_include": {"always_include": [0]},
    "sizes": {"min_features": 2, "max_features": 5},
    "one_model": {"n_models": 1, "max_delta": None},
    "per_size": {"per_size": True, "n_models": 2},
    "max_delta": {"max_delta": 3.0, "n_models": "all"},
    "parsimony_margin": {"parsimony_margin": 4.0},
}


def check_each_route(case):
    answer = oracle.solve(case.question)
    return all([fuzz.check(case, route, answer) for route in fuzz.ROUTES])


@pytest.mark.parametrize("design", fuzz.DESIGNS)
def test_design(design):
    seeds = range(4 if design == "formula" else 16)
    assert sum(check_each_route(fuzz.make_case(seed, design)) for seed in seeds) > len(seeds) / 2


@pytest.mark.parametrize("option", OPTIONS)
def test_option(option):
    designs = ["plain", "correlated", "groups", "one_hot", "wide", "duplicates"]
    cases = [fuzz.make_case(100 + i, d, **OPTIONS[option]) for i, d in enumerate(designs)]
    assert sum(map(check_each_route, cases)) > len(cases) / 2


@pytest.mark.parametrize("design", ["correlated", "collinear", "one_hot", "wide"])
def test_sixteen_terms(design):
    assert check_each_route(fuzz.make_case(1, design, n_terms=16, n_models=25, weights=None))


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (least_squares_tree, "_QUADRATIC_BYTES", 0),
        (least_squares_tree, "WIDEST", 4),
        (tree, "_MOST_FOUND", 1),
    ],
)
def test_a_tree_that_is_short_of_memory(module, limit, value, monkeypatch):
    monkeypatch.setattr(module, limit, value)
    assert (
        sum(bool(fuzz.check(fuzz.make_case(seed), "unguided_tree")) for seed in range(200, 240))
        > 30
    )


@pytest.mark.parametrize("family", [name for name in fuzz.FAMILIES if name != "gaussian"])
@pytest.mark.parametrize("design", ["rare_levels", "shared_level", "one_hot", "high_leverage"])
def test_family(family, design):
    case = fuzz.make_case(0, design, 5, family, always_include=[], min_features=0)
    assert check_each_route(case) and fuzz.check(case, "monotone_tree")


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_twelve_terms(family):
    assert check_each_route(fuzz.make_case(2, "shared_level", 12, family, n_models=10))


@pytest.mark.parametrize("route", ["every_subset", "tree"])
def test_rounding_does_not_rank_exact_fits_with_huge_coefficients(route):
    X = np.random.default_rng(0).normal(size=(30, 8))
    X[:, 5] = X[:, 2] + 1e-6 * X[:, 5]
    with fuzz.taking(route), pytest.warns(UserWarning, match="fitted exactly"):
        selector = AICSubsetSelector().fit(X, X[:, 5] - X[:, 2])
    assert selector.best_terms_ == ("x2", "x5")


def test_a_slice_of_the_fuzzer(capsys):
    assert not fuzz.main(300, first_seed=1000), capsys.readouterr().out


def test_the_slice_draws_every_option():
    questions = [fuzz.make_case(seed, family=None).question for seed in range(1000, 1300)]
    for name in ("always_include", "requires", "exclusive", "min_features", "per_size"):
        assert sum(bool(getattr(question, name)) for question in questions) > 20
    for kind in ("frequency", "precision", "sampling"):
        assert sum(q.weights is not None and q.weight_type == kind for q in questions) > 15
    assert sum(q.offset is not None for q in questions) > 20
    assert {q.family for q in questions} == set(fuzz.FAMILIES)


@pytest.mark.parametrize("design", ["correlated", "overlapping_groups", "wide"])
def test_the_oracle_equals_one_least_squares_fit_per_subset(design):
    question = fuzz.make_case(3, design).question
    blocks, y = [block / np.abs(block).max() for block in question.blocks[:7]], question.y
    for subset, (rss, rank) in enumerate(zip(*oracle.fit_every_subset(blocks, y), strict=True)):
        X = np.column_stack([0 * y, *(b for t, b in enumerate(blocks) if subset >> t & 1)])
        coef, _, expected_rank, _ = np.linalg.lstsq(X, y, rcond=1e-12)
        assert rank == expected_rank
        assert rss == pytest.approx(np.sum((y - X @ coef) ** 2), abs=1e-9)
