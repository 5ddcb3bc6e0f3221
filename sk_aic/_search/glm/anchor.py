"""An anchor: a node's fit, kept as the masses and the ways in which its descendants may move them.

Moves are stored by line. With two cells, a row is one line: a move t grows the smaller mass by the
share t, and shrinks the other by `ratio · t`. With more, every cell is a line of its own.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import dot, multiply_tile, set_scaled
from sk_aic._compiled.matrices import clear
from sk_aic._compiled.memory import TILE, padded_zeros
from sk_aic._linalg.tolerances import TINY
from sk_aic._search.glm.newton import COEF, STEP, TRIAL, Fit, solve
from sk_aic._search.glm.rows import CellRows
from sk_aic._types import Floats, Records, Singles

# Rows of `Anchors.lines`.
MASS = 0
RATIO = 1
EMPHASIS = 2

FACTS = np.dtype([("is_proved", "i8"), ("loss", "f8"), ("mass", "f8"), ("damping", "f8")])


class Anchors(NamedTuple):
    """A ring of them, along the first axis of each array."""

    facts: Records  # of FACTS
    basis: Singles  # chunks of lines × directions: their moves; the last is the Newton step's
    lines: Floats  # chunks of lines × 3
    positions: Floats  # Rβ, in the open directions
    steps: Floats  # scratch
    products: Floats


def allocate_anchors(count: int, rows: CellRows, width: int) -> Anchors:
    n_chunks, n_cells, length = rows.masses.shape
    n_chunks *= n_cells if n_cells > 2 else 1
    return Anchors(
        np.zeros(count, dtype=FACTS),
        np.empty((count, n_chunks, width + 1, length), dtype=np.float32),
        np.empty((count, n_chunks, 3, length)),
        padded_zeros(count, width),
        padded_zeros(n_cells - 1, width + TILE + 1, len(rows.order)),
        padded_zeros(n_cells - 1, width + TILE + 1, length),
    )


@kernel
def drop_anchor(
    anchors: Anchors, slot: int, rows: CellRows, fit: Fit, first: int, n_columns: int
) -> None:
    """The coefficients from `first` on are open. Their directions are the columns of −R⁻¹."""
    q, trial = len(rows.cells) - 1, fit.vectors[TRIAL]
    size, total = n_columns * q, 0.0
    for j in range(first, size + 1):
        set_scaled(trial, 1.0, fit.vectors[STEP], size)
        if j < size:
            anchors.positions[slot, j - first] = dot(fit.factor[j], fit.vectors[COEF], size)
            clear(trial)
            trial[j] = -1.0
            solve(fit.factor, trial, j + 1)
        for k in range(q):
            for column in range(n_columns):
                anchors.steps[k, j - first, column] = trial[column * q + k]
    n_lines, anchors.facts[slot]["mass"] = q + 1 if q > 1 else 1, 0.0
    for chunk in range(len(rows.masses)):
        for j in range(n_columns):
            set_scaled(
                rows.scaled[j], 1.0, rows.table.columns[chunk, rows.order[j]], rows.scaled.shape[1]
            )
        for k in range(q):
            for row in range(0, size - first + 1, TILE):  # R⁻¹ is triangular
                n_used = min((first + row + TILE - 1) // q + 1, n_columns)
                multiply_tile(anchors.products[k], anchors.steps[k], rows.scaled, row, n_used)
        for line in range(n_lines):
            place = chunk * n_lines + line
            describe_lines(rows, chunk, line, anchors.lines[slot, place])
            lines = anchors.lines[slot, place]
            anchors.facts[slot]["mass"] += dot(lines[MASS], lines[EMPHASIS], lines.shape[1])
            for i in range(lines.shape[1]):
                total += lines[MASS, i]
            anchors.facts[slot]["damping"] = total / (anchors.facts[slot]["mass"] + TINY)
            fill_basis(anchors.basis[slot, place], anchors.products, rows.cells, size - first + 1)


@kernel
def describe_lines(rows: CellRows, chunk: int, line: int, lines: Floats) -> None:
    """Also puts in `cells` how each linear predictor moves the line."""
    masses, shares, q = rows.masses[chunk], rows.shares[chunk], len(rows.cells) - 1
    for i in range(lines.shape[1]):
        cell = line if q > 1 else int(masses[1, i] < masses[0, i])
        mass, emphasis = masses[cell, i], rows.emphasis[chunk, i]
        lines[MASS, i], lines[EMPHASIS, i] = mass, emphasis
        lines[RATIO, i] = TINY + (0.0 if q > 1 else mass / (masses[1 - cell, i] + TINY))
        for k in range(1, q + 1):
            rows.cells[k, i] = ((cell == k) - shares[k, i]) * emphasis * (mass > 0.0)


@kernel
def fill_basis(basis: Singles, products: Floats, factors: Floats, count: int) -> None:
    total, last = factors[0], len(products) - 1
    clear(total)
    for j in range(count):
        for k in range(last):
            row, factor, is_later = products[k, j], factors[k + 1], 1.0 * (k > 0)
            for i in range(len(row)):
                total[i] = total[i] * is_later + row[i] * factor[i]
        moves, row, factor = basis[j], products[last, j], factors[last + 1]
        for i in range(len(row)):
            moves[i] = total[i] + row[i] * factor[i]
