"""One subset's regression, updated as terms come and go: for heuristics, screening and sampling.

It works on the Gram matrix, so nothing is reported or pruned on its word alone.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, copy, padded_zeros
from sk_aic._search.bounds.frame import eliminate, move_last
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules
from sk_aic._types import Floats, Ints, States

SMALLEST_PIVOT = 1e-10  # a column with a smaller residual variance counts as dependent
SMALLEST_LOSS = 1e-13  # what the Gram matrix can resolve

# Rows of `Tableau.vectors`, each with an entry per column and one for y.
VARIANCE = 0  # left after the subset's columns are projected out
COVARIANCE = 1  # with y, likewise
WORK = 2


class Tableau(NamedTuple):
    gram: Floats
    starts: Ints
    penalty: Floats  # by rank
    n: float
    ridge: float  # on the diagonal, so that terms which partly overlap can enter together
    state: States  # per term, KEPT or DROPPED
    counts: Ints  # the columns in, and the terms in
    columns: Ints  # slot -> column
    slots: Ints  # column -> slot
    loadings: Floats  # slots × columns: every column regressed on the subset
    inverse: Floats  # slots × slots: of the subset's Gram matrix
    vectors: Floats


def allocate_tableau(
    gram: Floats, starts: Ints, penalty: Floats, n: float, ridge: float, capacity: int
) -> Tableau:
    size, capacity = len(gram), capacity + 1
    return Tableau(
        *(gram, starts, penalty, n, ridge),
        np.full(len(starts) - 1, DROPPED, dtype=np.int8),
        np.zeros(2, dtype=np.int64),
        np.zeros(size, dtype=np.int64),
        np.zeros(size, dtype=np.int64),
        padded_zeros(capacity, size),
        padded_zeros(capacity, capacity),
        padded_zeros(3, size),
    )


@kernel
def load(tableau: Tableau, state: States) -> bool:
    """Start afresh from the kept terms of `state`. False if some of them could not enter."""
    y = len(tableau.gram) - 1
    tableau.counts[0] = tableau.counts[1] = 0
    for j in range(y + 1):
        tableau.vectors[VARIANCE, j] = tableau.gram[j, j] + (tableau.ridge if j < y else 0.0)
        tableau.vectors[COVARIANCE, j] = tableau.gram[y, j]
    complete = True
    for term in range(len(state)):
        wanted = state[term] == KEPT
        tableau.state[term] = DROPPED
        if wanted:
            complete &= flip(tableau, term)
    return complete


@kernel
def flip(tableau: Tableau, term: int) -> bool:
    """Add or drop a term. False, with nothing changed, if it cannot enter."""
    first, stop = tableau.starts[term], tableau.starts[term + 1]
    if tableau.state[term] == KEPT:
        tableau.state[term] = DROPPED
        tableau.counts[1] -= 1
        dropped = True
    else:
        entered = first
        while entered < stop and can_enter(tableau, entered):
            add_column(tableau, entered)
            entered += 1
        if entered == stop:
            tableau.state[term] = KEPT
            tableau.counts[1] += 1
            return True
        stop, dropped = entered, False
    for column in range(first, stop):
        drop_column(tableau, column)
    return dropped


@kernel
def can_enter(tableau: Tableau, column: int) -> bool:
    has_slot = tableau.counts[0] < len(tableau.loadings) - 1
    return has_slot and tableau.vectors[VARIANCE, column] > SMALLEST_PIVOT


@kernel
def residual_row(tableau: Tableau, column: int, row: Floats) -> None:
    """The column's covariance with all others, once the subset is projected out."""
    size = len(tableau.gram)
    copy(row, tableau.gram[column], size)
    for slot in range(tableau.counts[0]):
        shared = tableau.gram[column, tableau.columns[slot]]
        add_scaled(row, -shared, tableau.loadings[slot], 0, size)
    row[column] = tableau.vectors[VARIANCE, column]


