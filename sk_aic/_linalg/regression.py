"""Least squares of a reduced factor's last column on many subsets of the others."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**21
_LARGE = 12  # columns


class Regressions(NamedTuple):
    """A row per subset, padded with zeros to the width of the largest."""

    order: Ints  # its columns; the padding points at others
    losses: Floats
    slopes: Floats
    inverse: Floats  # of the triangular factor


def batches(factor: Floats, active: Flags) -> Iterator[slice]:
    """Spans of subsets that fit in memory together."""
    width = active.sum(axis=1).max(initial=0) + 1
    step = max(1, _BATCH_CELLS // (width * max(width, len(factor))))
    return (slice(start, start + step) for start in range(0, max(len(active), 1), step))


def triangles(factor: Floats, active: Flags, gram: Floats | None = None) -> tuple[Floats, Ints]:
    """Per row, the triangular factor of its columns and then y, and where those came from.

    Each is padded to the size of the largest. Only its upper triangle is meaningful. `gram` is the
    factor's Gram matrix, if that is accurate: it is up to five times quicker.
    """
    width = active.sum(axis=1).max(initial=0) + 1
    with_y = np.concatenate([~active, np.zeros((len(active), 1), dtype=bool)], axis=1)
    order = with_y.argsort(axis=1, kind="stable")[:, :width]
    if gram is not None:
        lower: Any = np.linalg.cholesky(gram[order[:, :, None], order[:, None]])
        return lower.swapaxes(1, 2), order
    stacked = factor.T[order]
    if stacked.shape[2] < width:
        stacked = np.pad(stacked, [(0, 0), (0, 0), (0, width - stacked.shape[2])])
    reflected, _ = np.linalg.qr(stacked.swapaxes(1, 2), mode="raw")
    return reflected[:, :, :width].swapaxes(1, 2), order


def residual_squares(factor: Floats, active: Flags, gram: Floats | None = None) -> Floats:
    ranks, losses = active.sum(axis=1), np.empty(len(active))
    for span in batches(factor, active):
        stacked, _ = triangles(factor, active[span], gram)
        losses[span] = stacked[np.arange(len(stacked)), ranks[span], ranks[span]] ** 2
    return losses


def regress(factor: Floats, active: Flags, gram: Floats | None = None) -> Regressions:
    stacked, order = triangles(factor, active, gram)
    ranks, rows = active.sum(axis=1), np.arange(len(active))
    inverse = _inverses(stacked, ranks)
    slopes = (inverse @ stacked[rows, :, ranks, None])[:, :, 0]
    return Regressions(order, stacked[rows, ranks, ranks] ** 2, slopes, inverse)


def _inverses(stacked: Floats, ranks: Ints) -> Floats:
    """Of each triangle's leading part. NumPy's batches are quicker only for many small ones."""
    if len(ranks) > 1 and stacked.shape[1] < _LARGE:
        places = np.arange(stacked.shape[1])
        upper = (places[:, None] <= places) & (places < ranks[:, None, None])
        return np.linalg.inv(np.where(upper, stacked, places[:, None] == places)) * upper
    inverse, upper = np.zeros(stacked.shape), np.tri(stacked.shape[1], dtype=bool).T
    for own, triangle, rank in zip(inverse, stacked, ranks.tolist(), strict=True):
        if rank:
            np.copyto(
                own[:rank, :rank],
                lapack.dtrtri(triangle[:rank, :rank])[0],
                where=upper[:rank, :rank],
            )
    return inverse


def spread(values: Floats, order: Ints, size: int) -> Floats:
    """From the places of `Regressions`, along axis 1, to the columns of a factor of this size."""
    whole = np.zeros((len(values), size, *values.shape[2:]))
    whole[np.arange(len(values))[:, None], order] = values
    return whole
