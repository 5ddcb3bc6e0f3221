"""Subsets worth scoring before and during the search. The caller fits every one of them."""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import make_ready
from sk_aic._compiled.memory import writable
from sk_aic._compiled.tableau import TableauProblem, allocate_tableau
from sk_aic._control import Clock
from sk_aic._linalg.tolerances import HUGE
from sk_aic._search.local_search import Limits, improve
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, states_of
from sk_aic._types import Flags, Floats, Ints

_MOST_NEIGHBOURS = 1024
_LARGEST_BACKWARD_START = 600  # terms; loading more would keep Ctrl-C waiting
_CELLS_PER_CALL = 50_000_000  # of the tableau, updated between looks at the clock
_CARRY_ON = np.empty(0, dtype=np.int8)


class Minimum(NamedTuple):
    score: float
    members: Flags
    flips: Floats  # per term, the score that flipping it would give


class Descent:
    """Stepwise search with swaps on a stand-in. It stops short when the clock runs out."""

    def __init__(self, problem: TableauProblem, rules: Rules, clock: Clock) -> None:
        self.tableau = allocate_tableau(writable(problem))
        self.rules = writable(rules)
        self.clock = clock
        self.moves = max(1, _CELLS_PER_CALL // max(self.tableau.loadings.size, 1))
        with clock.paused():
            make_ready(
                improve,
                lambda: (self.tableau, self.rules, _CARRY_ON, Limits(0, 0, 0, True), np.empty(0)),
            )

    def run(self, start: Flags | None, size: int | None = None) -> Minimum:
        """From `start`, or on from the last minimum, to one of any allowed size or of `size`."""
        flips = np.empty(len(self.rules.root))
        state = _CARRY_ON if start is None else states_of(start)
        sizes = (self.rules.min_size, self.rules.max_size) if size is None else (size, size)
        moves = min(self.moves, 4 * len(flips))  # rounding could make it cycle
        # Adding comes first, so that the result is at least as good as forward selection's.
        for only_add in (True, False):
            for _ in range(4 * len(flips) // moves):
                score, is_done = improve(
                    self.tableau, self.rules, state, Limits(*sizes, moves, only_add), flips
                )
                state = _CARRY_ON
                if is_done or self.clock.expired:
                    break
        return Minimum(score, self.tableau.state == KEPT, flips)

    def at(self, members: Flags) -> Minimum:
        """Without moving."""
        flips = np.empty(len(members))
        limits = Limits(self.rules.min_size, self.rules.max_size, 0, False)
        return Minimum(
            improve(self.tableau, self.rules, states_of(members), limits, flips)[0], members, flips
        )

    def costs(self, members: Flags) -> Floats:
        """Of flipping each term, whatever the limits on size."""
        flips, limits = np.empty(len(members)), Limits(0, len(members), 0, False)
        score, _ = improve(self.tableau, self.rules, states_of(members), limits, flips)
        return flips - min(score, HUGE)

    def each_size(self) -> Flags:
        sizes = range(self.rules.min_size, self.rules.max_size + 1)
        minima = [self.run(self.rules.root == KEPT, sizes[0])]
        minima += [self.run(None, size) for size in sizes[1:] if not self.clock.expired]
        return np.array([minimum.members for minimum in minima])

    def largest(self) -> Flags | None:
        """The start of backward elimination, which finds what forward steps miss."""
        members = self.rules.root != DROPPED
        return (
            members if members.sum() <= min(self.rules.max_size, _LARGEST_BACKWARD_START) else None
        )


def roam(descent: Descent, near: Flags, seed: int, count: int) -> list[Minimum]:
    """Iterated local search: shake a subset, descend, and move on if that is hardly worse.

    Returns the `count` best minima that it met before the clock ran out.
    """
    rng, free = np.random.default_rng(seed), np.flatnonzero(descent.rules.root == OPEN)
    current = descent.run(near)
    minima, start = {current.members.tobytes(): current}, None if seed else descent.largest()
    while True:
        trial = descent.run(_shake(current.members, free, rng) if start is None else start)
        minima[trial.members.tobytes()], start = trial, None
        if trial.score < current.score + rng.exponential(0.5):
            current = trial
        if descent.clock.expired:
            return sorted(minima.values(), key=lambda minimum: minimum.score)[:count]


def _shake(members: Flags, free: Ints, rng: np.random.Generator) -> Flags:
    """Drop a few terms and add a few others, either scattered or from one stretch of columns."""
    members, strength = members.copy(), rng.integers(2, 9)
    if rng.random() < 0.5:
        free = np.roll(free, rng.integers(max(len(free), 1)))[: 6 * strength]
    inside = members[free]
    members[rng.permutation(free[inside])[:strength]] = False
    members[rng.permutation(free[~inside])[:strength]] = True
    return members


def with_neighbours(minimum: Minimum, count: int) -> Flags:
    """The subset, and the `count` others whose flips add up to the least."""
    count = min(count, _MOST_NEIGHBOURS)
    costs = np.maximum(minimum.flips - min(minimum.score, HUGE), 0)
    subsets, totals = minimum.members[None], np.zeros(1)
    for term in np.argsort(costs)[:count]:
        if len(totals) > count and costs[term] >= totals[-1]:
            break
        flipped = subsets ^ (np.arange(len(costs)) == term)
        totals = np.append(totals, totals + costs[term])
        cheapest = np.argsort(totals, kind="stable")[: count + 1]
        subsets, totals = np.vstack([subsets, flipped])[cheapest], totals[cheapest]
    return subsets
