"""Newton's method for a batch of models, each on its own subset of the columns."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from sk_aic._families.likelihoods import Likelihood
from sk_aic._types import Floats, Ints

MAX_ITERATIONS = 150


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
        self.pair_order = index[order[:, :, None], order[:, None]].reshape(len(order), 1, -1)

    def predict(self, which: Ints, coef: Floats) -> Floats:
        spread = np.zeros((*coef.shape[:2], len(self.columns)))
        np.put_along_axis(spread, self.order[which, None], coef, axis=2)
        return _multiply(spread, self.columns)

    def project(self, which: Ints, residual: Floats) -> Floats:
        return np.take_along_axis(_multiply(residual, self.columns.T), self.order[which, None], 2)

    def weigh(self, which: Ints, curvature: Floats) -> Floats:
        sums = np.take_along_axis(_multiply(curvature, self.pairs.T), self.pair_order[which], 2)
        return sums.reshape(*sums.shape[:2], self.order.shape[1], self.order.shape[1])


def _multiply(stack: Floats, matrix: Floats) -> Floats:
    """As `stack @ matrix`, but in one BLAS call."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


class Maximum(NamedTuple):
    coef: Floats
    log_theta: Floats
    loss: Floats
    hessian: Floats
    step: Floats  # still large at convergence only if the maximum lies at infinity
    theta_step: Floats
    converged: np.ndarray


def hessians(batch: Batch, which: Ints, curvature: Floats, n_predictors: int) -> Floats:
    """One matrix per model, over its coefficients in the order linear predictor, then column."""
    blocks = batch.weigh(which, curvature)
    count, _, width, _ = blocks.shape
    blocks = blocks.reshape(count, n_predictors, n_predictors, width, width)
    matrices = blocks.swapaxes(2, 3).reshape(count, n_predictors * width, n_predictors * width)
    # Separation makes a Hessian singular in the limit. This ridge leaves the maximum where it is.
    diagonals = np.einsum("bii->bi", matrices)
    diagonals += 1e-14 * diagonals.max(axis=1, keepdims=True, initial=0) + 1e-200
    return matrices


def maximise(
    likelihood: Likelihood,
    batch: Batch,
    offset: Floats | None,
    safe: tuple[Floats, Floats, float],
    guess: Floats,
) -> Maximum:
    """`safe` holds coefficients, log θ and a loss that is no lower than theirs.

    `guess` is tried first. Every step must lower the loss, or it is shortened.
    """
    coef, log_theta = safe[0].copy(), safe[1].copy()
    count, size = len(coef), coef[0].size
    loss, converged = np.full(count, safe[2]), np.zeros(count, dtype=bool)
    step, theta_step, hessian = guess - coef, np.zeros(count), np.tile(np.eye(size), (count, 1, 1))
    todo = np.arange(count)
    for iteration in range(MAX_ITERATIONS):
        eta = batch.predict(todo, coef[todo] + step[todo])
        if offset is not None:
            eta += offset
        point = likelihood.evaluate(eta, log_theta[todo] + theta_step[todo])
        better = point.loss <= loss[todo] * (1 + 1e-13) + likelihood.noise
        moved, rows = todo[better], slice(None) if better.all() else better
        step[todo[~better]] *= 0.25 if iteration else 0.0
        theta_step[todo[~better]] *= 0.25
        if len(moved) == 0:
            continue
        coef[moved] += step[moved]
        log_theta[moved] += theta_step[moved]
        loss[moved] = point.loss[rows]
        hessian[moved] = hessians(batch, moved, point.curvature[rows], likelihood.n_predictors)
        step[moved], gain = _newton_step(hessian[moved], batch.project(moved, point.residual[rows]))
        theta_step[moved] = np.broadcast_to(point.theta_step, better.shape)[rows]
        gain += np.broadcast_to(point.theta_gain, better.shape)[rows]
        converged[moved] = np.abs(gain) <= likelihood.tolerance(loss[moved])
        step[moved] = _shortened(step[moved], coef[moved])
        todo = todo[~converged[todo]]
        if len(todo) == 0:
            break
    return Maximum(coef, log_theta, loss, hessian, step, theta_step, converged)


def _newton_step(hessian: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """The step, and the fall in loss that it promises."""
    flat = gradient.reshape(len(gradient), hessian.shape[1], 1)
    step = np.linalg.solve(hessian, flat)
    return step.reshape(gradient.shape), (step * flat).sum(axis=(1, 2))


def _shortened(step: Floats, coef: Floats) -> Floats:
    """Where the curvature has underflowed, a step can be absurdly long."""
    longest = 10 * (1 + np.abs(coef).max(axis=(1, 2), keepdims=True, initial=0))
    return step / np.maximum(np.abs(step).max(axis=(1, 2), keepdims=True, initial=0) / longest, 1)
