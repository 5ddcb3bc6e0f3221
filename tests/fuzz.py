"""Random problems of every family, over all options, checked against brute force.

    python tests/fuzz.py COUNT [FIRST_SEED]

A seed fixes the problem, the route that solves it and any early stop. Each disagreement is printed.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from likelihood_oracle import POWER
from oracle import NORMAL, Question, solve
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    TweedieRegressor,
)
from support import ROUTES, taking, ticking_clock

from sk_aic import AICSubsetSelector

# How often each family, and each kind of design, is drawn.
FAMILIES = {
    "gaussian": 10,
    "lognormal": 2,
    "binomial": 12,
    "multinomial": 4,
    "poisson": 6,
    "negative_binomial": 4,
    "gamma": 3,
    "cox": 3,
    "ordinal": 1,
    "beta": 1,
    "tweedie": 1,
    "zero_inflated_poisson": 1,
    "zero_inflated_negative_binomial": 0.5,
}
DESIGNS = {
    "plain": 10,
    "correlated": 10,
    "collinear": 4,
    "duplicates": 4,
    "low_rank": 2,
    "one_hot": 4,
    "wide": 4,
    "groups": 6,
    "overlapping_groups": 3,
    "ties": 1,
    "exact_fit": 1,
    "factors": 2,
    "formula": 1,
    "rare_levels": 5,
    "shared_level": 5,
    "high_leverage": 3,
}
SEVERAL_PEAKS = ("beta", "zero_inflated_poisson", "zero_inflated_negative_binomial")
SLOW_APPROACH = 1e-3  # by which the oracle may stop short of a supremum
ONLY_GAUSSIAN = ("ties", "exact_fit", "wide")
WITHOUT_INTERCEPT = {
    "gaussian": LinearRegression,
    "binomial": LogisticRegression,
    "multinomial": LogisticRegression,
    "poisson": PoissonRegressor,
    "gamma": GammaRegressor,
    "tweedie": partial(TweedieRegressor, power=POWER),
}
OPTIONS = (
    *("family", "weight_type", "criterion", "min_features", "max_features"),
    *("n_models", "max_delta", "per_size", "parsimony_margin"),
)


class Case(NamedTuple):
    question: Question
    X: Any
    names: list  # of the terms
    options: dict  # of the selector
    precision: float  # how far rounding may move a score


def make_case(seed, design=None, n_terms=None, family="gaussian", **fixed):
    """A `family` of None is drawn. `fixed` overrides fields of the random `Question`."""
    rng = np.random.default_rng(seed)
    family = family or _draw(rng, FAMILIES)
    design = design or _draw(
        rng, {d: n for d, n in DESIGNS.items() if family == "gaussian" or d not in ONLY_GAUSSIAN}
    )
    if family in NORMAL:
        n_terms = n_terms or int(rng.integers(1, 13) if rng.random() < 0.3 else rng.integers(7, 12))
        n = int(rng.integers(3, n_terms + 4) if design == "wide" else rng.choice([16, 25, 60, 200]))
    else:  # brute force takes far longer here
        n_terms = n_terms or int(
            rng.integers(9, 13)
            if rng.random() < 0.004 * FAMILIES[family]
            else rng.integers(3, 8 + (FAMILIES[family] > 3))
        )
        n = int(rng.choice([40, 60, 100, 200]))
    has_choice = family in WITHOUT_INTERCEPT and design != "formula"
    intercept = fixed.get("intercept", not has_choice or rng.random() < 0.85)
    if design in ("factors", "formula"):
        n = max(n, 25)
        X, blocks, names, needs = _frame(rng, n, n_terms, intercept, design == "formula")
        options = {"formula": " + ".join(names)} if design == "formula" else {}
    else:
        X, blocks, names, options = _array(rng, n, n_terms, design)
        needs = {}

    question = Question(blocks, np.empty(n), family, intercept=intercept)
    vars(question).update(_scoring(rng, n, family) | _rules(rng, len(blocks)) | _table(rng) | fixed)
    if family != "multinomial" and design not in ONLY_GAUSSIAN and rng.random() < 0.25:
        question.offset, options["offset"] = rng.uniform(-1, 1, n), -1
        X = (
            X.assign(offset=question.offset)
            if hasattr(X, "assign")
            else np.column_stack([X, question.offset])
        )
        options |= {"groups": [*options["groups"], None]} if "groups" in options else {}
    question.y = (
        _response(rng, blocks, design) if family == "gaussian" else _outcomes(rng, question)
    )
    if question.max_features is None:
        question.max_features = len(blocks)  # or else the selector would choose a cap
    options |= {name: getattr(question, name) for name in OPTIONS}
    is_named = family == "tweedie" or not intercept
    options |= {
        "estimator": WITHOUT_INTERCEPT[family](fit_intercept=intercept) if is_named else None,
        "always_include": [names[term] for term in question.always_include],
        "requires": {names[t]: [names[u] for u in us] for t, us in question.requires.items()},
        "exclusive": [[names[term] for term in terms] for terms in question.exclusive],
    }
    for term, needed in needs.items():
        question.requires[term] = sorted({*needed, *question.requires.get(term, [])})
    precision = 1e-4 if design == "collinear" else 1e-6 if family in NORMAL else 1e-5
    return Case(question, X, names, options, precision)


def _draw(rng, frequencies):
    shares = np.array([*frequencies.values()])
    return str(rng.choice([*frequencies], p=shares / shares.sum()))


def _correlated(rng, n, width):
    X = rng.normal(size=(n, width))
    if rng.random() < 0.5:
        rho = rng.choice([0.5, 0.9, 0.99, -0.8])
        for j in range(1, width):
            X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
        return X
    return rng.normal(size=(n, 3)) @ rng.normal(size=(3, width)) + rng.choice([1, 0.3, 0.05]) * X


def _levels(rng, n, count):
    return rng.permutation(np.arange(n) % count)


def _array(rng, n, n_terms, design):
    widths = np.ones(n_terms, dtype=int)
    if design.endswith(("groups", "level")) or (
        design in ("wide", "rare_levels") and rng.random() < 0.3
    ):
        widths = rng.choice([1, 1, 2, 2, 3, 4], n_terms)
    width = widths.sum()
    is_plain = design == "plain" or (design != "correlated" and rng.random() < 0.5)
    X = rng.normal(size=(n, width)) if is_plain else _correlated(rng, n, width)
    if design == "ties":
        X = np.linalg.qr(X - X.mean(axis=0))[0]
    elif design == "low_rank":
        rank = rng.integers(1, width + 1)
        X = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, width))
    elif design == "one_hot":
        for columns in np.array_split(rng.permutation(width), rng.integers(2, 5))[1:]:
            X[:, columns] = _levels(rng, n, max(len(columns), 1))[:, None] == range(len(columns))
    elif design in ("rare_levels", "shared_level"):
        _make_factors(rng, np.split(X, widths.cumsum()[:-1], axis=1), design == "shared_level")
    elif design == "high_leverage":
        X[rng.integers(n, size=3), rng.integers(width, size=3)] *= 10 ** rng.uniform(1, 2.5, 3)
    elif design in ("collinear", "duplicates", "overlapping_groups"):
        for j in rng.permutation(width)[: rng.integers(1, 5)]:
            others = rng.permutation(width)[: rng.choice([0, 1, 1, 1, 2, 2, 3])]
            X[:, j] = X[:, others] @ rng.choice([1.0, -1.0, 2.0, 0.3], len(others)) + 1
            if design == "collinear":
                X[:, j] += 10 ** rng.uniform(-6, -2) * rng.normal(size=n)
    if rng.random() < 0.3:
        X = (X + rng.integers(-5, 6, width)) * 10 ** rng.uniform(-4, 4, width)
    blocks = np.split(X, widths.cumsum()[:-1], axis=1)
    if width == n_terms:
        return X, blocks, [f"x{term}" for term in range(n_terms)], {}
    names = [f"g{term}" for term in range(n_terms)]
    return X, blocks, names, {"groups": np.repeat(names, widths).tolist()}


def _make_factors(rng, blocks, shares_a_level):
    """Turns most blocks into dummies. A shared level is like "no basement" in several columns."""
    n = len(blocks[0])
    is_shared = rng.permutation(n) < rng.choice([2, n // 4]) * shares_a_level
    for block in blocks:
        if rng.random() < 0.7:
            count = block.shape[1] + 1
            levels = rng.choice(
                count, n, p=rng.dirichlet(np.full(count, 1.0 if shares_a_level else 0.4))
            )
            levels[rng.permutation(n)[:count]] = range(count)
            if shares_a_level:
                levels = np.where(is_shared, count - 1, levels % (count - 1))
                levels = rng.permutation(count)[levels]
            block[:] = levels[:, None] == range(1, count)


def _frame(rng, n, n_terms, intercept, with_pairs):
    n_main = int(rng.integers(2, 5)) if with_pairs else n_terms
    columns, blocks, needs = {}, [], {}
    for term, numbers in enumerate(_correlated(rng, n, n_main).T):
        count = rng.choice([0, 0, 2, 3, 4])
        levels = rng.integers(max(count, 1), size=n)
        levels[:count] = range(count)
        columns[f"v{term}"] = np.array(list("abcd"))[levels] if count else numbers
        dummies = 1.0 * (levels[:, None] == range(int(intercept), count))
        blocks.append(dummies if count else numbers[:, None])
    names = [*columns]
    for a, b in combinations(range(n_main if with_pairs else 0), 2):
        if rng.random() < 0.8:
            needs[len(names)] = [a, b]
            names.append(f"v{a}:v{b}")
            blocks.append((blocks[a][:, None, :] * blocks[b][:, :, None]).reshape(n, -1))
    return pd.DataFrame(columns), blocks, names, needs


def _response(rng, blocks, design):
    X = np.hstack(blocks)
    if design == "exact_fit":
        return X / X.std(axis=0) @ (rng.permutation(X.shape[1]) <= rng.integers(4))
    if design == "ties":  # orthogonal columns, and a few distinct slopes
        basis = np.linalg.qr(np.column_stack([np.ones(len(X)), X, rng.normal(size=len(X))]))[0]
        return basis[:, 1:] @ [*rng.choice([0, 0.2, 0.5], X.shape[1]), 1]
    X = X / np.abs(X).max(axis=0).clip(1e-300)
    slopes = rng.normal(size=X.shape[1]) * (rng.random(X.shape[1]) < rng.choice([0.2, 0.5, 1]))
    strength = rng.choice([0, 0.3, 0.5, 1, 1, 3, 30, 1000])
    return strength * X @ slopes + rng.normal(size=len(X)) + rng.choice([0, 3])


def _outcomes(rng, q):
    """From effects that range from none to ones that separate the data."""
    X, n = np.hstack(q.blocks), len(q.y)
    X = ((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9 * np.abs(X).max(axis=0) + 1e-300)).clip(-4, 4)
    slopes = rng.normal(size=(X.shape[1], 3)) * (
        rng.random((X.shape[1], 1)) < rng.choice([0.3, 0.6, 1])
    )
    etas = X @ slopes / (np.std(X @ slopes) + 0.1) * rng.choice([0, 0.3, 0.6, 1, 2, 6])
    etas += rng.choice([-2, 0, 0, 1]) + (0 if q.offset is None else q.offset[:, None])
    eta, mean = etas[:, 0], np.exp(etas[:, 0].clip(-8, 3.5))
    if q.family == "binomial" and q.weight_type == "precision" and rng.random() < 0.7:
        successes = rng.binomial(q.weights.astype(int), expit(eta))
        q.weights[0], successes[0] = 2, 1
        return successes / q.weights.clip(1)
    if q.family in ("binomial", "multinomial", "ordinal"):
        count = 2 if q.family == "binomial" else rng.choice([3, 3, 4])
        y = (np.column_stack([0 * eta, etas])[:, :count] + rng.gumbel(size=(n, count))).argmax(
            axis=1
        )
        if q.family == "ordinal":
            y = np.searchsorted(np.linspace(-1, 1, count - 1), eta + rng.logistic(size=n))
        is_missing = np.bincount(y, q.weights, count) == 0
        y[:count] = np.arange(count) if is_missing.any() else y[:count]
        return y
    if q.family == "cox":
        times = np.ceil(rng.exponential(size=n) / mean * rng.choice([3, 1e6]))
        events = (rng.random(n) < rng.choice([0.4, 0.9])) | (np.arange(n) < 4)
        return np.rec.fromarrays([events, times], names=["event", "time"])
    if q.family == "beta":
        shapes = rng.choice([2, 30]) * expit(np.array([eta, -eta]).clip(-3, 3))
        return rng.beta(*shapes).clip(1e-6, 1 - 1e-6)
    if q.family == "tweedie":
        rate = rng.choice([0.5, 3]) * mean ** (2 - POWER)
        amounts = rng.poisson(rate) + (np.arange(n) < 16)
        return rng.gamma(amounts * 1.5, mean / (1.5 * rate))
    if q.family != "poisson":
        shape = rng.choice([0.5, 3, 100])
        mean = mean * rng.gamma(shape, 1 / shape, n)
    if q.family in ("gamma", "lognormal"):
        return mean
    counts = rng.poisson(mean) * (rng.random(n) > 0.3 * q.family.startswith("zero"))
    # With hardly more counts than coefficients, an inflated likelihood has countless maxima.
    return counts + (np.arange(n) % (3 if q.family.startswith("zero") else n) == 0)


def _scoring(rng, n, family):
    criteria = ["aic", "aic", "aicc", "bic", "ebic", float(rng.choice([0, 0.5, 3.7, 10]))]
    options = {"criterion": criteria[rng.integers(len(criteria))]}
    if rng.random() < 0.3:
        kinds = ["frequency", "sampling", "precision"][: {"cox": 1, "beta": 2}.get(family, 3)]
        options["weight_type"] = kind = str(rng.choice(kinds))
        is_whole = kind == "frequency" or (
            kind == "precision" and family in ("binomial", "multinomial", "ordinal")
        )
        weights = rng.integers(1, 5, n) * 1.0 if is_whole else rng.lognormal(size=n)
        weights[4:] *= rng.random(len(weights[4:])) > rng.choice([0, 0.1])
        options["weights"] = weights
    return options


def _rules(rng, n_terms):
    def some(most):
        return rng.permutation(n_terms)[: rng.integers(1, most + 1)].tolist()

    options = {}
    if rng.random() < 0.2:
        options["always_include"] = some(3)
    if rng.random() < 0.2:
        options["requires"] = {term: some(2) for term in some(4)}
    if rng.random() < 0.2:
        options["exclusive"] = [some(4) for _ in some(3)]
    fewest, most = sorted(rng.integers(n_terms + 1, size=2).tolist())
    if rng.random() < 0.2:
        options["min_features"] = fewest
    if rng.random() < 0.3:
        options["max_features"] = most
    return options


def _table(rng):
    options = {"n_models": [1, 1, 2, 3, 5, 10, 10, 40][rng.integers(8)]}
    options["per_size"] = bool(rng.random() < 0.15)
    if rng.random() < 0.2:
        options["max_delta"] = float(rng.choice([0, 1, 2, 4, 10]))
    if rng.random() < (0.3 if "max_delta" in options else 0.02):
        options["n_models"] = "all"
    if rng.random() < 0.15:
        options["parsimony_margin"] = float(rng.choice([0.5, 2, 7]))
    return options


def fit(case, route, ceiling=np.inf, **options):
    """With whether it warned that the time ran out."""
    selector = AICSubsetSelector(compute_weights=False, **case.options | options)
    with taking(route, ceiling), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("error", RuntimeWarning)
        selector.fit(case.X, case.question.y, case.question.weights)
    return selector, any(
        w.category is ConvergenceWarning and "max_time" in str(w.message) for w in caught
    )


def check(case, route, answer=None, **options):
    """Assert that the selector agrees with brute force. Returns it, or None without a candidate."""
    try:
        return _check(case, route, answer or solve(case.question), options)
    except AssertionError:
        if case.question.family not in SEVERAL_PEAKS:
            raise
    with patch("likelihood_oracle.N_RANDOM_STARTS", 30):  # the lower peak may be the oracle's
        answer = solve(case.question)
    return _check(case, route, answer, options)


def _check(case, route, answer, options):
    ceiling = answer.scores[answer.ranked].max(initial=-np.inf) + case.precision
    try:
        selector, timed_out = fit(case, route, ceiling, **options)
    except ValueError as error:
        assert not answer.ranked or ("max_time" in str(error) and "max_time" in options), (
            f"refused: {error}"
        )
        assert any(
            cause in str(error) for cause in ("always_include", "min_features", "max_time")
        ), error
        return None
    assert answer.ranked, "found a model where there is no candidate"
    assert selector.term_names_.tolist() == case.names
    ranked = [subset_of(case, terms) for terms in selector.results_["terms"]]
    assert len(set(ranked)) == len(ranked), "ranked a model twice"
    assert selector.results_["k"].tolist() == answer.k[ranked].tolist(), "k differs"
    scores, own = (
        np.where(answer.is_exact, -np.inf, answer.scores)[ranked],
        selector.results_["criterion"],
    )
    is_close = np.isclose(own, scores, rtol=0, atol=case.precision)
    is_separated = np.char.startswith(selector.results_["status"].astype(str), "separation")
    is_close |= is_separated & (own < scores) & (own > scores - SLOW_APPROACH)
    assert is_close.all(), f"scored {own[~is_close]}: {scores[~is_close]}"
    excess = answer.scores[ranked[0]] - answer.scores.min()
    assert excess <= selector.optimality_gap_ + case.precision, f"{excess} above the minimum"
    if timed_out or "tol" in options:
        assert selector.optimality_gap_ <= options.get("tol", np.inf) + 1e-9
        assert selector.is_optimal_ == (selector.optimality_gap_ == 0 and not timed_out)
    else:
        assert selector.is_optimal_ and selector.optimality_gap_ == 0, "not proved"
        _check_the_order(case, answer, ranked, subset_of(case, selector.best_terms_))
    return selector


def _check_the_order(case, answer, ranked, selected):
    if case.question.family in NORMAL:
        assert ranked == answer.ranked, f"ranked {_difference(ranked, answer)}"
        assert selected == answer.selected, f"selected {selected:b}, not {answer.selected:b}"
        return
    # The oracle's scores are too rough to order ties, or to place one on the edge of a margin.
    got, wanted, q = answer.scores[ranked], answer.scores[answer.ranked], case.question
    if q.max_delta is not None:
        got, wanted = (s[s < wanted[0] + q.max_delta - case.precision] for s in (got, wanted))
    assert got.shape == wanted.shape and np.allclose(
        got, wanted, rtol=0, atol=2 * case.precision
    ), f"ranked {_difference(ranked, answer)}"
    deltas = answer.scores - answer.scores.min()
    assert deltas[selected] <= q.parsimony_margin + case.precision, (
        "selected a model outside the margin"
    )
    assert (answer.k[deltas < q.parsimony_margin - case.precision] >= answer.k[selected]).all(), (
        "missed a simpler model"
    )


def subset_of(case, terms):
    return sum(1 << case.names.index(term) for term in terms)


def _difference(ranked, answer):
    for row, (got, wanted) in enumerate(zip(ranked, answer.ranked, strict=False)):
        if got != wanted:
            scores = answer.scores[[got, wanted]].tolist()
            return f"{got:b} in row {row}, not {wanted:b}; they score {scores}"
    return f"{len(ranked)} models, not {len(answer.ranked)}"


def check_seed(seed):
    """One in six is stopped early, by `tol` or by a clock that ticks at every look."""
    case, route, rng = (
        make_case(seed, family=None),
        ROUTES[seed % len(ROUTES)],
        np.random.default_rng([seed, 1]),
    )
    stop = rng.integers(12)
    if stop == 0:
        return check(case, route, tol=rng.choice([0.5, 5.0]))
    if stop == 1:
        with ticking_clock():
            return check(case, route, max_time=10 ** rng.uniform(-2, 0))
    return check(case, route)


def main(count, first_seed=0):
    tally = Counter()
    for seed in range(first_seed, first_seed + count):
        try:
            tally["agreed" if check_seed(seed) else "rightly refused"] += 1
        except Exception as error:
            tally["DISAGREED"] += 1
            print(
                f"seed {seed}, {make_case(seed, family=None).question.family}: {error!r:.250}",
                flush=True,
            )
        if tally.total() % 1000 == 0 or tally.total() == count:
            print(f"{tally.total()} problems: {dict(tally)}", flush=True)
    return tally["DISAGREED"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
