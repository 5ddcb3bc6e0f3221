"""The quadratic expansion of a loss around one model. It starts fits and guides searches."""

from typing import NamedTuple

import numpy as np

from sk_aic._fitters.base import StandIn
from sk_aic._fitters.newton import Parameters, Task, joint_hessian
from sk_aic._linalg.tolerances import TINY
from sk_aic._types import Flags, Floats, Ints

_LEAST_CURVATURE = 1e-6  # of a row, against the mean, so that separation hides no column
_DILUTION = 1e3  # with a total this much larger than what is explained, n log(rss) is linear in it
_RIDGE = 1e-11  # relative, for a start on columns that are dependent


class Expansion(NamedTuple):
    """The loss is about `βᵀAβ − 2bᵀβ`, plus a constant, with the extras at their best."""

    hessian: Floats  # A, in the order linear predictor, then column
    target: Floats
    at: Parameters
    has_intercept: bool

    @classmethod
    def around(cls, task: Task, at: Parameters, has_intercept: bool) -> "Expansion":
        with np.errstate(all="ignore"):
            point = task.likelihood.evaluate(task.predict(at.coef), at.extras)
        least = _LEAST_CURVATURE * np.abs(point.curvature).mean()
        joint = joint_hessian(task, point._replace(curvature=np.maximum(point.curvature, least)))[0]
        size, gradient = at.coef.size, task.batch.project(point.residual).ravel()
        hessian = joint[:size, :size]
        if not has_intercept and len(joint) > size:  # the extras stand for it
            mixed = joint[size:, :size]
            hessian = hessian - mixed.T @ np.linalg.pinv(joint[size:, size:]) @ mixed
        return cls(hessian, hessian @ at.coef.ravel() + gradient, at, has_intercept)

    def minima(self, order: Ints, is_used: Flags) -> Floats:
        """The coefficients, on the columns in each row of `order` that are used."""
        _, q, size = self.at.coef.shape
        places = order[:, None] + size * np.arange(q)[:, None]
        flat = places.reshape(len(order), places[0].size)
        blocks, target = self.hessian[flat[:, :, None], flat[:, None]], self.target[flat, None]
        diagonals = np.einsum("bii->bi", blocks)
        diagonals *= 1 + _RIDGE
        if not is_used.all():
            mask = np.tile(is_used, q)[:, :, None]
            blocks *= mask & mask.swapaxes(1, 2)
            diagonals += ~mask[:, :, 0]
            target *= mask
        return np.linalg.solve(blocks, target).reshape(places.shape)

    def stand_in(self, slope: float, starts: Ints, penalty: Floats) -> StandIn:
        """Dressed as least squares with a known variance. A unit of loss scores `slope`."""
        q = self.at.coef.shape[1]
        order = np.arange(len(self.target)).reshape(q, -1).T.ravel()
        target = self.target[order]
        gram = slope * np.block(
            [[self.hessian[np.ix_(order, order)], target[:, None]], [target, 0.0]]
        )
        head, gram = gram[:q], gram[q:, q:]
        if self.has_intercept:
            gram = gram - head[:, q:].T @ np.linalg.solve(head[:, :q], head[:, q:])
        alone = gram[-1, :-1] ** 2 / np.maximum(gram.diagonal()[:-1], TINY)
        gram[-1, -1] = n = _DILUTION * (alone.sum() + 1)
        norms = np.sqrt(np.maximum(gram.diagonal(), TINY))
        return StandIn(
            gram / norms / norms[:, None], q * starts, np.repeat(penalty, q)[q - 1 :], float(n)
        )
