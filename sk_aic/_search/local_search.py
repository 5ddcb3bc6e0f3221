"""Good models, quickly: adding, dropping and swapping terms. They give the search its cutoff."""

from math import inf
from typing import NamedTuple

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.machine import bare
from sk_aic._compiled.tableau import (
    COVARIANCE,
    SMALLEST_LOSS,
    SMALLEST_PIVOT,
    VARIANCE,
    Tableau,
    current_score,
    flip,
    flipped_score,
    load,
    may_flip,
)
from sk_aic._subsets.rules import DROPPED, KEPT, Rules
from sk_aic._types import Floats, States

GAIN = 1e-7  # a smaller improvement may be rounding, and could make the descent cycle


class Limits(NamedTuple):
    min_size: int
    max_size: int
    most_moves: int
    only_add: bool


@entry_point
def improve(
    tableau: Tableau, rules: Rules, start: States, limits: Limits, flips: Floats
) -> tuple[float, bool]:
    """Move from `start`, or on from the tableau's subset if that is empty.

    Returns the score, and whether no move helps. `flips` receives each neighbour's score.
    """
    return descend(bare(tableau), bare(rules), bare(start), limits, bare(flips))


@kernel
def descend(
    tableau: Tableau, rules: Rules, start: States, limits: Limits, flips: Floats
) -> tuple[float, bool]:
    low, high, most_moves, only_add = limits
    if len(start) > 0:
        load(tableau, start)
    moved = True
    if most_moves == 0:
        score_flips(tableau, rules, low, high, flips)
    for _ in range(most_moves):
        size = tableau.totals[0]["size"]
        best = score_flips(tableau, rules, max(size, low) if only_add else low, high, flips)
        # Outside its limits, the size moves towards them at any cost.
        is_better = flips[best] < (current_score(tableau) - GAIN if low <= size <= high else inf)
        moved = is_better and flip(tableau, best)
        moved = moved or (not only_add and make_best_swap(tableau, rules))
        if not moved:
            break
    return current_score(tableau) if low <= tableau.totals[0]["size"] <= high else inf, not moved


@kernel
def score_flips(tableau: Tableau, rules: Rules, low: int, high: int, flips: Floats) -> int:
    """Returns the term that is best to flip."""
    best = 0
    for term in range(len(flips)):
        size, flips[term] = tableau.totals[0]["size"], inf
        fits = size > low if tableau.state[term] == KEPT else size < high
        if fits and may_flip(rules, tableau.state, term):
            flips[term] = flipped_score(tableau, term)
            flips[term] = flips[term] if flips[term] > -inf else inf
        best = term if flips[term] < flips[best] else best
    return best


@kernel
def make_best_swap(tableau: Tableau, rules: Rules) -> bool:
    """Exchange the best pair of one-column terms, if that helps."""
    starts, state, y = tableau.problem.starts, tableau.state, len(tableau.problem.gram) - 1
    variance, covariance = tableau.vectors[VARIANCE], tableau.vectors[COVARIANCE]
    leaving = entering = -1
    best_change = -GAIN * variance[y] / tableau.problem.n - 10 * SMALLEST_LOSS
    for out in range(len(state)):
        if state[out] != KEPT or starts[out + 1] - starts[out] != 1:
            continue
        slot = tableau.slots[starts[out]]
        if slot < 0 or not may_flip(rules, state, out):
            continue
        row, freed = tableau.loadings[slot], 1.0 / tableau.inverse[slot, slot]
        rise = freed * row[y] * row[y]
        state[out] = DROPPED
        for term in range(len(state)):
            j = starts[term]
            spread = variance[j] + freed * row[j] * row[j]
            left = covariance[j] + freed * row[j] * row[y]
            fall = left * left
            if fall <= (rise - best_change) * spread or spread <= SMALLEST_PIVOT:
                continue
            is_single = starts[term + 1] - j == 1 and state[term] != KEPT
            if is_single and term != out and may_flip(rules, state, term):
                leaving, entering, best_change = out, term, rise - fall / spread
        state[out] = KEPT
    return leaving >= 0 and flip(tableau, leaving) and flip(tableau, entering)
