"""Finish a node that has room for only one or two more columns, by screening all of them.

With more columns than rows no bound applies, and nearly all subsets lie in these last levels.
"""

from math import inf, sqrt

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.tableau import COVARIANCE, VARIANCE, WORK, Tableau, residual_row
from sk_aic._linalg.tolerances import EPSILON, HUGE, TINY
from sk_aic._search.least_squares.workspace import Workspace, score_leaf
from sk_aic._search.walk import AT_RANK, Walk, goes_on
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, propagate

WORK_PER_CALL = 1e6


@kernel
def screen_last_levels(space: Workspace, rules: Rules, walk: Walk, level: int, pairs: bool) -> None:
    """Score the promising subsets that hold each open term in turn, then drop that term.

    The tableau must hold the node's kept terms, and every open term must be one column.
    """
    tableau, state, tally = space.tableau, walk.states[level], walk.tally[0]
    starts, variance = tableau.problem.starts, tableau.vectors[VARIANCE]
    rank, y = tableau.totals[0]["rank"], len(tableau.problem.gram) - 1
    limits = walk.wanted.limits[walk.nodes[level]["bucket"], AT_RANK]
    error, stop = gram_error(tableau), tally["work"] + WORK_PER_CALL
    for term in range(len(state)):
        for column in range(starts[term], starts[term + 1]):
            variance[column] = variance[column] if state[term] == OPEN else HUGE
    for term in range(len(state)):
        if state[term] != OPEN:
            continue
        if not goes_on(walk, stop):
            return
        first = starts[term]
        pivot, covariance = max(variance[first], TINY), tableau.vectors[COVARIANCE, first]
        loss = variance[y] - covariance * covariance / pivot
        margin = error / pivot if pivot > error else inf  # too small a pivot: test them all
        if loss - limits[rank + 1] <= margin:
            try_subset(space, rules, walk, level, term, term)
        tally["work"] += 10 + pairs * (y - first) * (rank + 2) / 4
        if pairs and screen_pairs(tableau, first, pivot, loss - max(limits[rank + 2], 0.0), margin):
            for other in range(term + 1, len(state)):
                if state[other] == OPEN and tableau.vectors[WORK, starts[other]] > 0.0:
                    try_subset(space, rules, walk, level, term, other)
        state[term] = DROPPED


@kernel
def gram_error(tableau: Tableau) -> float:
    """A generous bound on the rounding error in the tableau's residual covariances."""
    inflation = 1.0
    for slot in range(tableau.totals[0]["rank"]):
        inflation += tableau.inverse[slot, slot]
    return 128 * EPSILON * inflation * sqrt(inflation)


@kernel
def screen_pairs(tableau: Tableau, first: int, pivot: float, need: float, margin: float) -> int:
    """Flag in WORK the later columns that, after `first`, may lower the loss by `need`."""
    row, y = tableau.vectors[WORK], len(tableau.problem.gram) - 1
    residual_row(tableau, first, row, first, y)
    variance, covariance = tableau.vectors[VARIANCE], tableau.vectors[COVARIANCE]
    slope = covariance[first] / pivot
    count, inverse = 0, 1.0 / pivot
    for j in range(first + 1, y):
        spread = variance[j] - row[j] * row[j] * inverse
        left = covariance[j] - row[j] * slope
        passes = not need * spread - left * left > margin
        row[j] = passes
        count += passes
    return count


@kernel
def try_subset(
    space: Workspace, rules: Rules, walk: Walk, level: int, first: int, second: int
) -> None:
    """Score the node's kept terms together with `first` and `second`, if the rules allow it."""
    node, state, trial = walk.nodes[level], walk.states[level], space.factorisation.trial
    for term in range(len(state)):
        trial[term] = KEPT if state[term] == KEPT else DROPPED
    trial[first] = trial[second] = KEPT
    walk.tally[0]["work"] += 4 * len(state)
    if propagate(rules, trial, node["min_size"], node["max_size"]) == 0:
        score_leaf(space, walk, level, trial)
