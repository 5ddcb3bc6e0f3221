"""The well-scaled columns on which a likelihood is maximised, and the way back to `Estimates`."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sk_aic._linalg.batches import Batch, OwnColumns, Products, SharedColumns
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.regression import triangles
from sk_aic._linalg.tolerances import WELL_CONDITIONED
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**16  # models times rows
_MOST_PRODUCTS = 2**21  # of pairs of columns, times rows, that are worth keeping for many models


class Layout(NamedTuple):
    """Models of one rank, which need no padding."""

    rows: Ints  # among those that were asked for
    order: Ints  # each one's columns, with 0 for the intercept
    batch: Batch
    rotation: Floats | None  # that made ill-conditioned columns orthonormal

    def inward(self, coef: Floats) -> Floats:
        """From coefficients over all columns to those of the batch."""
        own = np.take_along_axis(coef, self.order[:, None], axis=2)
        if self.rotation is None:
            return own
        return np.asarray(np.linalg.solve(self.rotation, own.swapaxes(1, 2))).swapaxes(1, 2)

    def outward(self, own: Floats, size: int) -> Floats:
        """The reverse, for models × anything × the batch's columns."""
        coef = np.zeros((*own.shape[:2], size))
        own = own if self.rotation is None else own @ self.rotation.swapaxes(1, 2)
        np.put_along_axis(coef, self.order[:, None], own, axis=2)
        return coef


class Standardised:
    def __init__(
        self, columns: Floats, geometry: Geometry, total_weight: float, has_intercept: bool
    ) -> None:
        """`columns` has a row of ones, then the geometry's columns. It is scaled in place."""
        self.unit = np.sqrt(total_weight)
        self.geometry = geometry
        self.has_intercept = has_intercept
        columns[1:] -= geometry.centre[:-1, None]
        columns[1:] *= self.unit / geometry.scale[:-1, None]
        self.columns, self.products = columns, Products(columns)
        self.centres = self.unit * geometry.centre[:-1] / geometry.scale[:-1]
        self.is_well_conditioned = geometry.basis_condition < WELL_CONDITIONED

    @cached_property
    def single_products(self) -> Products:
        return Products(self.columns.astype(np.float32))

    def restore(self, coef: Floats) -> Floats:
        """Along the last axis, to the layout of `Estimates`."""
        restored = coef * self.unit
        restored[..., 0] = coef[..., 0] - coef[..., 1:] @ self.centres
        return restored

    def layouts(self, active: Flags, n_predictors: int) -> Iterator[Layout]:
        ranks, (size, n_rows) = active.sum(axis=1), self.columns.shape
        is_shared = (
            len(active) >= 16 and n_rows * size**2 <= _MOST_PRODUCTS and self.is_well_conditioned
        )
        for rank in np.unique(ranks):
            same = np.flatnonzero(ranks == rank)
            cells = n_rows * n_predictors * (1 if is_shared else (rank + 1) // 2 + 1)
            for rows in np.array_split(same, min(len(same), -(-len(same) * cells // _BATCH_CELLS))):
                yield self._layout(rows, active[rows], is_shared)

    def _layout(self, rows: Ints, active: Flags, is_shared: bool) -> Layout:
        with_ones = np.column_stack([np.full(len(active), self.has_intercept), active])
        order = np.nonzero(with_ones)[1].reshape(len(active), -1)
        if is_shared and order.shape[1]:
            return Layout(rows, order, SharedColumns(self.products, order), None)
        columns = self.columns[None] if with_ones.all() and len(rows) == 1 else self.columns[order]
        rotation = None if self.is_well_conditioned else self._rotation(active)
        return Layout(
            rows,
            order,
            OwnColumns(columns if rotation is None else rotation.swapaxes(1, 2) @ columns),
            rotation,
        )

    def _rotation(self, active: Flags) -> Floats | None:
        """None if these models are well conditioned by themselves. The intercept stays."""
        rank, first = active[0].sum(), int(self.has_intercept)
        inverse = np.linalg.inv(
            np.triu(triangles(self.geometry.factor, active)[0][:, :rank, :rank])
        )
        if (inverse**2).sum(axis=(1, 2)).max() < WELL_CONDITIONED:
            return None
        rotation = np.tile(np.eye(first + rank), (len(active), 1, 1))
        rotation[:, first:, first:] = inverse
        return rotation