@kernel
def add_column(tableau: Tableau, column: int) -> None:
    size, new = len(tableau.gram), tableau.counts[0]
    row, edge = tableau.loadings[new], tableau.inverse[new]
    residual_row(tableau, column, row)
    pivot = row[column]
    shift_residuals(tableau, row, -1.0 / pivot)
    for j in range(size):
        row[j] /= pivot
    for slot in range(new):
        edge[slot] = -tableau.loadings[slot, column] / pivot
    for slot in range(new):
        add_scaled(tableau.loadings[slot], pivot * edge[slot], row, 0, size)
        add_scaled(tableau.inverse[slot], pivot * edge[slot], edge, 0, new)
        tableau.inverse[slot, new] = edge[slot]
    edge[new] = 1.0 / pivot
    tableau.columns[new], tableau.slots[column] = column, new
    tableau.counts[0] += 1


@kernel
def drop_column(tableau: Tableau, column: int) -> None:
    size, slot, last = len(tableau.gram), tableau.slots[column], tableau.counts[0] - 1
    row, edge = tableau.loadings[slot], tableau.inverse[slot]
    shift_residuals(tableau, row, 1.0 / edge[slot])
    for other in range(last + 1):
        if other != slot:
            add_scaled(tableau.loadings[other], -edge[other] / edge[slot], row, 0, size)
    eliminate(tableau.inverse, slot, last + 1)
    move_last(tableau.inverse, slot, last)
    copy(row, tableau.loadings[last], size)
    tableau.columns[slot] = tableau.columns[last]
    tableau.slots[tableau.columns[slot]] = slot
    tableau.counts[0] = last


@kernel
def shift_residuals(tableau: Tableau, row: Floats, scale: float) -> None:
    size, variance = len(tableau.gram), tableau.vectors[VARIANCE]
    add_scaled(tableau.vectors[COVARIANCE], scale * row[size - 1], row, 0, size)
    for j in range(size):
        variance[j] += scale * row[j] * row[j]


@kernel
def score_of(tableau: Tableau, loss: float, rank: int) -> float:
    return tableau.n * log(max(loss, SMALLEST_LOSS)) + tableau.penalty[rank]


@kernel
def current_score(tableau: Tableau) -> float:
    return score_of(tableau, tableau.vectors[VARIANCE, len(tableau.gram) - 1], tableau.counts[0])


@kernel
def flipped_score(tableau: Tableau, term: int) -> float:
    """The score that flipping `term` would give; infinite if it cannot enter."""
    column, y = tableau.starts[term], len(tableau.gram) - 1
    loss, rank = tableau.vectors[VARIANCE, y], tableau.counts[0]
    if tableau.starts[term + 1] - column != 1:
        if not flip(tableau, term):
            return inf
        score = current_score(tableau)
        flip(tableau, term)
        return score
    if tableau.state[term] == KEPT:
        slot = tableau.slots[column]
        loss += tableau.loadings[slot, y] ** 2 / tableau.inverse[slot, slot]
        return score_of(tableau, loss, rank - 1)
    if not can_enter(tableau, column):
        return inf
    loss -= tableau.vectors[COVARIANCE, column] ** 2 / tableau.vectors[VARIANCE, column]
    return score_of(tableau, loss, rank + 1)


@kernel
def mean_gain(tableau: Tableau, term: int) -> float:
    """The fall in loss from adding one column of `term`, on average."""
    first, stop, total = tableau.starts[term], tableau.starts[term + 1], 0.0
    for j in range(first, stop):
        variance = max(tableau.vectors[VARIANCE, j], SMALLEST_PIVOT)
        total += tableau.vectors[COVARIANCE, j] ** 2 / variance
    return total / (stop - first)


@kernel
def may_flip(rules: Rules, state: States, term: int) -> bool:
    """Whether flipping `term` breaks no rule that it is part of. Sizes are not checked."""
    if rules.root[term] != OPEN:
        return False
    adding = state[term] != KEPT
    for i in range(len(rules.needs)):
        dependent, needed = rules.needs[i, 0], rules.needs[i, 1]
        if dependent == term and adding and state[needed] != KEPT:
            return False
        if needed == term and not adding and state[dependent] == KEPT:
            return False
    for i in range(len(rules.set_caps) if adding else 0):
        n_in, is_member = 0, False
        for j in range(rules.set_starts[i], rules.set_starts[i + 1]):
            n_in += state[rules.set_terms[j]] == KEPT
            is_member |= rules.set_terms[j] == term
        if is_member and n_in >= rules.set_caps[i]:
            return False
    return True
