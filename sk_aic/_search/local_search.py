"""Good models, quickly: adding, dropping and swapping terms. They give the search its cutoff."""

from math import inf
from typing import NamedTuple

from sk_aic._compiled.jit import entry_point, kernel
from sk_aic._compiled.tableau import (
    COVARIANCE,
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
    low, high, most_moves, only_add = limits
    if len(start) > 0:
        load(tableau, start)
    moved = True
    for _ in range(most_moves):
        drop_above = tableau.counts[1] if only_add else low
        moved = make_best_flip(tableau, rules, low, high, flips, drop_above)
        moved = moved or (not only_add and make_best_swap(tableau, rules))
        if not moved:
            break
    return current_score(tableau) if low <= tableau.counts[1] <= high else inf, not moved


@kernel
def make_best_flip(
    tableau: Tableau, rules: Rules, low: int, high: int, flips: Floats, drop_above: int
) -> bool:
    """Flip the best term if that helps, or if the size is outside its limits."""
    size = tableau.counts[1]
    best, best_score = -1, current_score(tableau) - GAIN if low <= size <= high else inf
    for term in range(len(flips)):
        flips[term] = inf
        fits = size > max(low, drop_above) if tableau.state[term] == KEPT else size < high
        if fits and may_flip(rules, tableau.state, term):
            flips[term] = flipped_score(tableau, term)
            if flips[term] < best_score:
                best, best_score = term, flips[term]
    return best >= 0 and flip(tableau, best)


@kernel
def make_best_swap(tableau: Tableau, rules: Rules) -> bool:
    """Exchange the best pair of one-column terms, if that helps."""
    starts, state, y = tableau.starts, tableau.state, len(tableau.gram) - 1
    variance, covariance = tableau.vectors[VARIANCE], tableau.vectors[COVARIANCE]
    leaving = entering = -1
    best_change = -GAIN * max(variance[y], 1e-6) / tableau.n - 1e-12
    for out in range(len(state)):
        if state[out] != KEPT or starts[out + 1] - starts[out] != 1:
            continue
        if not may_flip(rules, state, out):
            continue
        slot = tableau.slots[starts[out]]
        row, freed = tableau.loadings[slot], 1.0 / tableau.inverse[slot, slot]
        rise = freed * row[y] * row[y]
        state[out] = DROPPED
        for term in range(len(state)):
            j = starts[term]
            spread = variance[j] + freed * row[j] * row[j]
            fall = (covariance[j] + freed * row[j] * row[y]) ** 2
            if fall <= (rise - best_change) * spread or spread <= SMALLEST_PIVOT:
                continue
            is_single = starts[term + 1] - j == 1 and state[term] != KEPT
            if is_single and term != out and may_flip(rules, state, term):
                leaving, entering, best_change = out, term, rise - fall / spread
        state[out] = KEPT
    return leaving >= 0 and flip(tableau, leaving) and flip(tableau, entering)
