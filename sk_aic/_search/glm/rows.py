"""Passes over the rows of a likelihood in cells, a chunk of rows at a time.

A row's trials fall into cells with log odds of 0 for the first, and a linear predictor for each
other. The loss is −2 Σ count · log share. A cell's mass is its fitted count. A vector of
coefficients runs over the columns in `order`, and within each over the linear predictors.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.elementary import exp_in_place, log_in_place
from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, dot, set_scaled
from sk_aic._compiled.matrices import add_cross, clear
from sk_aic._compiled.memory import TILE, padded_zeros
from sk_aic._linalg.tolerances import TINY
from sk_aic._types import Floats, Ints

DEAD_SHARE = 0.005  # a cell with more of its row's trials is never set aside
LEAST_SHARE = 1e-12  # of its count, that a cell's mass is raised to, so that it keeps a curvature


class CellTable(NamedTuple):
    """Every array has the rows of one chunk along its last axis. Padding has no trials."""

    columns: Floats  # chunks × columns; the intercept's is last
    counts: Floats  # views × chunks × cells
    trials: Floats  # views × chunks
    offsets: Floats  # likewise
    dead_mass: float  # an empty cell with less is set aside


class CellRows(NamedTuple):
    table: CellTable
    order: Ints  # the columns in use
    masses: Floats  # chunks × cells
    shares: Floats  # likewise
    emphasis: Floats  # per chunk, a factor on each row's curvature
    cells: Floats  # scratch, with a row per cell ...
    spare: Floats
    scaled: Floats  # ... or per column
    block: Floats


def allocate_rows(table: CellTable) -> CellRows:
    (n_chunks, n_columns, length), n_cells = table.columns.shape, table.counts.shape[2]
    return CellRows(
        table,
        np.empty(n_columns, dtype=np.int64),
        padded_zeros(n_chunks, n_cells, length),
        padded_zeros(n_chunks, n_cells, length),
        padded_zeros(n_chunks, length),
        padded_zeros(n_cells, length),
        padded_zeros(5, length),
        padded_zeros(n_columns + TILE, length),
        padded_zeros(n_columns + TILE, n_columns + TILE),
    )


@kernel
def predict(rows: CellRows, chunk: int, coef: Floats, n_columns: int) -> None:
    """The log odds without the offset, into `cells`."""
    cells, q = rows.cells, len(rows.cells) - 1
    for cell in range(q + 1):
        clear(cells[cell])
    for j in range(n_columns):
        column = rows.table.columns[chunk, rows.order[j]]
        for k in range(q):
            if coef[j * q + k] != 0.0:
                add_scaled(cells[k + 1], coef[j * q + k], column, 0, len(column))


@kernel
def evaluate(rows: CellRows, view: int, coef: Floats, n_columns: int) -> float:
    """Fill in `masses` and `shares`, and return the loss."""
    table, loss = rows.table, 0.0
    top, rest, total, logs = rows.spare[0], rows.spare[1], rows.spare[2], rows.spare[3]
    for chunk in range(len(rows.masses)):
        counts, trials, length = table.counts[view, chunk], table.trials[view, chunk], len(top)
        predict(rows, chunk, coef, n_columns)
        clear(top)
        for cell in range(1, len(counts)):
            odds = rows.cells[cell]
            add_scaled(odds, 1.0, table.offsets[view, chunk], 0, length)
            for i in range(length):
                top[i] = odds[i] if odds[i] > top[i] else top[i]
        clear(rest)  # of the odds, less the top cell's 1: its logarithm needs those digits
        clear(total)
        for cell in range(len(counts)):
            odds, count = rows.cells[cell], counts[cell]
            add_scaled(odds, -1.0, top, 0, length)
            loss -= dot(count, odds, length)
            exp_in_place(odds)
            for i in range(length):
                least = LEAST_SHARE * count[i] / (trials[i] + TINY)
                odds[i] = odds[i] if odds[i] > least else least
            for i in range(length):
                is_top = odds[i] > total[i]
                rest[i] += total[i] if is_top else odds[i]
                total[i] = odds[i] if is_top else total[i]
        for i in range(length):
            logs[i] = 1.0 + rest[i]
            total[i] = 1.0 / logs[i]
        for i in range(length):
            rest[i] = (rest[i] - (logs[i] - 1.0)) * total[i]
        log_in_place(logs)
        loss += dot(trials, logs, length) + dot(trials, rest, length)
        for cell in range(len(counts)):
            share, mass = rows.shares[chunk, cell], rows.masses[chunk, cell]
            times(share, rows.cells[cell], total)
            times(mass, share, trials)
    return 2.0 * loss


@kernel
def set_aside(rows: CellRows, view: int) -> float:
    """Take the mass from the empty cells that have almost none. Returns the most that the loss
    falls by. Separation then shows as plain dependence among the columns, on the cells left."""
    table, left, removed = rows.table, rows.spare[0], 0.0
    for chunk in range(len(rows.masses)):
        trials, gone, dead = table.trials[view, chunk], rows.spare[1], table.dead_mass
        clear(gone)
        for cell in range(len(rows.cells)):
            share, count = rows.shares[chunk, cell], table.counts[view, chunk, cell]
            for i in range(len(share)):
                is_light = (share[i] < DEAD_SHARE) & (share[i] * trials[i] < dead)
                is_dead = (count[i] == 0.0) & is_light
                gone[i] += share[i] if is_dead else 0.0
                share[i] = 0.0 if is_dead else share[i]
        for i in range(len(left)):
            left[i] = 1.0 / (1.0 - gone[i])
        times(gone, gone, left)
        removed += dot(gone, trials, len(gone))
        for cell in range(len(rows.cells)):
            times(rows.shares[chunk, cell], rows.shares[chunk, cell], left)
            times(rows.masses[chunk, cell], rows.shares[chunk, cell], trials)
    return 2.0 * removed


@kernel
def times(target: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(target)):
        target[i] = left[i] * right[i]


@kernel
def relative_moves(rows: CellRows, chunk: int, step: Floats, n_columns: int) -> None:
    """Into `cells`: the share by which each mass grows along `step`, to first order."""
    predict(rows, chunk, step, n_columns)
    cells, mean, product = rows.cells, rows.spare[0], rows.spare[1]
    # A cell with nearly all of its row's trials keeps no digits in one pass, so it takes two.
    for first in range(1, -1, -1):
        clear(mean)
        for cell in range(first, len(cells)):
            times(product, cells[cell], rows.shares[chunk, cell])
            add_scaled(mean, 1.0, product, 0, len(mean))
        for cell in range(len(cells)):
            add_scaled(cells[cell], -1.0, mean, 0, len(mean))


@kernel
def add_products(rows: CellRows, chunk: int, n_columns: int, sums: Floats) -> None:
    """Add the products of `cells` with the columns to `sums`."""
    q = len(rows.cells) - 1
    for j in range(n_columns):
        column = rows.table.columns[chunk, rows.order[j]]
        for k in range(q):
            sums[j * q + k] += dot(column, rows.cells[k + 1], len(column))


@kernel
def curve(rows: CellRows, step: Floats, n_in: int, n_out: int, sums: Floats) -> float:
    """`stepᵀ A step`, from the rows and so with all of its digits. Adds `A step` to `sums`."""
    square, pull = 0.0, rows.spare[1]
    for chunk in range(len(rows.masses)):
        relative_moves(rows, chunk, step, n_in)
        for cell in range(len(rows.cells)):
            times(pull, rows.masses[chunk, cell], rows.emphasis[chunk])
            times(pull, pull, rows.cells[cell])
            square += dot(pull, rows.cells[cell], len(pull))
            set_scaled(rows.cells[cell], 1.0, pull, len(pull))
        add_products(rows, chunk, n_out, sums)
    return square


@kernel
def add_gradient(rows: CellRows, view: int, n_columns: int, sums: Floats) -> None:
    """Minus half of the loss's."""
    for chunk in range(len(rows.masses)):
        for cell in range(1, len(rows.cells)):
            residual = rows.cells[cell]
            set_scaled(residual, 1.0, rows.table.counts[view, chunk, cell], len(residual))
            add_scaled(residual, -1.0, rows.masses[chunk, cell], 0, len(residual))
        add_products(rows, chunk, n_columns, sums)


