"""Newton's method for a batch of models, each on its own subset of the columns."""

from typing import NamedTuple

import numpy as np

from sk_aic._families.likelihoods import Likelihood, Point
from sk_aic._linalg.batches import Batch, hessians, predict
from sk_aic._types import Flags, Floats, Ints

MAX_ITERATIONS = 300
_ROUGH_ITERATIONS = 8
_ROUGH_GAIN = 1e-3  # the step after one that promises this little is about the last
_FOLLOWING_GAIN = 0.1
_LONGEST_THETA_STEP = 1.0
_LAST_STEP = 1e-5  # a step this short is taken on trust
_DIVERGING_STEP = 1e-3  # a converged fit with a longer step ahead is on its way to infinity


class Start(NamedTuple):
    coef: Floats
    log_theta: Floats


class Step(NamedTuple):
    coef: Floats
    log_theta: Floats
    gain: Floats  # the fall in loss that it promises
    hessian: Floats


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
        step = _newton_step(batch, todo, point)
        coef[todo] += step.coef
        log_theta[todo] += step.log_theta
        todo = todo[step.gain > _ROUGH_GAIN]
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
        moved = todo[better]
        for moves in (step, theta_step):
            moves[todo[~better]] = 0.25 * moves[todo[~better]] if iteration else 0.0
        if len(moved) == 0:
            continue
        coef[moved] += step[moved]
        log_theta[moved] += theta_step[moved]
        loss[moved], last_gain = point.loss[better], gain[moved]
        ahead = _newton_step(batch, moved, point.take(better))
        step[moved], theta_step[moved] = _shortened(ahead.coef, coef[moved]), ahead.log_theta
        gain[moved], hessian[moved] = ahead.gain, ahead.hessian
        # A long step that gains nothing is tried once more: a flat maximum then shortens it.
        tolerance, promised = likelihood.tolerance(loss[moved]), np.abs(gain[moved])
        is_short = np.maximum(_longest(ahead.coef), np.abs(ahead.log_theta)) <= _LAST_STEP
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


def _newton_step(batch: Batch, which: Ints, point: Point) -> Step:
    count, n_predictors, _ = point.residual.shape
    hessian = hessians(batch, which, point.curvature, n_predictors)
    pulls = [point.residual] if point.in_theta is None else [point.residual, point.in_theta.drift]
    gradients = np.stack([batch.project(which, pull).reshape(count, -1) for pull in pulls], axis=2)
    moves = np.linalg.solve(hessian, gradients).astype(np.float64, copy=False)
    gains = gradients.swapaxes(1, 2) @ moves
    step, theta_step, gain = moves[:, :, 0], np.zeros(count), gains[:, 0, 0]
    if point.in_theta is not None:
        # Near their best, the coefficients follow θ. Further out, that would throw θ upwards,
        # where the likelihood can have a second, false peak.
        follows = gain < _FOLLOWING_GAIN
        slope = point.in_theta.slope + follows * gains[:, 0, 1]
        bend = point.in_theta.bend + follows * gains[:, 1, 1]
        theta_step = slope / np.maximum(-bend, np.abs(slope) / _LONGEST_THETA_STEP + 1e-300)
        step = step + moves[:, :, 1] * (follows * theta_step)[:, None]
        # Towards the Poisson limit, Newton's steps would stay at 1 all the way.
        theta_step = np.where((theta_step > 0.8) & point.in_theta.is_far, 5.0, theta_step)
        gain = gain + slope * theta_step
    return Step(step.reshape(count, n_predictors, -1), theta_step, gain, hessian)


def _shortened(step: Floats, coef: Floats) -> Floats:
    """Where the curvature has underflowed, a step can be absurdly long."""
    excess = _longest(step) / (10 * (1 + _longest(coef)))
    return step / np.maximum(excess, 1)[:, None, None]
