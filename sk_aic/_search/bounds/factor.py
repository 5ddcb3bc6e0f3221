"""Orthogonal factorisation of a node's columns: exact losses for leaves, and fresh frames."""

from math import sqrt
from typing import NamedTuple

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.machine import add_scaled, copy, dot
from sk_aic._linalg.reduction import EPSILON
from sk_aic._search.bounds.frame import BETA, COLUMN, DUAL, PLACE, TERMS, THETA, Frame
from sk_aic._subsets.rules import KEPT, OPEN
from sk_aic._types import Floats, Ints, States

LOOSE = 3  # marks an open term that is too collinear for a frame
MAX_INFLATION = 1e8  # of a variance within a frame
DEPENDENT_PIVOT = 1e-10  # stands in for zero, so that an inverse shows the columns involved


class Columns(NamedTuple):
    """The reduced columns, one per row, with the response last, and room to factorise them."""

    values: Floats
    heights: Ints  # each is zero from here on
    tolerance: Floats
    starts: Ints  # term -> its first column
    order: Ints  # the columns being factorised
    residuals: Floats
    pivots: Floats  # zero for a column that depends on earlier ones
    triangle: Floats  # coefficients among the trailing columns
    marks: States  # per term: its state, or LOOSE


@kernel
def list_columns(columns: Columns, state: States, wanted: int, count: int) -> int:
    """Append to `order` the columns of the terms in one state. Returns the new length."""
    for term in range(len(state)):
        if state[term] == wanted:
            for column in range(columns.starts[term], columns.starts[term + 1]):
                columns.order[count] = column
                count += 1
    return count


@kernel
def orthogonalise(columns: Columns, trailing: int, count: int) -> float:
    """Modified Gram-Schmidt on the listed columns and then y. Returns the residual sum of squares.

    `triangle` receives the unit triangular factor of the columns from `trailing` on.
    """
    order, residuals, n_rows = columns.order, columns.residuals, columns.heights[-1]
    order[count] = len(columns.heights) - 1
    for i in range(count + 1):
        copy(residuals[i], columns.values[order[i]], n_rows)
    height, noise = 0, 0.0
    for i in range(count):
        height = max(height, columns.heights[order[i]])
        tolerance = max(noise, columns.tolerance[order[i]])
        square = dot(residuals[i], residuals[i], height)
        columns.pivots[i], scale = 0.0, 0.0
        if square > tolerance * tolerance:
            columns.pivots[i], scale, noise = square, 1.0 / square, tolerance
        for j in range(i + 1, count + 1):
            coefficient = scale * dot(residuals[i], residuals[j], height)
            add_scaled(residuals[j], -coefficient, residuals[i], 0, height)
            if i >= trailing:
                columns.triangle[j - trailing, i - trailing] = coefficient
    return dot(residuals[count], residuals[count], n_rows)


@kernel
def kept_rank(columns: Columns, state: States) -> int:
    """The rank of the kept columns, which were factorised first; -1 if a term adds nothing."""
    rank = place = 0
    for term in range(len(state)):
        if state[term] == KEPT:
            before = rank
            for _ in range(columns.starts[term], columns.starts[term + 1]):
                rank += columns.pivots[place] > 0.0
                place += 1
            if rank == before:
                return -1
    return rank


@kernel
def build_frame(frame: Frame, columns: Columns, state: States) -> bool:
    """Compute a node's frame from scratch. False if the node holds no candidate.

    Collinear open terms become loose: they are projected out as if kept, at no charge. That
    leaves every bound valid, and a well-conditioned frame for the other terms.
    """
    info, marks = frame.info[0], columns.marks
    for term in range(len(state)):
        marks[term] = state[term]
    n_kept = list_columns(columns, marks, KEPT, 0)
    info["n_loose"] = 0
    while True:
        trailing = list_columns(columns, marks, LOOSE, n_kept)
        count = list_columns(columns, marks, OPEN, trailing)
        info["loss"] = orthogonalise(columns, trailing, count)
        info["rank"], info["width"] = kept_rank(columns, marks), count - trailing
        if info["rank"] < 0:
            return False
        fill_matrices(frame, columns, trailing)
        n_loose, inflation = loosen_collinear(frame, columns, trailing)
        info["n_loose"] += n_loose
        if n_loose == 0:
            break
    info["error"] = rounding_error(columns, count, trailing, inflation)
    info["min_rank"], info["max_rank"] = 0, len(columns.heights)
    info["diagonal_width"], info["price"] = 0, 0.0
    return True


@kernel
def fill_matrices(frame: Frame, columns: Columns, trailing: int) -> None:
    """From the unit triangle `U` and its pivots `D`: `G = UᵀDU`, `H = U⁻¹D⁻¹U⁻ᵀ`, β and w."""
    width, lower = frame.info[0]["width"], columns.triangle  # row j is column j of U
    pivots, scaled = columns.pivots[trailing:], lower[width + 1]
    for j in range(width + 1):
        lower[j, j] = 1.0
        for i in range(min(j + 1, width)):
            scaled[i] = lower[j, i] * pivots[i]
        for i in range(min(j + 1, width)):
            product = dot(scaled, lower[i], i + 1)
            if j == width:
                frame.vectors[DUAL, i] = product
            else:
                frame.gram[i, j] = frame.gram[j, i] = product
    for j in range(width + 1):  # row j becomes column j of U⁻¹; for y, that is −β
        copy(scaled, lower[j], j)
        for i in range(lower.shape[1]):
            lower[j, i] = 1.0 if i == j else 0.0
        for i in range(j):
            add_scaled(lower[j], -scaled[i], lower[i], 0, i + 1)
    for i in range(width):
        frame.vectors[BETA, i], frame.vectors[THETA, i] = -lower[width, i], 0.0
        for j in range(width):
            frame.inverse[i, j] = 0.0
        for j in range(i, width):
            pivot = pivots[j] if pivots[j] > 0.0 else DEPENDENT_PIVOT**2
            add_scaled(frame.inverse[i], lower[j, i] / pivot, lower[j], 0, j + 1)


@kernel
def loosen_collinear(frame: Frame, columns: Columns, trailing: int) -> tuple[int, float]:
    """Index the frame's terms and mark the collinear ones.

    Returns how many those are, and the sum of the variance inflation factors.
    """
    n_terms = n_loose = place = 0
    total = 0.0
    for term in range(len(columns.marks)):
        if columns.marks[term] != OPEN:
            continue
        frame.indices[TERMS, n_terms] = term
        n_terms += 1
        for column in range(columns.starts[term], columns.starts[term + 1]):
            frame.indices[COLUMN, place], frame.indices[PLACE, column] = column, place
            inflation = frame.inverse[place, place] * frame.gram[place, place]
            if columns.pivots[trailing + place] == 0.0 or not inflation < MAX_INFLATION:
                columns.marks[term] = LOOSE
            total += inflation
            place += 1
        n_loose += columns.marks[term] == LOOSE
    frame.info[0]["n_terms"] = n_terms
    return n_loose, total


@kernel
def rounding_error(columns: Columns, count: int, trailing: int, inflation: float) -> float:
    """A generous bound on the error in a residual norm, of which y's own norm is one."""
    smallest, noise = 1.0, EPSILON
    for i in range(count):
        if columns.pivots[i] > 0.0:
            smallest = min(smallest, columns.pivots[i])
        else:  # what was left of a dependent column is ignored here, but a subset may use it
            left = columns.residuals[i]
            noise = max(noise, sqrt(dot(left, left, columns.heights[-1])))
    return 32 * (EPSILON * inflation + (trailing + 1) * noise / sqrt(smallest))
