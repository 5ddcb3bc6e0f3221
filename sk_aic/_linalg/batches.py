"""The matrix products of many models at once, each on its own subset of the columns."""

from functools import cached_property
from typing import Protocol

import numpy as np

from sk_aic._types import Floats, Ints

_CELLS = 2**20  # of one model's columns, that are scaled at a time


class Batch(Protocol):
    """The columns of several models."""

    @property
    def columns(self) -> Floats:
        """Models × columns × rows."""

    def take(self, models: Ints) -> "Batch":
        """Some of the models, in rising order."""

    def predict(self, coef: Floats) -> Floats:
        """Models × linear predictors × rows, from models × linear predictors × columns."""

    def project(self, residual: Floats) -> Floats:
        """The transpose of `predict`."""

    def weigh(self, curvature: Floats) -> Floats:
        """`XᵀWX` for every row of weights in `curvature`: models × those × columns × columns."""


class OwnColumns:
    """A copy of the columns for each model."""

    def __init__(self, columns: Floats) -> None:
        self.columns = columns

    def take(self, models: Ints) -> "OwnColumns":
        return self if len(models) == len(self.columns) else OwnColumns(self.columns[models])

    def predict(self, coef: Floats) -> Floats:
        return coef @ self.columns

    def project(self, residual: Floats) -> Floats:
        return residual @ self.columns.swapaxes(1, 2)

    def weigh(self, curvature: Floats) -> Floats:
        _, width, n_rows = self.columns.shape
        total = np.zeros((*curvature.shape[:2], width, width))
        is_square = width > 12 and curvature.min() >= 0  # BLAS then does half of the work
        factors = np.sqrt(curvature) if is_square else curvature
        step = max(_CELLS // max(width, 1), 1024)
        for span in (slice(start, start + step) for start in range(0, n_rows, step)):
            part = self.columns[:, None, :, span]
            scaled = part * factors[:, :, None, span]
            total += scaled @ (scaled if is_square else part).swapaxes(2, 3)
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
        self.products, self.order = products, order

    @cached_property
    def columns(self) -> Floats:
        return self.products.columns[self.order]

    @cached_property
    def _pair_order(self) -> Ints:
        index = self.products.pairs[1]
        return index[self.order[:, :, None], self.order[:, None]].reshape(len(self.order), -1)

    def take(self, models: Ints) -> "SharedColumns":
        is_all = len(models) == len(self.order)
        return self if is_all else SharedColumns(self.products, self.order[models])

    def predict(self, coef: Floats) -> Floats:
        columns = self.products.columns
        spread = np.zeros((*coef.shape[:2], len(columns)), dtype=columns.dtype)
        spread[np.arange(len(coef))[:, None], :, self.order] = coef.swapaxes(1, 2)
        return _multiply(spread, columns)

    def project(self, residual: Floats) -> Floats:
        return _pick(_multiply(residual, self.products.columns.T), self.order)

    def weigh(self, curvature: Floats) -> Floats:
        sums = _pick(_multiply(curvature, self.products.pairs[0].T), self._pair_order)
        return sums.reshape(*sums.shape[:2], self.order.shape[1], self.order.shape[1])


def _multiply(stack: Floats, matrix: Floats) -> Floats:
    """As `stack @ matrix`, but in one BLAS call."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


def _pick(stack: Floats, places: Ints) -> Floats:
    """Each model's own places along the last axis, in double precision."""
    starts = np.arange(0, stack.size, stack.shape[2]).reshape(*stack.shape[:2], 1)
    return stack.take(starts + places[:, None]).astype(float, copy=False)
