"""One subset's regression, updated as terms come and go: for heuristics, screening and sampling.

It works on the Gram matrix, so nothing is reported or pruned on its word alone.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, set_scaled
from sk_aic._compiled.matrices import eliminate, move_last
from sk_aic._compiled.memory import padded_copy, padded_zeros
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules
from sk_aic._types import Floats, Ints, Records, States, variable

SMALLEST_PIVOT = 1e-10  # a column with a smaller residual variance counts as dependent
SMALLEST_LOSS = 1e-13  # what the Gram matrix can resolve
SMALLEST_LOADING = 1e-6  # a dependent column owes nothing to a column with a smaller one

# Rows of `Tableau.vectors`, each with an entry per column and one for y.
VARIANCE = 0  # left after the subset's columns are projected out
COVARIANCE = 1  # with y, likewise
WORK = 2

TOTALS = np.dtype(
    [
        ("rank", "i8"),
        ("size", "i8"),  # in terms
        ("n_spanned", "i8"),  # columns of the subset that the others span
        ("bias", "f8"),
    ]
)


class TableauProblem(NamedTuple):
    """A subset scores `n log(rss) + penalty[rank]`, plus the `bias` of each of its terms."""

    gram: Floats  # padded, with y last
    starts: Ints  # term -> its first column
    penalty: Floats
    bias: Floats
    n: float
    takes_redundant: bool = False  # whether a term may enter that adds nothing


class Tableau(NamedTuple):
    problem: TableauProblem
    state: States  # per term, KEPT or DROPPED
    totals: Records  # one TOTALS
    columns: Ints  # slot -> column
    slots: Ints  # column of a kept term -> slot, or -1 if the others span it
    loadings: Floats  # slots × columns: every column regressed on the subset
    inverse: Floats  # slots × slots: of the subset's Gram matrix
    vectors: Floats
    block: Floats  # room for one term's columns, and y


def tableau_problem(stand_in: tuple[Floats, Ints, Floats, float]) -> TableauProblem:
    gram, starts, penalty, n = stand_in
    return TableauProblem(padded_copy(gram), starts, penalty, np.zeros(len(starts) - 1), float(n))


def allocate_tableau(problem: TableauProblem, capacity: int = 1000) -> Tableau:
    """A model of more than `capacity` columns cannot enter it."""
    size, widest = len(problem.gram), int(np.diff(problem.starts).max(initial=0))
    capacity = min(capacity, size - 1)
    return Tableau(
        problem,
        np.full(len(problem.starts) - 1, DROPPED, dtype=np.int8),
        np.zeros(1, dtype=TOTALS),
        np.zeros(size, dtype=np.int64),
        np.zeros(size, dtype=np.int64),
        padded_zeros(capacity, size),
        padded_zeros(capacity, capacity),
        padded_zeros(3, size),
        padded_zeros(widest + 1, widest + 1),
    )


@kernel
def load(tableau: Tableau, state: States) -> bool:
    """Start afresh from the kept terms of `state`. False if some column could not enter."""
    gram, totals = tableau.problem.gram, tableau.totals[0]
    totals["rank"] = totals["size"] = totals["n_spanned"] = 0
    totals["bias"] = 0.0
    for j in range(len(gram)):
        tableau.vectors[VARIANCE, j] = gram[j, j]
        tableau.vectors[COVARIANCE, j] = gram[len(gram) - 1, j]
    is_whole = True
    for term in range(len(state)):
        is_wanted = state[term] == KEPT
        tableau.state[term] = DROPPED
        if is_wanted:
            is_whole &= add_term(tableau, term)
    return is_whole and totals["n_spanned"] == 0


@kernel
def flip(tableau: Tableau, term: int) -> bool:
    """Add or drop a term. False, with nothing changed, if it would add nothing."""
    if tableau.state[term] != KEPT:
        return add_term(tableau, term)
    starts, totals = tableau.problem.starts, tableau.totals[0]
    tableau.state[term] = DROPPED
    totals["size"] -= 1
    totals["bias"] -= tableau.problem.bias[term]
    for column in range(starts[term], starts[term + 1]):
        if tableau.slots[column] >= 0:
            remove_column(tableau, column)
        else:
            totals["n_spanned"] -= 1
    for other in range(len(tableau.state) if totals["n_spanned"] else 0):
        if tableau.state[other] == KEPT:
            totals["n_spanned"] -= enter_columns(tableau, other)
    return True


@kernel
def add_term(tableau: Tableau, term: int) -> bool:
    starts, totals = tableau.problem.starts, tableau.totals[0]
    for column in range(starts[term], starts[term + 1]):
        tableau.slots[column] = -1
    n_entered = enter_columns(tableau, term)
    enters = n_entered > 0 or tableau.problem.takes_redundant
    if enters:
        tableau.state[term] = KEPT
        totals["size"] += 1
        totals["bias"] += tableau.problem.bias[term]
        totals["n_spanned"] += starts[term + 1] - starts[term] - n_entered
    return enters


@kernel
def enter_columns(tableau: Tableau, term: int) -> int:
    """Give a slot to each of the term's columns that lacks one and adds to the rank."""
    starts, totals = tableau.problem.starts, tableau.totals[0]
    before = totals["rank"]
    for column in range(starts[term], starts[term + 1]):
        is_new = tableau.slots[column] < 0 and tableau.vectors[VARIANCE, column] > SMALLEST_PIVOT
        if is_new and totals["rank"] < len(tableau.loadings):
            add_column(tableau, column)
    return totals["rank"] - before


