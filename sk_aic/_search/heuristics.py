"""Subsets worth scoring before and during the search. The caller refits every one of them."""

import time
from typing import NamedTuple

import numpy as np

from sk_aic._search.local_search import Limits, improve
from sk_aic._search.quadratic import Quadratic, writable_rules
from sk_aic._subsets.ranking import Ranking
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, allows, states_of
from sk_aic._types import Flags, Floats, Ints, States

_MOST_NEIGHBOURS = 1024
_LARGEST_BACKWARD_START = 600  # terms; loading more would keep Ctrl-C waiting
_CELLS_PER_CALL = 50_000_000  # of the tableau, updated between looks at the clock
_CARRY_ON = np.empty(0, dtype=np.int8)


class Minimum(NamedTuple):
    score: float
    state: States
    flips: Floats  # per term, the score that flipping it would give


class Descent:
    """Stepwise search with swaps, which stops short at the wall-clock time `until`."""

    def __init__(self, quadratic: Quadratic, rules: Rules, until: float) -> None:
        self.tableau, self.rules, self.until = quadratic.tableau(), writable_rules(rules), until
        self.moves = max(1, _CELLS_PER_CALL // self.tableau.loadings.size)

    def run(self, start: States, min_size: int, max_size: int) -> Minimum:
        flips = np.empty(len(self.rules.root))
        moves = min(self.moves, 4 * len(flips))  # rounding could make it cycle
        # Adding comes first, so that the result is at least as good as forward selection's.
        for only_add in (True, False):
            limits = Limits(min_size, max_size, moves, only_add)
            for _ in range(4 * len(flips) // moves):
                score, is_done = improve(self.tableau, self.rules, start, limits, flips)
                start = _CARRY_ON
                if is_done or time.time() > self.until:
                    break
        return Minimum(score, self.tableau.state.copy(), flips)


def compile_heuristics(quadratic: Quadratic, rules: Rules) -> None:
    if not improve.overloads:
        idle = Limits(0, 0, 0, True)
        improve(quadratic.tableau(), writable_rules(rules), _CARRY_ON, idle, np.empty(0))


def first_guesses(quadratic: Quadratic, rules: Rules, ranking: Ranking, until: float) -> Flags:
    """The stepwise minimum and its best neighbours, or one minimum of each size."""
    descent, low, high = Descent(quadratic, rules, until), rules.min_size, rules.max_size
    best = descent.run(descent.rules.root, low, low if ranking.per_size else high)
    if ranking.per_size:
        sizes = (size for size in range(low + 1, high + 1) if time.time() < until)
        minima = [best, *(descent.run(_CARRY_ON, size, size) for size in sizes)]
        members = np.array([minimum.state for minimum in minima]) == KEPT
    else:
        members = _with_neighbours(best, ranking.n_models - 1)
    return members[allows(rules, members)]


def further_guesses(
    quadratic: Quadratic, rules: Rules, near: Flags, n_models: int, seed: int, seconds: float
) -> Flags:
    """Iterated local search: shake the best subset, descend, and move on if that is no worse."""
    descent, rng = Descent(quadratic, rules, time.time() + seconds), np.random.default_rng(seed)
    sizes, free = (rules.min_size, rules.max_size), np.flatnonzero(rules.root == OPEN)
    current = best = descent.run(states_of(near), *sizes)
    # The first start is the full model: backward elimination finds what forward steps miss.
    start = states_of(rules.root != DROPPED)
    if seed > 0 or len(free) > min(rules.max_size, _LARGEST_BACKWARD_START):
        start = _shake(best.state, free, rng)
    while True:
        trial = descent.run(start, *sizes)
        is_close = trial.score < current.score + rng.exponential(0.5)
        if is_close and allows(rules, trial.state[None] == KEPT)[0]:
            current, best = trial, trial if trial.score < best.score else best
        if time.time() >= descent.until:
            break
        start = _shake(current.state, free, rng)
    members = _with_neighbours(best, n_models - 1)
    return members[allows(rules, members)]


def _shake(state: States, free: Ints, rng: np.random.Generator) -> States:
    """Drop a few terms and add a few others, either scattered or from one stretch of columns."""
    state, strength = state.copy(), rng.integers(2, 9)
    if rng.random() < 0.5:
        free = np.roll(free, rng.integers(len(free)))[: 6 * strength]
    inside = state[free] == KEPT
    state[rng.permutation(free[inside])[:strength]] = DROPPED
    state[rng.permutation(free[~inside])[:strength]] = KEPT
    return state


def _with_neighbours(minimum: Minimum, count: int) -> Flags:
    """The subset, and a few more than `count` others, whose flips add up to the least."""
    count = min(count + count // 2, _MOST_NEIGHBOURS)
    costs = np.maximum(minimum.flips - min(minimum.score, 1e300), 0)
    subsets, totals = (minimum.state == KEPT)[None], np.zeros(1)
    for term in np.argsort(costs)[:count]:
        if len(totals) > count and costs[term] >= totals[-1]:
            break
        flipped = subsets ^ (np.arange(len(costs)) == term)
        totals = np.append(totals, totals + costs[term])
        cheapest = np.argsort(totals, kind="stable")[: count + 1]
        subsets, totals = np.vstack([subsets, flipped])[cheapest], totals[cheapest]
    return subsets
