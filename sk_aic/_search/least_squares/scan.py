"""Finish a node that has room for only one or two more columns, by screening all of them.

With more columns than rows no bound applies, and nearly all subsets lie in these last levels.
"""

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.tableau import COVARIANCE, VARIANCE, WORK, Tableau, residual_row
from sk_aic._linalg.reduction import EPSILON
from sk_aic._search.least_squares.workspace import Workspace, score_leaf
from sk_aic._search.walk import Walk, has_room
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, propagate
from sk_aic._types import Floats

WORK_PER_CALL = 1e6


@kernel
def scan(space: Workspace, rules: Rules, walk: Walk, level: int, pairs: bool) -> None:
    """Score the promising subsets that hold each open term in turn, then drop that term.

    The tableau must hold the node's kept terms, and every open term must be one column.
    """
    tableau, state, tally = space.tableau, walk.states[level], walk.tally[0]
    variance, rank, y = tableau.vectors[VARIANCE], tableau.counts[0], len(tableau.gram) - 1
    error, stop = gram_error(tableau), tally["work"] + WORK_PER_CALL
    for term in range(len(state)):
        for column in range(tableau.starts[term], tableau.starts[term + 1]):
            variance[column] = variance[column] if state[term] == OPEN else 1e100
    for term in range(len(state)):
        if state[term] != OPEN:
            continue
        if tally["work"] > stop or not has_room(walk):
            return
        first = tableau.starts[term]
        pivot = max(variance[first], 1e-100)
        loss = variance[y] - tableau.vectors[COVARIANCE, first] ** 2 / pivot
        margin = error / pivot if pivot > error else 1e300  # too small a pivot: test them all
        if loss - space.limits[0, rank + 1] ** 2 <= margin:
            try_subset(space, rules, walk, level, term, term)
        tally["work"] += 10 + pairs * (y - first) * (rank + 2) / 4
        need = loss - space.limits[0, rank + 2] ** 2 if pairs else 0.0
        if pairs and screen_pairs(tableau, first, pivot, need, margin) > 0:
            for other in range(term + 1, len(state)):
                if state[other] == OPEN and tableau.vectors[WORK, tableau.starts[other]] > 0.0:
                    try_subset(space, rules, walk, level, term, other)
        state[term] = DROPPED


@kernel
def gram_error(tableau: Tableau) -> float:
    """A generous bound on the rounding error in the tableau's residual covariances."""
    inflation = 1.0
    for slot in range(tableau.counts[0]):
        inflation += tableau.inverse[slot, slot]
    return 128 * EPSILON * inflation**1.5


@kernel
def screen_pairs(tableau: Tableau, first: int, pivot: float, need: float, margin: float) -> int:
    """Flag in WORK the later columns that, after `first`, may lower the loss by `need`."""
    residual_row(tableau, first, tableau.vectors[WORK])
    later = slice(first + 1, len(tableau.gram) - 1)
    slope = tableau.vectors[COVARIANCE, first] / pivot
    row: Floats = tableau.vectors[WORK][later]
    variance, covariance = tableau.vectors[VARIANCE][later], tableau.vectors[COVARIANCE][later]
    count, inverse = 0, 1.0 / pivot
    for j in range(len(row)):
        spread = variance[j] - row[j] * row[j] * inverse
        fall = (covariance[j] - row[j] * slope) ** 2
        passes = not need * spread - fall > margin
        row[j] = passes
        count += passes
    return count


@kernel
def try_subset(
    space: Workspace, rules: Rules, walk: Walk, level: int, first: int, second: int
) -> None:
    """Score the node's kept terms together with `first` and `second`, if the rules allow it."""
    node, state, trial = walk.nodes[level], walk.states[level], space.columns.marks
    for term in range(len(state)):
        trial[term] = KEPT if state[term] == KEPT else DROPPED
    trial[first] = trial[second] = KEPT
    walk.tally[0]["work"] += 4 * len(state)
    if propagate(rules, trial, node["min_size"], node["max_size"]) == 0:
        score_leaf(space, walk, trial, node["bucket"])