@kernel
def residual_row(tableau: Tableau, column: int, row: Floats, start: int, stop: int) -> None:
    """The column's covariance with those in a range, once the subset is projected out."""
    own = tableau.problem.gram[column]
    set_scaled(row, 1.0, own, stop)
    for slot in range(tableau.totals[0]["rank"]):
        add_scaled(row, -own[tableau.columns[slot]], tableau.loadings[slot], start, stop)
    row[column] = tableau.vectors[VARIANCE, column]


@kernel
def add_column(tableau: Tableau, column: int) -> None:
    size, new = len(tableau.problem.gram), tableau.totals[0]["rank"]
    row, edge = tableau.loadings[new], tableau.inverse[new]
    residual_row(tableau, column, row, variable(0), size)
    pivot = row[column]
    shift_residuals(tableau, row, -1.0 / pivot)
    set_scaled(row, 1.0 / pivot, row, size)
    for slot in range(new):
        edge[slot] = -tableau.loadings[slot, column] / pivot
    for slot in range(new):
        add_scaled(tableau.loadings[slot], pivot * edge[slot], row, 0, size)
        add_scaled(tableau.inverse[slot], pivot * edge[slot], edge, 0, new)
        tableau.inverse[slot, new] = edge[slot]
    edge[new] = 1.0 / pivot
    tableau.columns[new], tableau.slots[column] = column, new
    tableau.totals[0]["rank"] += 1


@kernel
def remove_column(tableau: Tableau, column: int) -> None:
    size = len(tableau.problem.gram)
    slot = tableau.slots[column]
    last = tableau.totals[0]["rank"] - 1
    row, edge = tableau.loadings[slot], tableau.inverse[slot]
    shift_residuals(tableau, row, 1.0 / edge[slot])
    for other in range(last + 1):
        if other != slot:
            add_scaled(tableau.loadings[other], -edge[other] / edge[slot], row, 0, size)
    eliminate(tableau.inverse, slot, last + 1)
    move_last(tableau.inverse, slot, last)
    set_scaled(row, 1.0, tableau.loadings[last], size)
    tableau.columns[slot] = tableau.columns[last]
    tableau.slots[tableau.columns[slot]] = slot
    tableau.totals[0]["rank"] = last


@kernel
def shift_residuals(tableau: Tableau, row: Floats, scale: float) -> None:
    size, variance = len(tableau.problem.gram), tableau.vectors[VARIANCE]
    add_scaled(tableau.vectors[COVARIANCE], scale * row[size - 1], row, 0, size)
    for j in range(size):
        variance[j] += scale * row[j] * row[j]


@kernel
def shifted_score(tableau: Tableau, rise: float, more_rank: int, more_bias: float) -> float:
    problem, totals = tableau.problem, tableau.totals[0]
    loss = max(tableau.vectors[VARIANCE, len(problem.gram) - 1] + rise, SMALLEST_LOSS)
    penalty = problem.penalty[totals["rank"] + more_rank]
    return problem.n * log(loss) + penalty + totals["bias"] + more_bias


@kernel
def current_score(tableau: Tableau) -> float:
    return shifted_score(tableau, 0.0, variable(0), 0.0)


@kernel
def flipped_score(tableau: Tableau, term: int) -> float:
    """The score that flipping `term` would give; infinite if it cannot enter."""
    first, stop = tableau.problem.starts[term], tableau.problem.starts[term + 1]
    is_kept, bias = tableau.state[term] == KEPT, tableau.problem.bias[term]
    if is_kept and tableau.totals[0]["n_spanned"] > 0 and has_stand_in(tableau, first, stop):
        flip(tableau, term)
        score = current_score(tableau)
        return score if add_term(tableau, term) else -inf  # it was redundant, and stays out
    width, block, row = stop - first, tableau.block, tableau.vectors[WORK]
    for i in range(width):
        if is_kept:
            slot = tableau.slots[first + i]
            for j in range(width):
                block[i, j] = tableau.inverse[slot, tableau.slots[first + j]]
            block[i, width] = tableau.loadings[slot, len(tableau.problem.gram) - 1]
            continue
        if width > 1:
            residual_row(tableau, first + i, row, first, stop)
        for j in range(width):
            block[i, j] = row[first + j]
        block[i, i] = tableau.vectors[VARIANCE, first + i]
        block[i, width] = tableau.vectors[COVARIANCE, first + i]
    change, rank = explained(block, width)
    if is_kept:
        return shifted_score(tableau, change, -rank, -bias)
    room = len(tableau.loadings) - tableau.totals[0]["rank"]
    fits = (rank > 0 or tableau.problem.takes_redundant) and rank <= room
    return shifted_score(tableau, -change, rank, bias) if fits else inf


@kernel
def explained(block: Floats, width: int) -> tuple[float, int]:
    """`vᵀB⁻v` and the rank of B, for the rows `[B v]`."""
    total, rank = 0.0, 0
    for j in range(width):
        row = block[j]
        if row[j] > SMALLEST_PIVOT:
            total, rank = total + row[width] * row[width] / row[j], rank + 1
            for i in range(j + 1, width):
                add_scaled(block[i], -row[i] / row[j], row, i, width + 1)
    return total, rank


@kernel
def has_stand_in(tableau: Tableau, first: int, stop: int) -> bool:
    """Whether these columns take part in a dependence within the subset."""
    starts = tableau.problem.starts
    for term in range(len(tableau.state)):
        for spanned in range(starts[term], starts[term + 1] if tableau.state[term] == KEPT else 0):
            for column in range(first, stop if tableau.slots[spanned] < 0 else 0):
                slot = tableau.slots[column]
                if slot < 0 or abs(tableau.loadings[slot, spanned]) > SMALLEST_LOADING:
                    return True
    return False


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
