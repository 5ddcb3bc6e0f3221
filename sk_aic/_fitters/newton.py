"""Newton's method for a batch of models, each on its own subset of the columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sk_aic._control import Clock
from sk_aic._families.likelihood import Extra, Likelihood, Point
from sk_aic._linalg.batches import Batch
from sk_aic._linalg.tolerances import EPSILON, TINY
from sk_aic._types import Flags, Floats, Ints

MAX_ITERATIONS = 300
_ROUGH_ITERATIONS = 8
_ROUGH_GAIN = 1e-3  # the step after one that promises this little is about the last
_LAST_STEP = 1e-5  # a step this short is taken on trust
_DIVERGING_STEP = 1e-3  # a converged fit with a longer step ahead is on its way to infinity
_RIDGE = 1e-22  # relative. Separation makes a Hessian singular; this leaves the maximum where it is
_FLAT = 1e-8  # a curvature nearer to zero than this tells no peak from a saddle


class Task(NamedTuple):
    """The models to fit."""

    likelihood: Likelihood
    batch: Batch
    offset: Floats | None

    def take(self, models: Ints) -> "Task":
        return Task(self.likelihood, self.batch.take(models), self.offset)

    def predict(self, coef: Floats) -> Floats:
        eta = self.batch.predict(coef)
        if self.offset is not None:
            eta += self.offset
        return eta


class Parameters(NamedTuple):
    coef: Floats  # models × linear predictors × columns
    extras: Floats

    def take(self, models: Ints) -> "Parameters":
        return Parameters(self.coef[models], self.extras[models])


class Move(NamedTuple):
    coef: Floats
    extras: Floats
    gain: Floats  # the fall in loss that it promises; infinite at a saddle
    hessian: Floats  # over the coefficients and then the extras
    slope: Floats  # of minus half the loss in the extras, with the coefficients at their best


class Maximum(NamedTuple):
    coef: Floats
    extras: Floats
    loss: Floats
    hessian: Floats
    slope: Floats
    converged: Flags
    separated: Flags  # the loss has converged, but the coefficients have no limit

    def improve(self, models: Ints, rival: "Maximum", margin: Floats) -> None:
        """Take the rival's fits of these models where they are better."""
        is_better = (
            np.where(rival.converged & ~self.converged[models], margin, -margin)
            > rival.loss - self.loss[models]
        )
        for own, other in zip(self, rival, strict=True):
            own[models[is_better]] = other[is_better]


def approach(task: Task, start: Parameters) -> Parameters:
    """Unguarded steps towards the maximum, for a task in single precision.

    Exponentials are several times quicker there. The result is only a guess for `maximise`.
    """
    coef, extras, todo = start.coef.copy(), start.extras.copy(), np.arange(len(start.coef))
    for _ in range(_ROUGH_ITERATIONS):
        part = task.take(todo)
        point = task.likelihood.evaluate(part.predict(coef[todo]), extras[todo])
        move = newton_move(part, point, extras[todo])
        coef[todo] += move.coef
        extras[todo] += move.extras
        todo = todo[move.gain > _ROUGH_GAIN]
        if len(todo) == 0:
            break
    return Parameters(coef, extras)


