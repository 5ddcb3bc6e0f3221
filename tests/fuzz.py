"""Random Gaussian problems over all options, checked against brute force.

    python tests/fuzz.py COUNT [FIRST_SEED]

A seed fixes the problem and the route that solves it. Every disagreement is printed.
"""

import sys
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from oracle import Question, solve
from sklearn.linear_model import LinearRegression

from sk_aic import AICSubsetSelector, _analysis
from sk_aic._search import ranker, rounds
from sk_aic._subsets.ranking import Ranking

# How often each kind of design is drawn.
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
}
ROUTES = ("sweep", "tree", "unguided_tree", "tight_tree")
OPTIONS = (
    *("weight_type", "criterion", "min_features", "max_features"),
    *("n_models", "max_delta", "per_size", "parsimony_margin"),
)


class Case(NamedTuple):
    question: Question
    X: Any
    names: list  # of the terms
    options: dict  # of the selector
    precision: float  # how far rounding may move a score


def make_case(seed, design=None, n_terms=None, **fixed):
    """`fixed` overrides fields of the random `Question`."""
    rng = np.random.default_rng(seed)
    shares = np.array([*DESIGNS.values()]) / sum(DESIGNS.values())
    design = design or str(rng.choice([*DESIGNS], p=shares))
    n_terms = n_terms or int(rng.integers(1, 13) if rng.random() < 0.3 else rng.integers(7, 12))
    n = int(rng.integers(3, n_terms + 4) if design == "wide" else rng.choice([16, 25, 60, 200]))
    intercept = fixed.get("intercept", design == "formula" or rng.random() < 0.85)
    if design in ("factors", "formula"):
        n = max(n, 25)
        X, blocks, names, needs = _frame(rng, n, n_terms, intercept, design == "formula")
        options = {"formula": " + ".join(names)} if design == "formula" else {}
    else:
        X, blocks, names, options = _array(rng, n, n_terms, design)
        needs = {}

    question = Question(blocks, _response(rng, blocks, design), intercept=intercept)
    vars(question).update(_scoring(rng, n) | _rules(rng, len(blocks)) | _table(rng) | fixed)
    n_rows = n if question.weights is None else np.count_nonzero(question.weights)
    if question.max_features is None and n_rows <= sum(b.shape[1] for b in blocks) + 1:
        question.max_features = len(blocks)  # or else the selector would choose a cap
    options |= {name: getattr(question, name) for name in OPTIONS}
    options |= {
        "estimator": None if intercept else LinearRegression(fit_intercept=False),
        "always_include": [names[term] for term in question.always_include],
        "requires": {names[t]: [names[u] for u in us] for t, us in question.requires.items()},
        "exclusive": [[names[term] for term in terms] for terms in question.exclusive],
    }
    for term, needed in needs.items():
        question.requires[term] = sorted({*needed, *question.requires.get(term, [])})
    return Case(question, X, names, options, 1e-4 if design == "collinear" else 1e-6)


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
    if design.endswith("groups") or (design == "wide" and rng.random() < 0.3):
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


def _scoring(rng, n):
    criteria = ["aic", "aic", "aicc", "bic", "ebic", float(rng.choice([0, 0.5, 3.7, 10]))]
    options = {"criterion": criteria[rng.integers(len(criteria))]}
    if rng.random() < 0.3:
        options["weight_type"] = kind = str(rng.choice(["frequency", "precision"]))
        weights = rng.integers(1, 5, n) * 1.0 if kind == "frequency" else rng.lognormal(size=n)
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


@contextmanager
def taking(route, ceiling=np.inf):
    """Good guesses would hide a bound that prunes too much, so the last two trees get none.

    The tight tree knows the score of the last wanted model, so that every bound is on its edge.
    """

    def no_guesses(quadratic, rules, *_):
        return np.zeros((0, len(rules.root)), dtype=bool)

    patches = [(ranker, "MOST_SWEPT_TERMS", 22 if route == "sweep" else -1)]
    if route in ("unguided_tree", "tight_tree"):
        patches += [(rounds, "first_guesses", no_guesses), (rounds, "further_guesses", no_guesses)]
    if route == "tight_tree":
        patches += [(_analysis, "Ranking", partial(Ranking, ceiling=ceiling))]
    with ExitStack() as stack:
        for module, name, value in patches:
            stack.enter_context(patch.object(module, name, value))
        yield


def fit(case, route, ceiling=np.inf, **options):
    selector = AICSubsetSelector(compute_weights=False, **case.options | options)
    with taking(route, ceiling), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        return selector.fit(case.X, case.question.y, case.question.weights)


def check(case, route, **options):
    """Assert that the selector agrees with brute force. Returns whether there was a candidate."""
    answer = solve(case.question)
    ceiling = answer.scores[answer.ranked].max(initial=-np.inf) + case.precision
    try:
        selector = fit(case, route, ceiling, **options)
    except ValueError as error:
        assert not answer.ranked, f"refused: {error}"
        assert "always_include" in str(error) or "min_features" in str(error), error
        return False
    assert answer.ranked, "found a model where there is no candidate"
    assert selector.is_optimal_ and selector.optimality_gap_ == 0, "not proved"
    assert selector.term_names_.tolist() == case.names
    ranked = [subset_of(case, terms) for terms in selector.results_["terms"]]
    assert ranked == answer.ranked, f"ranked {_difference(ranked, answer)}"
    selected = subset_of(case, selector.best_terms_)
    assert selected == answer.selected, f"selected {selected:b}, not {answer.selected:b}"
    assert selector.results_["k"].tolist() == answer.k[ranked].tolist(), "k differs"
    scores = np.where(answer.is_exact, -np.inf, answer.scores)[ranked]
    is_close = np.isclose(selector.results_["criterion"], scores, rtol=0, atol=case.precision)
    assert is_close.all(), (
        f"scored {selector.results_['criterion'][~is_close]}: {scores[~is_close]}"
    )
    return True


def subset_of(case, terms):
    return sum(1 << case.names.index(term) for term in terms)


def _difference(ranked, answer):
    for row, (got, wanted) in enumerate(zip(ranked, answer.ranked, strict=False)):
        if got != wanted:
            scores = answer.scores[[got, wanted]].tolist()
            return f"{got:b} in row {row}, not {wanted:b}; they score {scores}"
    return f"{len(ranked)} models, not {len(answer.ranked)}"


def main(count, first_seed=0):
    tally = Counter()
    for seed in range(first_seed, first_seed + count):
        route = ROUTES[seed % len(ROUTES)]
        try:
            tally["agreed" if check(make_case(seed), route) else "rightly refused"] += 1
        except Exception as error:
            tally["DISAGREED"] += 1
            print(f"seed {seed}, {route}: {error!r:.250}", flush=True)
        if tally.total() % 1000 == 0 or tally.total() == count:
            print(f"{tally.total()} problems: {dict(tally)}", flush=True)
    return tally["DISAGREED"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
