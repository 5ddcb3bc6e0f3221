"""Small models of different ranks in one batch. On few rows, the number of batches is the cost."""

import numpy as np

from sk_aic._fitters.standardised import Layout, Standardised
from sk_aic._linalg.batches import OwnColumns
from sk_aic._types import Flags, Floats, Ints

_MOST_CELLS = 2**17  # models × coefficients × rows


class PaddedColumns(OwnColumns):
    """A column that is not used holds zeros and has a curvature of 1, so it never moves."""

    def __init__(self, columns: Floats, is_used: Flags) -> None:
        self.columns, self.is_used = columns, is_used

    def take(self, models: Ints) -> "PaddedColumns":
        if len(models) == len(self.columns):
            return self
        return PaddedColumns(self.columns[models], self.is_used[models])

    def weigh(self, curvature: Floats) -> Floats:
        total = super().weigh(curvature)
        np.einsum("bqii->bqi", total)[...] += ~self.is_used[:, None]
        return total


class PaddedLayout(Layout):
    def inward(self, coef: Floats) -> Floats:
        return super().inward(coef) * used_columns(self)[:, None]

    def outward(self, own: Floats, size: int) -> Floats:
        return super().outward(own * used_columns(self)[:, None], size)


def padded_layout(design: Standardised, active: Flags, n_predictors: int) -> Layout | None:
    """None if these models are better fitted rank by rank."""
    ranks, n_rows = active.sum(axis=1), design.columns.shape[1]
    if len(ranks) < 2 or not design.is_well_conditioned:
        return None
    width = ranks.max() + design.has_intercept
    if ranks.min() == ranks.max() or len(ranks) * n_predictors * width * n_rows > _MOST_CELLS:
        return None
    with_ones = np.column_stack([np.full(len(active), design.has_intercept), active])
    order = np.argsort(~with_ones, axis=1, kind="stable")[:, :width]
    is_used = np.arange(width) < ranks[:, None] + design.has_intercept
    batch = PaddedColumns(design.columns[order] * is_used[:, :, None], is_used)
    return PaddedLayout(np.arange(len(active)), order, batch, None)


def used_columns(layout: Layout) -> Flags:
    """Which places of its `order` are no padding."""
    if isinstance(layout.batch, PaddedColumns):
        return layout.batch.is_used
    return np.ones(layout.order.shape, dtype=bool)
