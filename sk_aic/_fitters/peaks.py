"""From one maximum of a likelihood to the highest, where it may have several."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.newton import Maximum, Parameters, Task, maximise
from sk_aic._fitters.profile import Floors, Lattice
from sk_aic._types import Flags, Floats, Ints

_ROUGH = 1e-2  # a fit that only guides another may stop when it has this little left to gain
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
        tolerance = max(_ROUGH, _ROUGH * lattice.sag_at(log_theta).min())
        fit = maximise(task.take(models), fallback, clock, guess, hold=True, tolerance=tolerance)
        last[models] = fit.coef
        best.converged[models] &= fit.converged
        return fit.loss - tolerance, fit.slope[:, 0] > 0

    def climb(models: Ints, log_theta: Floats) -> tuple[Floats, Floats]:
        hold(models, log_theta)
        fit = maximise(task.take(models), Parameters(last[models], log_theta[:, None]), clock)
        best.improve(models, fit, task.likelihood.rounding(fit.loss))
        return best.extras[models, 0], best.loss[models]

    at_zero = np.zeros(len(last))
    return lattice.search(best.extras[:, 0], best.loss, at_zero, hold, climb, floor, wanted)


def restart(task: Task, best: Maximum, safe: Floats, clock: Clock) -> None:
    """Climb again from each of the likelihood's other starts. Improves `best` in place."""
    likelihood = task.likelihood
    for own, guide in likelihood.restarts():
        start, guiding = Parameters(safe, np.tile(own, (len(safe), 1))), guide or likelihood
        held = Parameters(safe, start.extras[:, : len(guiding.extras)])
        led = maximise(task._replace(likelihood=guiding), held, clock, hold=True, tolerance=_NEAR)
        rough = maximise(task, start, clock, start._replace(coef=led.coef), tolerance=_NEAR)
        models = np.flatnonzero(~_is_same_peak(rough, best, likelihood.are_free(best.extras)))
        if len(models):
            fit = maximise(task.take(models), rough.parameters.take(models), clock)
            margin = likelihood.rounding(fit.loss) + 100 * likelihood.tolerance(fit.loss)
            best.improve(models, fit, margin)


def _is_same_peak(rough: Maximum, best: Maximum, are_free: Flags) -> Flags:
    """Whether a climb is so close to the peak, by the curvature at both, that it will end there."""
    is_on_its_way = ~are_free & (rough.slope > 0)  # to the boundary that the peak is at
    extras = np.where(is_on_its_way, 0.0, rough.extras - best.extras)
    way = Parameters(rough.coef - best.coef, extras).flat()[:, None]
    own, other = ((way @ fit.hessian @ way.swapaxes(1, 2))[:, 0, 0] for fit in (rough, best))
    is_close = (np.maximum(own, other) < 2 * _NEAR) & (np.abs(own - other) < _NEAR / 2)
    return is_close & best.converged & (rough.loss > best.loss - _ROUGH)
