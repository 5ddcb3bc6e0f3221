"""The matrix products of many models at once, each on its own subset of the columns."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sk_aic._types import Floats, Ints


class Batch(Protocol):
    """The columns of several models. Each method concerns the models numbered in `which`."""

    def predict(self, which: Any, coef: Floats) -> Floats:
        """Models × linear predictors × rows, from models × linear predictors × columns."""

    def project(self, which: Any, residual: Floats) -> Floats:
        """The transpose of `predict`."""

    def weigh(self, which: Any, curvature: Floats) -> Floats:
        """`XᵀWX` for every row of weights in `curvature`: models × pairs × columns × columns."""


class OwnColumns:
    """A copy of the columns for each model."""

    def __init__(self, columns: Floats) -> None:
        self.columns = columns  # models × columns × rows

    def _of(self, which: Ints) -> Floats:
        return self.columns if len(which) == len(self.columns) else self.columns[which]

    def predict(self, which: Ints, coef: Floats) -> Floats:
        return coef @ self._of(which)

    def project(self, which: Ints, residual: Floats) -> Floats:
        return residual @ self._of(which).swapaxes(1, 2)

    def weigh(self, which: Ints, curvature: Floats) -> Floats:
        columns = self._of(which)
        total = np.zeros((*curvature.shape[:2], columns.shape[1], columns.shape[1]))
        step = max(256, 2**16 // max(columns.shape[1], 1))  # so that the scaled copy stays in cache
        for start in range(0, columns.shape[2], step):
            part = columns[:, None, :, start : start + step]
            total += (part * curvature[:, :, None, start : start + step]) @ part.swapaxes(2, 3)
        return total


class Products:
    """The products of all pairs of columns, which turn many Hessians into one multiplication."""

    def __init__(self, columns: Floats) -> None:
        self.columns = columns

    @cached_property
    def pairs(self) -> tuple[Floats, Ints]:
        first, second = np.triu_indices(len(self.columns))
        index = np.empty((len(self.columns),) * 2, dtype=np.int64)
        index[first, second] = index[second, first] = np.arange(len(first))
        return self.columns[first] * self.columns[second], index


class SharedColumns:
    """All models read one matrix; `order` says which of its rows are each one's columns."""

    def __init__(self, products: Products, order: Ints) -> None:
        self.columns, self.order = products.columns, order
        self.pairs, index = products.pairs
        self.pair_order = index[order[:, :, None], order[:, None]].reshape(len(order), -1)

    def predict(self, which: Ints, coef: Floats) -> Floats:
        spread = np.zeros((*coef.shape[:2], len(self.columns)), dtype=self.columns.dtype)
        spread[np.arange(len(which))[:, None], :, self.order[which]] = coef.swapaxes(1, 2)
        return _multiply(spread, self.columns)

    def project(self, which: Ints, residual: Floats) -> Floats:
        return _pick(_multiply(residual, self.columns.T), self.order[which])

    def weigh(self, which: Ints, curvature: Floats) -> Floats:
        sums = _pick(_multiply(curvature, self.pairs.T), self.pair_order[which])
        return sums.reshape(*sums.shape[:2], self.order.shape[1], self.order.shape[1])


def _multiply(stack: Floats, matrix: Floats) -> Floats:
    """As `stack @ matrix`, but in one BLAS call."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


def _pick(stack: Floats, places: Ints) -> Floats:
    """Each model's own places along the last axis, in double precision."""
    starts = np.arange(0, stack.size, stack.shape[2]).reshape(*stack.shape[:2], 1)
    return stack.take(starts + places[:, None]).astype(float, copy=False)


def predict(batch: Batch, which: Ints, coef: Floats, offset: Floats | None) -> Floats:
    eta = batch.predict(which, coef)
    if offset is not None:
        eta += offset
    return eta


def hessians(batch: Batch, which: Ints, curvature: Floats, n_predictors: int) -> Floats:
    """One matrix per model, over its coefficients in the order linear predictor, then column."""
    blocks = batch.weigh(which, curvature)
    count, _, width, _ = blocks.shape
    blocks = blocks.reshape(count, n_predictors, n_predictors, width, width)
    matrices = blocks.swapaxes(2, 3).reshape(count, n_predictors * width, n_predictors * width)
    # Separation makes a Hessian singular in the limit. This ridge leaves the maximum where it is.
    diagonals = np.einsum("bii->bi", matrices)
    diagonals += 2e-15 * diagonals + 1e-22 * diagonals.max(axis=1, keepdims=True, initial=1e-170)
    return matrices
