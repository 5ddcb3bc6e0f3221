"""Reduce `[X y]` to a small factor with the same inner products, one block of rows at a time."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from sk_aic._linalg.tolerances import (
    EPSILON,
    HUGE,
    LARGEST_TOLERANCE,
    SMALLEST_TOLERANCE,
    TINY,
    gram_is_accurate,
)
from sk_aic._types import Floats

_BLOCK_CELLS = 2**16  # a block should stay in the processor's cache
_UNDERFLOWING = 1e-20  # around a smaller mean, a sum of squares of 0 may only have underflowed
_OFF_CENTRE = 30.0  # a shift that inflates a sum of squares more than this loses too many digits


class Rows(NamedTuple):
    """A matrix that need not exist whole."""

    n_rows: int
    read: Callable[[slice], Any]
    epsilon: Floats  # per column, the relative precision of its data type


class Reduction(NamedTuple):
    """The weighted and centred columns of `[X y]`, scaled to unit norm. Constants are zero."""

    factor: Floats  # its columns have the inner products of the data's
    centre: Floats
    scale: Floats
    tolerance: Floats  # a column's residual norm below this is rounding noise
    condition: float  # sum of the variance inflation factors, y's included


class NotFiniteError(ValueError):
    """The matrix holds NaN or infinity, in the columns given as the only argument."""


@cache
def precision_of(dtype: np.dtype) -> float:
    return max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON


def reduce_rows(
    rows: Rows, y: Floats, y_epsilon: float, weights: Floats | None, intercept: bool
) -> Reduction:
    """By Cholesky where that is accurate, and otherwise by Householder reflections."""
    rows = rows._replace(epsilon=np.concatenate((rows.epsilon, [y_epsilon])))
    with np.errstate(all="ignore"):
        reduction = _by_cholesky(rows, y, weights, intercept)
    return reduction or _by_reflections(rows, y, weights, intercept)


def condition_of(factor: Floats) -> float:
    """The trace of the inverse Gram matrix of a triangular factor; infinite if singular."""
    if factor.shape[0] < factor.shape[1] or factor.size == 0:
        return np.inf if factor.shape[1] else 0.0
    inverse, failed = lapack.dtrtri(factor)
    with np.errstate(all="ignore"):
        condition = float(np.einsum("ij,ij", inverse, inverse))
    return np.inf if failed or np.isnan(condition) else condition


def row_spans(n_rows: int, n_columns: int) -> Iterator[slice]:
    step = max(_BLOCK_CELLS // max(n_columns, 1), 1024, min(n_columns, 4096))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _by_cholesky(
    rows: Rows, y: Floats, weights: Floats | None, intercept: bool
) -> Reduction | None:
    width = len(rows.epsilon)
    if rows.n_rows <= width:
        return None
    shift = _rough_mean(rows, y) if intercept else np.zeros(width)
    gram: Any = sum(block.T @ block for block in _blocks(rows, y, weights, shift))
    gram = gram if intercept else gram[1:, 1:]
    squares, constant = gram.diagonal(), None
    if not squares.all():
        # A bias column stands in as a unit vector.
        constant = np.flatnonzero((squares[-width:-1] == 0) & (np.abs(shift[:-1]) > _UNDERFLOWING))
        gram[constant + 1, constant + 1] = 1.0
    if not TINY**2 < squares.min() <= squares.max() < HUGE**2:
        return None
    triangle, failed = lapack.dpotrf(gram)
    if failed:
        return None
    reduction = _standardise(triangle, shift, 1.0, rows.epsilon, intercept)
    n = rows.n_rows if weights is None else max(rows.n_rows, float(weights.sum()))
    is_centred = (squares[-width:] < _OFF_CENTRE * reduction.scale**2).all()
    if not (is_centred and gram_is_accurate(reduction.condition, n)):
        return None
    if constant is None:
        return reduction
    reduction.factor[:, constant] = 0.0
    return reduction._replace(condition=np.inf)


def _rough_mean(rows: Rows, y: Floats) -> Floats:
    """From rows far apart, as they may be sorted. It is exact for a constant column."""
    spread = slice(0, rows.n_rows, 1 + rows.n_rows // 64)
    sample = np.concatenate((rows.read(spread), y[spread, None]), axis=1, dtype=float)
    return sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)


def _by_reflections(rows: Rows, y: Floats, weights: Floats | None, intercept: bool) -> Reduction:
    mean, magnitude = _mean_and_magnitude(rows, y, weights)
    shift = mean if intercept else np.zeros_like(mean)
    unit = np.ldexp(1.0, np.frexp(magnitude)[1] - 1)  # a power of two divides without rounding
    triangle = np.empty((0, len(shift) + intercept))
    for block in _blocks(rows, y, weights, shift):
        block[:, 1:] /= unit
        stacked = np.empty((len(triangle) + len(block), triangle.shape[1]), order="F")
        np.concatenate([triangle, block[:, 1 - intercept :]], out=stacked)
        reflected, _, _ = lapack.dgeqrt(min(16, *stacked.shape), stacked, overwrite_a=True)
        triangle = np.triu(reflected[: stacked.shape[1]])
    return _standardise(triangle, shift, unit, rows.epsilon, intercept)


def _mean_and_magnitude(rows: Rows, y: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    share = np.full(rows.n_rows, 1 / rows.n_rows) if weights is None else weights / weights.sum()
    mean = magnitude = np.zeros(len(rows.epsilon) - 1)
    with np.errstate(invalid="ignore"):
        for span in row_spans(rows.n_rows, len(mean)):
            block = np.asarray(rows.read(span), dtype=float)
            magnitude = np.maximum(magnitude, np.abs(block).max(axis=0))
            mean = mean + share[span] @ block
    if not np.isfinite(magnitude).all():
        raise NotFiniteError(np.flatnonzero(~np.isfinite(magnitude)))
    return np.append(mean, share @ y), np.append(magnitude, np.abs(y).max())


def _blocks(rows: Rows, y: Floats, weights: Floats | None, shift: Floats) -> Iterator[Floats]:
    """Weighted blocks of `[1, X − shift, y − shift]`, each overwriting the one before."""
    buffer = None
    for span in row_spans(rows.n_rows, len(shift)):
        values = rows.read(span)
        if buffer is None:
            buffer = np.empty_like(values, dtype=float, shape=(len(values), len(shift) + 1))
        block = buffer[: len(values)]
        block[:, 0] = 1.0
        np.subtract(values, shift[:-1], out=block[:, 1:-1])
        np.subtract(y[span], shift[-1], out=block[:, -1])
        if weights is not None:
            block *= np.sqrt(weights[span])[:, None]
        yield block


def _standardise(
    triangle: Floats, shift: Floats, unit: Floats | float, epsilon: Floats, intercept: bool
) -> Reduction:
    """Split the intercept's row off `triangle`, and scale the rest."""
    centre, level = shift, np.zeros_like(shift)
    if intercept:
        centre = shift + unit * triangle[0, 1:] / triangle[0, 0]
        level = np.abs(triangle[0, 0] * (centre / unit))
        triangle = triangle[1:, 1:]
    norm = np.sqrt(np.einsum("ij,ij->j", triangle, triangle))
    # A column with a large mean has lost the digits that the mean takes up.
    noise = epsilon * (norm + level)
    varies = norm > noise
    norm = np.where(varies, norm, 1.0)
    factor = triangle * (varies / norm)
    tolerance = np.minimum(SMALLEST_TOLERANCE + 4 * varies * noise / norm, LARGEST_TOLERANCE)
    return Reduction(factor, centre, norm * unit, tolerance, condition_of(factor))
