"""Subsets worth scoring before and during the search. The caller refits every one of them."""

import time

import numpy as np

from sk_aic._models import Ranking
from sk_aic._rules import DROPPED, KEPT, OPEN, Rules, allows
from sk_aic._search.kernels.local_search import descend_from
from sk_aic._search.quadratic import Quadratic, writable_rules
from sk_aic._types import Flags, Floats, Ints, States

_MOST_NEIGHBOURS = 256


def compile_heuristics(quadratic: Quadratic, rules: Rules) -> None:
    if not descend_from.overloads:
        _descend(quadratic, rules, np.empty((0, 1), np.int8), np.empty((0, 2), np.int64))


def first_guesses(quadratic: Quadratic, rules: Rules, ranking: Ranking) -> Flags:
    """The stepwise minimum, or one of each size, and its best neighbours."""
    sizes = np.array([[rules.min_size, rules.max_size]])
    if ranking.per_size:
        sizes = np.arange(rules.min_size, rules.max_size + 1).repeat(2).reshape(-1, 2)
    states = np.full((len(sizes), len(rules.root)), -1, dtype=np.int8)
    states[0] = rules.root
    _, flips = _descend(quadratic, rules, states, sizes)
    members = states == KEPT
    if not ranking.per_size:
        members = _with_neighbours(members[0], flips[0], ranking.n_models - 1)
    return members[allows(rules, members)]


def further_guesses(
    quadratic: Quadratic, rules: Rules, best: Flags, n_models: int, seed: int, seconds: float
) -> Flags:
    """Iterated local search: shake the best subset, descend, and move on if that is no worse."""
    until, rng = time.perf_counter() + seconds, np.random.default_rng(seed)
    sizes, free = np.array([[rules.min_size, rules.max_size]]), np.flatnonzero(rules.root == OPEN)
    state = np.where(best, KEPT, DROPPED).astype(np.int8)[None]
    (score,), flips = _descend(quadratic, rules, state, sizes)
    current, current_score = state, score
    # The first start is the full model: backward elimination finds what forward steps miss.
    trial = np.where(rules.root == DROPPED, DROPPED, KEPT).astype(np.int8)[None]
    if seed > 0 or len(free) > rules.max_size:
        trial = _shake(state, free, rng)
    while True:
        (trial_score,), trial_flips = _descend(quadratic, rules, trial, sizes)
        if trial_score < current_score + rng.exponential(0.5) and allows(rules, trial == KEPT)[0]:
            current, current_score = trial, trial_score
            if trial_score < score:
                state, score, flips = trial, trial_score, trial_flips
        if time.perf_counter() >= until:
            break
        trial = _shake(current, free, rng)
    members = _with_neighbours(state[0] == KEPT, flips[0], n_models - 1)
    return members[allows(rules, members)]


def _shake(state: States, free: Ints, rng: np.random.Generator) -> States:
    """Drop a few terms and add a few others, either scattered or from one stretch of columns."""
    state, strength = state.copy(), rng.integers(2, 9)
    if rng.random() < 0.5:
        free = np.roll(free, rng.integers(len(free)))[: 6 * strength]
    inside = state[0, free] == KEPT
    state[0, rng.permutation(free[inside])[:strength]] = DROPPED
    state[0, rng.permutation(free[~inside])[:strength]] = KEPT
    return state


def _descend(
    quadratic: Quadratic, rules: Rules, states: States, sizes: Ints
) -> tuple[Floats, Floats]:
    scores, flips = np.empty(len(states)), np.empty(states.shape)
    descend_from(quadratic.tableau(), writable_rules(rules), states, sizes, scores, flips)
    return scores, flips


def _with_neighbours(members: Flags, flips: Floats, count: int) -> Flags:
    """The subset, and the `count` likeliest that differ from it in one term."""
    terms = np.argsort(flips)[: min(count, _MOST_NEIGHBOURS)]
    subsets = np.tile(members, (len(terms) + 1, 1))
    subsets[np.arange(len(terms)), terms] ^= True
    return subsets