def maximise(
    task: Task,
    safe: Parameters,
    clock: Clock,
    guess: Parameters | None = None,
    ceiling: float = np.inf,
    hold: bool = False,
    tolerance: float = 0.0,
) -> Maximum:
    """`guess` is tried first, and given up for `safe` if its loss is above `ceiling`.

    Every later step must lower the loss, or it is shortened. `hold` fixes the extras.
    """
    likelihood, (coef, extras) = task.likelihood, (part.copy() for part in safe)
    count, size = len(coef), coef[0].size + extras.shape[1]
    step = Parameters(*(new - old for new, old in zip(guess or safe, safe, strict=True)))
    loss, gain = np.full(count, ceiling if guess else np.inf), np.full(count, np.inf)
    hessian, slope = np.tile(np.eye(size), (count, 1, 1)), np.zeros_like(extras)
    converged, todo = np.zeros(count, dtype=bool), np.arange(count)
    separated_loss = likelihood.separated_loss if task.offset is None else -np.inf
    for iteration in range(MAX_ITERATIONS):
        clock.check()
        part = task.take(todo)
        point = likelihood.evaluate(
            part.predict(coef[todo] + step.coef[todo]), extras[todo] + step.extras[todo]
        )
        is_better = point.loss <= loss[todo] + likelihood.rounding(loss[todo])
        better, moved, refused = is_better.nonzero()[0], todo[is_better], todo[~is_better]
        for moves in step if len(refused) else ():
            moves[refused] = 0.25 * moves[refused] if iteration else 0.0
        if iteration == 0:
            loss[refused] = np.inf
        if len(moved) == 0:
            continue
        coef[moved] += step.coef[moved]
        extras[moved] += step.extras[moved]
        loss[moved], last_gain = point.loss[better], gain[moved]
        ahead = newton_move(part.take(better), point.take(better), extras[moved], hold)
        gain[moved], hessian[moved], slope[moved] = ahead.gain, ahead.hessian, ahead.slope
        wanted = np.maximum(likelihood.tolerance(loss[moved]), tolerance)
        converged[moved] = (
            _has_converged(ahead, last_gain, wanted)
            | (ahead.gain < tolerance)
            | (loss[moved] < separated_loss)
        )
        stretch = _stretch(ahead, last_gain, wanted, coef[moved])
        step.coef[moved], step.extras[moved] = (
            ahead.coef * stretch[:, None, None],
            ahead.extras * np.minimum(stretch, 1)[:, None],
        )
        todo = todo[~converged[todo]]
        if len(todo) == 0:
            break
    separated = converged & ((_longest(step.coef) > _DIVERGING_STEP) | (loss < separated_loss))
    is_last = converged & ~separated & (_longest(step.extras) <= _DIVERGING_STEP)
    coef[is_last] += step.coef[is_last]
    extras[is_last] += step.extras[is_last]
    loss = np.where(loss < separated_loss, 0.0, loss - np.where(converged, gain, 0.0))
    return Maximum(
        coef, extras, np.maximum(loss, likelihood.least_loss), hessian, slope, converged, separated
    )


def _has_converged(ahead: Move, last_gain: Floats, tolerance: Floats) -> Flags:
    """A long step that gains nothing is tried once more: a flat maximum then shortens it."""
    promised = np.abs(ahead.gain)
    is_short = np.maximum(_longest(ahead.coef), _longest(ahead.extras)) <= _LAST_STEP
    is_spent = np.maximum(promised, np.abs(last_gain) / 10) <= tolerance
    return is_spent | (is_short & (promised <= 100 * tolerance))


def _stretch(ahead: Move, last_gain: Floats, tolerance: Floats, coef: Floats) -> Floats:
    """Under separation each step leaves 1/e of the gain, so several can be taken as one.

    Where the curvature has underflowed, a step can be absurdly long.
    """
    ratio = ahead.gain / last_gain
    is_diverging = (ahead.gain < 10 * _ROUGH_GAIN) & (ratio > 0.36) & (ratio < 0.38)
    stretch = np.where(is_diverging, np.log(ahead.gain / tolerance).clip(1, 8), 1.0)
    return np.minimum(stretch, 10 * (1 + _longest(coef)) / (_longest(ahead.coef) + TINY))


def _longest(values: Floats) -> Floats:
    return np.abs(values).reshape(len(values), -1).max(axis=1, initial=0)