@kernel
def fill_hessian(rows: CellRows, n_columns: int, hessian: Floats) -> None:
    """The upper triangle of A: half of the loss's Hessian, with each row's emphasis."""
    q = len(rows.cells) - 1
    for j in range(n_columns * q):
        clear(hessian[j])
    for k in range(q):
        for other in range(k, q):
            weigh_columns(rows, k + 1, other + 1, n_columns)
            for i in range(n_columns):
                for j in range(i, n_columns):
                    entry = rows.block[i, j] if k == other else -rows.block[i, j]
                    hessian[i * q + k, j * q + other] = entry
                    if j > i:
                        hessian[i * q + other, j * q + k] = entry


@kernel
def weigh_columns(rows: CellRows, cell: int, other: int, n_columns: int) -> None:
    """Into `block`: XᵀWX, for the size of the covariance between two cells."""
    weight = rows.spare[0]
    for j in range(n_columns):
        clear(rows.block[j])
    for chunk in range(len(rows.masses)):
        clear(weight)
        for rival in range(len(rows.cells)):  # a sum of the other shares keeps its digits
            if rival != cell and (rival == other or other == cell):
                add_scaled(weight, 1.0, rows.shares[chunk, rival], 0, len(weight))
        mass, emphasis = rows.masses[chunk, cell], rows.emphasis[chunk]
        for i in range(len(weight)):
            weight[i] = sqrt(weight[i] * mass[i] * emphasis[i])
        for j in range(n_columns):
            times(rows.scaled[j], rows.table.columns[chunk, rows.order[j]], weight)
        add_cross(rows.block, rows.scaled, n_columns)
