"""Newton steps for the largest model of a node.

Unlike the fitter's, they need no exact maximum and no independent columns, and release the GIL.
Every step whose masses stay positive already proves a bound.
"""

from math import copysign, sqrt
from typing import NamedTuple

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, count_above, dot, set_scaled
from sk_aic._compiled.matrices import clear
from sk_aic._compiled.memory import padded_zeros
from sk_aic._linalg.tolerances import EPSILON, TINY
from sk_aic._search.glm.rows import CellRows, curve, evaluate, fill_hessian, relative_moves, times
from sk_aic._types import Floats, variable

MOST_GROWTH = 2e3  # of an entry of R⁻¹; past it, a row of R is computed from the data again
NULL_PIVOT = 1e-12  # a tenth of the smallest that `Geometry` lets add to a rank
NOISY_LOADING = 1e-13  # a smaller one is not worth a pass over its column
LONGEST_RISE = 30.0  # in the log of a mass, at which a line search starts
SEPARATING = 1.15  # towards separation a step gains a quarter more than promised, and can go on
LEAST_PROGRESS = 0.02

# Rows of `Fit.vectors`.
COEF = 0
STEP = 1
TRIAL = 2
GRADIENT = 3  # g, and after `factorise` R⁻ᵀg
GROWTH = 4
PRODUCT = 5
CORRECTION = 6


class Fit(NamedTuple):
    factor: Floats  # R, with RᵀR = A; a dependent coefficient's row is zero
    vectors: Floats


def allocate_fit(size: int, n_coefficients: int) -> Fit:
    return Fit(padded_zeros(size, size), padded_zeros(7, n_coefficients))


@kernel
def factorise(rows: CellRows, fit: Fit, n_columns: int) -> float:
    """Factorise the Hessian, and find the STEP for GRADIENT. Returns a typical column's norm."""
    factor, size = fit.factor, n_columns * (len(rows.cells) - 1)
    growth, norm = fit.vectors[GROWTH], TINY
    fill_hessian(rows, n_columns, factor)
    for j in range(size):
        norm += factor[j, j] / size
    norm = sqrt(norm)
    clear(growth)
    for j in range(size):
        row = factor[j]
        for i in range(j):
            add_scaled(row, -factor[i, j], factor[i], j, size)
        # As a condition estimator would, solve Rᵀx = ±norm with the signs that make x grow.
        pivot, load = sqrt(max(row[j], 0.0)), copysign(norm, growth[j]) + growth[j]
        if not abs(load) < MOST_GROWTH * pivot:
            pivot, load = recompute_row(rows, fit, j, n_columns, norm), 0.0
        inverse = 1.0 / pivot if pivot > 0.0 else 0.0
        set_scaled(row, inverse, row, size)
        for i in range(j):
            row[i] = 0.0
        row[j] = pivot
        add_scaled(growth, -load * inverse, row, j, size)
    solve_transposed(factor, fit.vectors[GRADIENT], size, size)
    set_scaled(fit.vectors[STEP], 1.0, fit.vectors[GRADIENT], size)
    solve(factor, fit.vectors[STEP], size)
    return norm


@kernel
def recompute_row(rows: CellRows, fit: Fit, j: int, n_columns: int, norm: float) -> float:
    """The Gram matrix cannot tell a dependent column from a near copy, but its residual can.

    Leaves the row undivided, and returns its pivot.
    """
    factor, q = fit.factor, len(rows.cells) - 1
    residual, product = fit.vectors[CORRECTION], fit.vectors[PRODUCT]
    clear(residual)
    clear(product)
    for i in range(j):
        residual[i] = -factor[i, j]
    solve(factor, residual, j)
    residual[j], null = 1.0, NULL_PIVOT
    for i in range(j):
        residual[i] = residual[i] if abs(residual[i]) > NOISY_LOADING else 0.0
        null += 8 * EPSILON * abs(residual[i])
    if sqrt(curve(rows, residual, j // q + 1, variable(0), product)) < null * norm:
        return 0.0
    square = curve(rows, residual, j // q + 1, n_columns, product)
    solve_transposed(factor, product, j, n_columns * q)
    for i in range(j):
        factor[i, j] += product[i]
    set_scaled(factor[j], 1.0, product, n_columns * q)
    pivot = sqrt(max(square - dot(product, product, j), 0.0))
    return pivot if pivot >= null * norm else 0.0


@kernel
def solve(factor: Floats, vector: Floats, size: int) -> None:
    """In place, for R's leading part. A dependent coefficient is set to zero."""
    for j in range(size - 1, -1, -1):
        wanted, vector[j] = vector[j], 0.0
        if factor[j, j] > 0.0:
            vector[j] = (wanted - dot(factor[j], vector, size)) / factor[j, j]


@kernel
def solve_transposed(factor: Floats, vector: Floats, n_solved: int, size: int) -> None:
    """Likewise for Rᵀ. The entries after the first `n_solved` are left as remainders."""
    for j in range(n_solved):
        entry = vector[j] / factor[j, j] if factor[j, j] > 0.0 else 0.0
        add_scaled(vector, -entry, factor[j], j, size)
        vector[j] = entry


@kernel
def step_extremes(rows: CellRows, fit: Fit, n_columns: int, least: float) -> tuple[float, float]:
    """The largest share of its mass that STEP takes from a live cell, and that it adds to one."""
    fall = rise = 0.0
    for chunk in range(len(rows.masses)):
        relative_moves(rows, chunk, fit.vectors[STEP], n_columns)
        for cell in range(len(rows.cells)):
            moves, mass, sizes = rows.cells[cell], rows.masses[chunk, cell], rows.spare[0]
            times(moves, moves, rows.emphasis[chunk])
            for i in range(len(moves)):
                moves[i] = moves[i] if mass[i] > least else 0.0
            set_scaled(sizes, -1.0, moves, len(moves))
            fall, rise = highest(sizes, fall), highest(moves, rise)
    return fall, rise


@kernel
def highest(values: Floats, so_far: float) -> float:
    for i in range(len(values) if count_above(values, so_far, len(values)) else 0):
        so_far = values[i] if values[i] > so_far else so_far
    return so_far


@kernel
def search_line(
    rows: CellRows, fit: Fit, view: int, n_columns: int, loss: float, gain: float, rise: float
) -> float:
    """Move COEF along STEP, which promises `gain`. Returns the loss, and evaluates `rows`."""
    coef, trial = fit.vectors[COEF], fit.vectors[TRIAL]
    size, length = n_columns * (len(rows.cells) - 1), min(1.0, LONGEST_RISE / (rise + TINY))
    start, has_moved = loss, False
    for _ in range(16):
        set_scaled(trial, 1.0, coef, size)
        add_scaled(trial, length, fit.vectors[STEP], 0, size)
        reached = evaluate(rows, view, trial, n_columns)
        if reached < loss:
            set_scaled(coef, 1.0, trial, size)
            if start - reached < SEPARATING * gain or loss - reached < LEAST_PROGRESS * gain:
                return reached
            loss, has_moved = reached, True
        elif has_moved:
            break
        else:
            length *= 0.25
    return evaluate(rows, view, coef, n_columns)
