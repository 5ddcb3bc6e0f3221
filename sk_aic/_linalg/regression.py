"""Least squares of a reduced factor's last column on many subsets of the others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**21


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


def triangles(factor: Floats, active: Flags) -> tuple[Floats, Ints]:
    """Per row, the triangular factor of its columns and then y, and where those came from.

    Each is padded to the size of the largest. Only its upper triangle is meaningful.
    """
    width = active.sum(axis=1).max(initial=0) + 1
    with_y = np.concatenate([~active, np.zeros((len(active), 1), dtype=bool)], axis=1)
    order = np.argsort(with_y, axis=1, kind="stable")[:, :width]
    stacked = factor.T[order]
    if stacked.shape[2] < width:
        stacked = np.pad(stacked, [(0, 0), (0, 0), (0, width - stacked.shape[2])])
    reflected, _ = np.linalg.qr(stacked.swapaxes(1, 2), mode="raw")
    return reflected[:, :, :width].swapaxes(1, 2), order


def residual_squares(factor: Floats, active: Flags) -> Floats:
    ranks, losses = active.sum(axis=1), np.empty(len(active))
    for span in batches(factor, active):
        stacked, _ = triangles(factor, active[span])
        losses[span] = stacked[np.arange(len(stacked)), ranks[span], ranks[span]] ** 2
    return losses


def regress(factor: Floats, active: Flags) -> Regressions:
    if len(active) == 1 and 0 < np.count_nonzero(active) < len(factor):
        return _regress_one(factor, active[0].nonzero()[0])
    stacked, order = triangles(factor, active)
    ranks, rows, places = active.sum(axis=1), np.arange(len(active)), np.arange(order.shape[1])
    is_used = places < ranks[:, None]
    upper = (places[:, None] <= places) & is_used[:, None, :]
    inverse = np.linalg.inv(np.where(upper, stacked, places[:, None] == places)) * upper
    slopes = (inverse @ (stacked[rows, :, ranks] * is_used)[:, :, None])[:, :, 0]
    return Regressions(order, stacked[rows, ranks, ranks] ** 2, slopes, inverse)


def _regress_one(factor: Floats, columns: Ints) -> Regressions:
    """Five times quicker than a batch of one, which would be a fifth of a small fit."""
    order, rank = np.concatenate((columns, [factor.shape[1] - 1])), len(columns)
    triangle, inverse = lapack.dgeqrf(factor[:, order])[0], np.zeros((rank + 1, rank + 1))
    inverse[:rank, :rank] = lapack.dtrtrs(triangle[:rank, :rank], np.eye(rank))[0]
    slopes = inverse @ triangle[: rank + 1, rank]
    return Regressions(order[None], triangle[rank, rank : rank + 1] ** 2, slopes[None], inverse[None])


def spread(values: Floats, order: Ints, size: int) -> Floats:
    """From the places of `Regressions`, along axis 1, to the columns of a factor of this size."""
    whole = np.zeros((len(values), size, *values.shape[2:]))
    whole[np.arange(len(values))[:, None], order] = values
    return whole
