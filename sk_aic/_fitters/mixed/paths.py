"""Looks for a second peak of a Laplace likelihood, along paths away from the first.

A path changes no standard deviation by more than a factor of 2 at a step, and fits all else roughly
at each. If the loss ever falls along it, there is another peak, and Newton's method starts there.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from sk_aic._control import Clock
from sk_aic._families.likelihood import InExtras, Point
from sk_aic._fitters.mixed.laplace import ROUGH, BestEffects, Gradient, LaplaceLikelihood
from sk_aic._fitters.newton import Maximum, Parameters, Task, newton_move
from sk_aic._types import Floats, Ints

_STRIDE = np.log(2)
_NEGLIGIBLE = 0.1  # a variance, times any level's information. Below, the loss is linear in it
_HUGE = 64.0  # the standard deviation at which a path ends ...
_LARGE, _STEADY = 4.0, 0.9  # ... unless a step from past this one keeps this much of the last rise
_ROUGH_GAIN, _ROUGH_SHARE = 0.02, 0.3  # left to gain: in the loss, and of its rise over the step
_MOST_ITERATIONS = 8  # at one step
_LONGEST_MOVE = 2.0  # in a linear predictor; nothing else guards these steps


class Place(NamedTuple):
    """Where each model's path has got to."""

    coef: Floats
    own: Floats  # the plain likelihood's extras
    deviations: Floats
    effects: Floats
    loss: Floats
    determinant: Floats  # its part of the loss

    def copy(self) -> "Place":
        return Place._make(part.copy() for part in self)

    def parameters(self, likelihood: LaplaceLikelihood) -> Parameters:
        return Parameters(self.coef, likelihood.join(self.own, self.deviations))


def other_starts(
    task: Task, likelihood: LaplaceLikelihood, fit: Maximum, clock: Clock
) -> Iterator[tuple[Ints, Parameters]]:
    """Some of the models, and for each a place to climb from."""
    own, deviations = likelihood.split(fit.extras)
    groupings = likelihood.groupings
    modes = likelihood.modes(task.predict(fit.coef), fit.extras, effort=ROUGH)
    information = groupings.sums(modes.point.curvature[:, 0])
    small = np.sqrt(_NEGLIGIBLE / np.maximum.reduceat(information + 1, groupings.starts, axis=1))
    # An extra at its limit could not leave it, and may have got there before the others settled.
    is_free = likelihood.plain.are_free(own)
    own = np.where(is_free, own, [extra.far - 1 for extra in likelihood.plain.extras])
    deviations, effects = np.maximum(np.abs(deviations), small), modes.u * modes.precision.scales
    start = Place(fit.coef, own, deviations, effects, fit.loss, np.zeros(len(own))).copy()
    stuck = np.flatnonzero(~is_free.all(axis=1) | ~fit.converged)
    yield stuck, start.parameters(likelihood).take(stuck)
    for is_large in groupings.corners:
        yield _follow(task, likelihood, start, np.where(is_large, _HUGE, small), clock)
        if is_large.any() and not is_large.all():
            yield _follow(task, likelihood, start, np.where(is_large, _HUGE, deviations), clock)


def _follow(
    task: Task, likelihood: LaplaceLikelihood, start: Place, end: Floats, clock: Clock
) -> tuple[Ints, Parameters]:
    """The models whose loss fell on the way, and the lowest place that it fell to."""
    way = np.log(end / start.deviations)
    n_steps = np.ceil(np.abs(way).max(axis=1) / _STRIDE)
    factors, depth = np.exp(way / np.maximum(n_steps, 1)[:, None]), np.full(len(end), np.inf)
    earlier, last, here, dip = (start.copy() for _ in range(4))
    todo = np.flatnonzero(n_steps > 0)
    while len(todo):
        earlier, last = last, here.copy()
        here.coef[todo] += (last.coef - earlier.coef)[todo]
        here.effects[todo] += (last.effects - earlier.effects)[todo]
        here.deviations[todo] *= factors[todo]
        _settle(task, likelihood, here, todo, clock)
        rise, n_steps = here.loss - last.loss, n_steps - 1
        fell = todo[((rise < 0) & (here.loss < depth))[todo]]
        depth[fell] = here.loss[fell]
        for lowest, own in zip(dip, here, strict=True):
            lowest[fell] = own[fell]
        # As all variances shrink, the loss without the determinant can only rise.
        is_over = (here.loss - here.determinant > start.loss) & (way <= 0).all(axis=1)
        is_steep = (last.loss > earlier.loss) & (rise > _STEADY * (last.loss - earlier.loss))
        is_over |= is_steep & (last.deviations * (way > 0) > _LARGE).any(axis=1)
        todo = todo[((n_steps > 0) & np.isfinite(here.loss) & ~is_over)[todo]]
    models = np.flatnonzero(depth < np.inf)
    return models, dip.parameters(likelihood).take(models)


def _settle(
    task: Task, likelihood: LaplaceLikelihood, here: Place, todo: Ints, clock: Clock
) -> None:
    """Fit all but the standard deviations, closely enough to tell whether the loss has risen."""
    before, held = here.loss.copy(), copy(likelihood)
    held.extras = likelihood.plain.extras
    for _ in range(_MOST_ITERATIONS):
        clock.check()
        part, (coef, extras) = task.take(todo), here.parameters(likelihood).take(todo)
        u = here.effects[todo] / here.deviations[todo][:, likelihood.groupings.owner]
        modes = likelihood.modes(part.predict(coef), extras, u, effort=ROUGH)
        gradient, precision = likelihood.gradient(modes, extras), modes.precision
        point = _held_point(likelihood, modes, gradient)
        move = newton_move(part._replace(likelihood=held), point, here.own[todo])
        shift = part.batch.predict(move.coef)[:, 0]
        reply = precision.effects_of(point.curvature[:, 0] * shift)
        net = np.abs(shift - likelihood.groupings.spread(reply)).max(axis=1, keepdims=True)
        share = 1 / np.maximum(net / _LONGEST_MOVE, 1)
        here.coef[todo] += share[:, None] * move.coef
        here.own[todo] += move.extras.clip(-1, 1)
        here.effects[todo] = precision.scales * (modes.u + gradient.step) - share * reply
        here.loss[todo] = point.loss - move.gain
        here.determinant[todo] = precision.log_determinant()
        todo = todo[move.gain > _ROUGH_GAIN + _ROUGH_SHARE * np.abs(here.loss - before)[todo]]
        if len(todo) == 0:
            break


def _held_point(likelihood: LaplaceLikelihood, modes: BestEffects, gradient: Gradient) -> Point:
    """Without the standard deviations, and with second derivatives that omit the determinant."""
    loss, residual, slope, *_ = gradient
    plain, precision, in_extras = modes.point, modes.precision, None
    if plain.in_extras is not None:
        scales, (_, bend, drift) = precision.scales[:, None], plain.in_extras
        sums = scales * likelihood.groupings.sums(drift)
        reply = precision.solve(sums)
        in_extras = InExtras(
            slope[:, : likelihood.n_plain],
            bend - reply @ sums.swapaxes(1, 2),
            drift - plain.curvature * likelihood.groupings.spread(scales * reply),
        )
    return Point(loss, residual[:, None], plain.curvature, in_extras, (precision.deviations,))
