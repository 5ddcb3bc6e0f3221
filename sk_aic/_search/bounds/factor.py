"""Orthogonal factorisation of a node's columns: its rank, and its least-squares loss."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, dot, set_scaled
from sk_aic._compiled.memory import padded_copy, padded_zeros
from sk_aic._subsets.rules import DROPPED, KEPT
from sk_aic._types import Flags, Floats, Ints, States, variable


class Columns(NamedTuple):
    """Reduced columns, one per row, with the response last."""

    values: Floats  # views × columns × rows
    heights: Ints  # each is zero from here on
    tolerance: Floats
    starts: Ints  # term -> its first column


class Factorisation(NamedTuple):
    columns: Columns
    order: Ints  # the columns being factorised
    residuals: Floats
    pivots: Floats  # zero for a column that depends on earlier ones
    trial: States  # scratch


def columns_of(factors: Floats, tolerance: Floats, starts: Ints) -> Columns:
    """`factors` is views × rows × columns."""
    n_rows = factors.shape[1]
    heights = n_rows - np.flip(factors.any(axis=0), 0).argmax(axis=0)
    heights[-1] = n_rows
    return Columns(padded_copy(factors.swapaxes(1, 2)), heights, tolerance, starts)


def allocate_factorisation(columns: Columns) -> Factorisation:
    size = len(columns.heights)
    residuals = padded_zeros(size, columns.heights[-1])
    trial = np.empty(len(columns.starts) - 1, dtype=np.int8)
    return Factorisation(columns, np.empty(size, dtype=np.int64), residuals, np.empty(size), trial)


@kernel
def list_columns(starts: Ints, state: States, wanted: int, order: Ints, count: int) -> int:
    """Append to `order` the columns of the terms in one state. Returns the new length."""
    for term in range(len(state)):
        for column in range(starts[term], starts[term + 1] if state[term] == wanted else 0):
            order[count] = column
            count += 1
    return count


@kernel
def orthogonalise(work: Factorisation, view: int, first: int, count: int, factor: Floats) -> float:
    """Modified Gram-Schmidt on the listed columns and then y. Returns the residual sum of squares.

    `factor` receives the triangular factor of the columns from `first` on, y's included.
    """
    columns, order, residuals = work.columns, work.order, work.residuals
    order[count] = len(columns.heights) - 1
    n_rows, height, noise = columns.heights[order[count]], 0, 0.0
    for i in range(count + 1):
        set_scaled(residuals[i], 1.0, columns.values[view, order[i]], n_rows)
    for i in range(count):
        height = max(height, columns.heights[order[i]])
        tolerance = max(noise, columns.tolerance[order[i]])
        pivot, scale = sqrt(dot(residuals[i], residuals[i], height)), 0.0
        work.pivots[i] = 0.0
        if pivot > tolerance:
            work.pivots[i], scale, noise = pivot, 1.0 / pivot, tolerance
        if i >= first:
            factor[i - first, i - first] = work.pivots[i]
        for j in range(i + 1, count + 1):
            entry = scale * dot(residuals[i], residuals[j], height)
            add_scaled(residuals[j], -entry * scale, residuals[i], 0, height)
            if i >= first:
                factor[i - first, j - first] = entry
    return dot(residuals[count], residuals[count], n_rows)


@kernel
def kept_rank(work: Factorisation, state: States) -> int:
    """The rank of the kept columns, which were factorised first; −1 if a term adds nothing."""
    starts, rank, place = work.columns.starts, 0, 0
    for term in range(len(state)):
        if state[term] == KEPT:
            before = rank
            for _ in range(starts[term], starts[term + 1]):
                rank += work.pivots[place] > 0.0
                place += 1
            if rank == before:
                return -1
    return rank


@kernel
def rank_of_kept(work: Factorisation, state: States, entangled: Flags, scratch: Floats) -> int:
    """As `kept_rank`, with a factorisation of the entangled terms alone."""
    starts, others = work.columns.starts, 0
    for term in range(len(state)):
        work.trial[term] = state[term] if entangled[term] else DROPPED
        if state[term] == KEPT and not entangled[term]:
            others += starts[term + 1] - starts[term]
    count = list_columns(starts, work.trial, variable(KEPT), work.order, variable(0))
    orthogonalise(work, variable(0), count, count, scratch)
    rank = kept_rank(work, work.trial)
    return others + rank if rank >= 0 else -1
