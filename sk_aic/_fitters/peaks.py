"""From one maximum of a likelihood to the highest, where it may have several."""

from collections.abc import Iterator

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.firth import inverse_root
from sk_aic._fitters.newton import Maximum, Parameters, Task, maximise, solve_uphill
from sk_aic._fitters.profile import Floors, Lattice
from sk_aic._linalg.tolerances import TINY
from sk_aic._types import Flags, Floats, Ints

_ROUGH = 1e-2  # the error allowed in the loss of a fit that only guides another
_SAG_SHARE = 0.1  # likewise at a held θ, as a share of what the bound between two θ gives away
_ROBUST_ROUNDS = 3
_HIGH_LEVERAGE, _LEAST_MOVE = 0.2, 0.5  # of a row worth leaving out, and of its eta if it is
_LEAST_SLACK = 1e-3  # one less its leverage, which is 1 for the only row of a level
_MOST_ROWS, _MOST_ROUNDS = 3, 4  # left out in turn at one peak, and peaks at which that is done
_NEAR = 0.3  # in the loss: about half a standard error from a peak


def search_theta(
    task: Task,
    best: Maximum,
    safe: Floats,
    lattice: Lattice,
    clock: Clock,
    floor: Floats | float,
    wanted: float,
) -> Floors:
    """Improves `best` in place. `safe` holds coefficients with a finite loss at any θ."""
    last = best.coef.copy()

    def hold(models: Ints, log_theta: Floats) -> tuple[Floats, Flags]:
        fallback, guess = (Parameters(coef[models], log_theta[:, None]) for coef in (safe, last))
        tolerance = float(np.clip(_SAG_SHARE * lattice.sag_at(log_theta).min(), _ROUGH, _NEAR))
        fit = maximise(task.take(models), fallback, clock, guess, hold=True, tolerance=tolerance)
        last[models] = fit.coef
        best.converged[models] &= fit.converged
        return fit.loss - 2 * np.abs(fit.gain) - _ROUGH, fit.slope[:, 0] > 0

    def climb(models: Ints, log_theta: Floats) -> tuple[Floats, Floats]:
        hold(models, log_theta)
        fit = maximise(task.take(models), Parameters(last[models], log_theta[:, None]), clock)
        best.improve(models, fit, task.likelihood.rounding(fit.loss))
        return best.extras[models, 0], best.loss[models]

    at_zero = np.zeros(len(last))
    return lattice.search(best.extras[:, 0], best.loss, at_zero, hold, climb, floor, wanted)


def restart(task: Task, best: Maximum, safe: Floats, clock: Clock) -> None:
    """Climb again from each of the likelihood's other starts. Improves `best` in place."""
    likelihood, everyone = task.likelihood, np.arange(len(safe))
    restarts = likelihood.restarts()
    for own, guide, target in restarts:
        start, guiding = Parameters(safe, np.tile(own, (len(safe), 1))), guide or likelihood
        held = Parameters(safe, start.extras[:, : len(guiding.extras)])
        guess = None if target is None else held._replace(coef=_fit_most_rows(task, target))
        own_task = task._replace(likelihood=guiding)
        led = maximise(own_task, held, clock, guess, hold=True, tolerance=_NEAR)
        _climb(task, best, everyone, start, led.coef, clock)
    todo = everyone
    for _ in range(_MOST_ROUNDS if restarts and safe.size else 0):
        before = best.loss[todo]
        for models, coef in _without_far_rows(task, best, todo):
            start = Parameters(
                safe[models], likelihood.freed(best.extras[models], restarts[0].extras)
            )
            _climb(task, best, models, start, coef, clock)
        todo = todo[best.loss[todo] < before - _ROUGH]
        if len(todo) == 0:
            break


def _climb(
    task: Task, best: Maximum, models: Ints, safe: Parameters, coef: Floats, clock: Clock
) -> None:
    """From `coef`, as far as it takes to tell that it leads to the known peak."""
    likelihood, known = task.likelihood, Maximum._make(part[models] for part in best)
    rough = maximise(task.take(models), safe, clock, safe._replace(coef=coef), tolerance=_NEAR)
    new = np.flatnonzero(~_is_same_peak(rough, known, likelihood.are_free(known.extras)))
    if len(new):
        fit = maximise(task.take(models[new]), rough.parameters.take(new), clock)
        best.improve(models[new], fit, likelihood.peak_margin(fit.loss))


def _without_far_rows(task: Task, best: Maximum, todo: Ints) -> Iterator[tuple[Ints, Floats]]:
    """A peak may bend to a far row that a higher one gives up. Yields models, and coefficients
    from one Newton step without such a row."""
    part, (coef, extras) = task.take(todo), best.parameters.take(todo)
    eta, size, columns = part.predict(coef), coef.shape[2], part.batch.columns
    point = task.likelihood.evaluate(eta, extras)
    root = inverse_root(best.hessian[todo, :size, :size])
    whitened = root.swapaxes(1, 2) @ columns
    spreads = np.einsum("bjn,bjn->bn", whitened, whitened)  # the variance of each eta
    leverages = spreads * point.curvature[:, 0]
    releases = -point.residual[:, 0] * spreads / np.maximum(1 - leverages, _LEAST_SLACK)
    moves = np.where(leverages > _HIGH_LEVERAGE, releases, 0.0)
    for rows in np.argsort(-np.abs(moves), axis=1)[:, :_MOST_ROWS].T:
        own = np.flatnonzero(np.abs(moves[np.arange(len(todo)), rows]) > _LEAST_MOVE)
        if len(own):
            way = (root[own] @ whitened[own, :, rows[own], None])[:, :, 0]
            share = moves[own, rows[own]] / spreads[own, rows[own]]
            yield todo[own], coef[own] + (share[:, None] * way)[:, None]


def _fit_most_rows(task: Task, target: Floats) -> Floats:
    """Least squares that distrusts rows with far columns, and then those with large residuals."""
    batch, target = task.batch, target if task.offset is None else target - task.offset
    distances = np.einsum("bjn,bjn->bn", batch.columns, batch.columns)[:, None]
    weights = trust = task.likelihood.weights / (1 + distances) ** 2
    for _ in range(_ROBUST_ROUNDS):
        gram, pull = batch.weigh(weights)[:, 0], batch.project(weights * target)
        coef = solve_uphill(gram, pull.swapaxes(1, 2), True).swapaxes(1, 2)
        squares = (target - batch.predict(coef)) ** 2
        weights = trust / (1 + squares / (4 * np.median(squares, axis=2, keepdims=True) + TINY))
    return coef


def _is_same_peak(rough: Maximum, best: Maximum, are_free: Flags) -> Flags:
    """Whether a climb is so close to the peak, by the curvature at both, that it will end there."""
    is_on_its_way = ~are_free & (rough.slope > 0)  # to the boundary that the peak is at
    extras = np.where(is_on_its_way, 0.0, rough.extras - best.extras)
    way = Parameters(rough.coef - best.coef, extras).flat()[:, None]
    own, other = ((way @ fit.hessian @ way.swapaxes(1, 2))[:, 0, 0] for fit in (rough, best))
    is_close = (np.maximum(own, other) < 2 * _NEAR) & (np.abs(own - other) < _NEAR / 2)
    return is_close & best.converged & (rough.loss > best.loss - _ROUGH)
