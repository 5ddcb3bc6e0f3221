"""From one maximum of a likelihood to the highest, where it may have several."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.newton import Maximum, Parameters, Task, maximise
from sk_aic._fitters.profile import Floors, Lattice
from sk_aic._types import Flags, Floats, Ints

_ROUGH = 1e-2  # a fit that only guides another may stop when it has this little left to gain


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
    models = np.arange(len(safe))
    for extras, guide in task.likelihood.restarts():
        extras = np.tile(extras, (len(safe), 1))
        guiding = Parameters(safe, extras[:, : len((guide or task.likelihood).extras)])
        led = maximise(
            task._replace(likelihood=guide or task.likelihood),
            guiding,
            clock,
            hold=True,
            tolerance=_ROUGH,
        )
        fit = maximise(task, Parameters(safe, extras), clock, Parameters(led.coef, extras))
        best.improve(
            models,
            fit,
            task.likelihood.rounding(fit.loss) + 100 * task.likelihood.tolerance(fit.loss),
        )