def joint_hessian(task: Task, point: Point) -> Floats:
    """Of half the loss, over the coefficients and then any extras."""
    hessian = task.likelihood.hessian(point, task.batch).astype(float, copy=False)
    diagonals = np.einsum("bii->bi", hessian)
    diagonals += 9 * EPSILON * diagonals + _RIDGE * diagonals.max(
        axis=1, keepdims=True, initial=TINY
    )
    if point.in_extras is None:
        return hessian
    size = hessian.shape[1]
    joint = np.empty((len(hessian), *[size + point.in_extras.slope.shape[1]] * 2))
    joint[:, :size, :size], joint[:, size:, size:] = hessian, point.in_extras.bend
    joint[:, size:, :size] = -task.batch.project(point.in_extras.drift)
    joint[:, :size, size:] = joint[:, size:, :size].swapaxes(1, 2)
    return joint


def newton_move(task: Task, point: Point, extras: Floats, hold: bool = False) -> Move:
    count, n_predictors, _ = point.residual.shape
    joint, gradient = joint_hessian(task, point), task.batch.project(point.residual)
    size = gradient[0].size
    pulls = np.concatenate([gradient.reshape(count, size, 1), -joint[:, :size, size:]], axis=2)
    moves = _solve(joint[:, :size, :size], pulls, task.likelihood.is_concave)
    gains = pulls.swapaxes(1, 2) @ moves
    step, gain, slope, in_extras = (
        moves[:, :, 0],
        gains[:, 0, 0],
        np.zeros_like(extras),
        np.zeros_like(extras),
    )
    if point.in_extras is not None:
        slope = point.in_extras.slope + gains[:, 1:, 0]
    if point.in_extras is not None and not hold:
        bend, longest = (
            point.in_extras.bend - gains[:, 1:, 1:],
            _longest_steps(task.likelihood.extras),
        )
        in_extras, more_gain = move_extras(task.likelihood.extras, slope, bend, extras)
        followed = in_extras.clip(-longest, longest)
        step, gain = step + (moves[:, :, 1:] @ followed[:, :, None])[:, :, 0], gain + more_gain
    return Move(step.reshape(gradient.shape), in_extras, gain, joint, slope)


def _solve(matrices: Floats, pulls: Floats, is_concave: bool) -> Floats:
    """Where the likelihood curves upwards, the step goes uphill all the same."""
    if is_concave or matrices.size == 0:
        try:
            return np.linalg.solve(matrices, pulls)
        except np.linalg.LinAlgError:  # one of the batch is singular to the last digit
            pass
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = np.maximum(
        np.abs(values), EPSILON * np.abs(values).max(axis=1, keepdims=True, initial=TINY)
    )
    return vectors @ (vectors.swapaxes(1, 2) @ pulls / values[:, :, None])


def _longest_steps(kinds: Sequence[Extra]) -> Floats:
    return np.array([kind.longest_step for kind in kinds])


def move_extras(
    kinds: Sequence[Extra], slope: Floats, bend: Floats, extras: Floats
) -> tuple[Floats, Floats]:
    """The step, and what it promises. An extra that has reached its limit stays there."""
    limit, far = (np.array([getattr(e, name) for e in kinds]) for name in ("limit", "far"))
    is_free = extras < limit
    slope = slope * is_free
    bend = np.where(is_free[:, None] & is_free[:, :, None], bend, np.eye(len(limit)))
    values, vectors = (
        (bend[:, 0], np.ones_like(bend)) if len(limit) == 1 else np.linalg.eigh(np.nan_to_num(bend))
    )
    along, longest = (slope[:, None] @ vectors)[:, 0], _longest_steps(kinds).min()
    step = (
        vectors @ (along / np.maximum(np.abs(values), np.abs(along) / longest + TINY))[:, :, None]
    )[:, :, 0]
    gain = (step * slope).sum(axis=1)
    gain[(values.min(axis=1) < -_FLAT) & (gain < _ROUGH_GAIN) & (longest < np.inf)] = _ROUGH_GAIN
    # Towards a limit, Newton's steps would stay at 1 all the way.
    is_bound = is_free & (((step > 0.8) & (extras > far)) | (extras + step >= limit))
    return np.where(is_bound, limit - extras + _LAST_STEP, step), gain
