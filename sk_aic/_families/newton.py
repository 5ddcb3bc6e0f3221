"""Newton's method for a batch of models, each on its own subset of the columns."""

from typing import NamedTuple

import numpy as np

from sk_aic._families.batches import Batch, hessians, predict
from sk_aic._families.likelihoods import Likelihood
from sk_aic._types import Flags, Floats

MAX_ITERATIONS = 300
_ROUGH_ITERATIONS = 8
_ROUGH_GAIN = 1e-3  # the step after one that promises this little is about the last
_LAST_STEP = 1e-5  # a step this short is taken on trust
_DIVERGING_STEP = 1e-3  # a converged fit with a longer step ahead is on its way to infinity


class Start(NamedTuple):
    coef: Floats
    log_theta: Floats


class Maximum(NamedTuple):
    coef: Floats
    log_theta: Floats
    loss: Floats
    hessian: Floats
    converged: Flags
    separated: Flags  # the loss has converged, but the coefficients have no limit


def approach(likelihood: Likelihood, batch: Batch, offset: Floats | None, start: Start) -> Start:
    """Unguarded steps towards the maximum, for a likelihood and a batch in single precision.

    Exponentials are several times quicker there. The result is only a guess for `maximise`.
    """
    coef, log_theta, todo = start.coef.copy(), start.log_theta.copy(), np.arange(len(start.coef))
    for _ in range(_ROUGH_ITERATIONS):
        point = likelihood.evaluate(predict(batch, todo, coef[todo], offset), log_theta[todo])
        hessian = hessians(batch, todo, point.curvature, likelihood.n_predictors)
        step, gain = _newton_step(hessian, batch.project(todo, point.residual))
        coef[todo] += step
        log_theta[todo] += point.theta_step
        todo = todo[gain + point.theta_gain > _ROUGH_GAIN]
        if len(todo) == 0:
            break
    return Start(coef, log_theta)


def maximise(
    likelihood: Likelihood,
    batch: Batch,
    offset: Floats | None,
    safe: Start,
    guess: Start,
    ceiling: float = np.inf,
) -> Maximum:
    """`guess` is tried first, and given up for `safe` if its loss is above `ceiling`.

    Every later step must lower the loss, or it is shortened.
    """
    coef, log_theta = safe.coef.copy(), safe.log_theta.copy()
    count, size = len(coef), coef[0].size
    loss, gain = np.full(count, ceiling), np.full(count, np.inf)
    step, theta_step = guess.coef - coef, guess.log_theta - log_theta
    hessian, converged = np.tile(np.eye(size), (count, 1, 1)), np.zeros(count, dtype=bool)
    todo = np.arange(count)
    for iteration in range(MAX_ITERATIONS):
        eta = predict(batch, todo, coef[todo] + step[todo], offset)
        point = likelihood.evaluate(eta, log_theta[todo] + theta_step[todo])
        better = point.loss <= loss[todo] + likelihood.rounding(loss[todo])
        moved, rows = todo[better], slice(None) if better.all() else better
        for moves in (step, theta_step):
            moves[todo[~better]] = 0.25 * moves[todo[~better]] if iteration else 0.0
        if len(moved) == 0:
            continue
        coef[moved] += step[moved]
        log_theta[moved] += theta_step[moved]
        loss[moved], last_gain = point.loss[rows], gain[moved]
        hessian[moved] = hessians(batch, moved, point.curvature[rows], likelihood.n_predictors)
        ahead, gain[moved] = _newton_step(
            hessian[moved], batch.project(moved, point.residual[rows])
        )
        step[moved] = _shortened(ahead, coef[moved])
        if likelihood.has_theta:
            theta_step[moved] = np.asarray(point.theta_step)[rows]
            gain[moved] += np.asarray(point.theta_gain)[rows]
        # A long step that gains nothing is tried once more: a flat maximum then shortens it.
        tolerance, promised = likelihood.tolerance(loss[moved]), np.abs(gain[moved])
        is_short = np.maximum(_longest(ahead), np.abs(theta_step[moved])) <= _LAST_STEP
        is_spent = np.maximum(promised, np.abs(last_gain) / 10) <= tolerance
        converged[moved] = is_spent | (is_short & (promised <= 100 * tolerance))
        todo = todo[~converged[todo]]
        if len(todo) == 0:
            break
    separated = converged & (_longest(step) > _DIVERGING_STEP)
    last = converged & ~separated & (np.abs(theta_step) <= _DIVERGING_STEP)
    coef[last] += step[last]
    log_theta[last] += theta_step[last]
    loss[last] = np.maximum(loss[last] - gain[last], 0.0)
    return Maximum(coef, log_theta, loss, hessian, converged, separated)


def _longest(values: Floats) -> Floats:
    return np.abs(values).max(axis=(1, 2), initial=0)


def _newton_step(hessian: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """The step, and the fall in loss that it promises."""
    flat = gradient.reshape(len(gradient), hessian.shape[1], 1)
    step: Floats = np.linalg.solve(hessian, flat)
    return step.reshape(gradient.shape), (step * flat).sum(axis=(1, 2))


def _shortened(step: Floats, coef: Floats) -> Floats:
    """Where the curvature has underflowed, a step can be absurdly long."""
    excess = _longest(step) / (10 * (1 + _longest(coef)))
    return step / np.maximum(excess, 1)[:, None, None]
