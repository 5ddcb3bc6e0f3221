"""Newton's method for a batch of models, each on its own subset of the columns."""

from collections.abc import Sequence
from contextlib import suppress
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
_LONG_STEP = 10.0  # times the largest coefficient, or times 1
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

    def flat(self) -> Floats:
        """A row for each model: the coefficients, then the extras."""
        coef = self.coef.reshape(len(self.coef), self.coef[0].size)
        return np.concatenate([coef, self.extras], axis=1)

    @classmethod
    def of(cls, flat: Floats, shape: tuple[int, ...]) -> "Parameters":
        """`shape` is that of the coefficients of any number of models."""
        size = shape[1] * shape[2]
        return cls(flat[:, :size].reshape(len(flat), *shape[1:]), flat[:, size:])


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
    gain: Floats  # the part of the fall to `loss` that the last step only promises
    hessian: Floats
    slope: Floats
    converged: Flags
    separated: Flags  # the loss has converged, but the coefficients have no limit

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.coef, self.extras)

    def improve(self, models: Ints, rival: "Maximum", margin: Floats) -> None:
        """Take the rival's fits of these models where they are better."""
        is_rescue = rival.converged & ~self.converged[models]
        is_better = rival.loss - self.loss[models] < np.where(is_rescue, margin, -margin)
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
    likelihood, shape = task.likelihood, safe.coef.shape
    values, size = safe.flat(), safe.coef[0].size
    count, step = len(values), (guess or safe).flat() - values
    loss, gain = np.full(count, ceiling if guess else np.inf), np.full(count, np.inf)
    hessian, slope = np.eye(values.shape[1])[None].repeat(count, axis=0), np.zeros_like(safe.extras)
    converged, todo, part = np.zeros(count, dtype=bool), np.arange(count), task
    separated_loss = likelihood.separated_loss if task.offset is None else -np.inf
    for iteration in range(MAX_ITERATIONS):
        clock.check()
        trial, before = values[todo] + step[todo], loss[todo]
        coef, extras = Parameters.of(trial, shape)
        point = likelihood.evaluate(part.predict(coef), extras)
        is_better, moved, own = point.loss <= before + likelihood.rounding(before), todo, part
        if not is_better.all():
            better, moved, refused = is_better.nonzero()[0], todo[is_better], todo[~is_better]
            step[refused] = 0.25 * step[refused] if iteration else 0.0
            loss[refused] = loss[refused] if iteration else np.inf
            if len(moved) == 0:
                continue
            own, point, trial = part.take(better), point.take(better), trial[better]
        ahead = newton_move(own, point, trial[:, size:], hold)
        wanted = np.maximum(likelihood.tolerance(point.loss), tolerance)
        step[moved], is_done = _next_step(ahead, gain[moved], wanted, trial[:, :size])
        is_done |= (np.abs(ahead.gain) < tolerance) | (point.loss < separated_loss)
        values[moved], loss[moved], gain[moved] = trial, point.loss, ahead.gain
        hessian[moved], slope[moved], converged[moved] = ahead.hessian, ahead.slope, is_done
        if is_done.any():
            todo = (~converged).nonzero()[0]
            if len(todo) == 0:
                break
            part = task.take(todo)
    is_complete = loss < separated_loss
    is_long = np.abs(step) > _DIVERGING_STEP + _LAST_STEP * np.abs(values)
    separated = converged & (is_long[:, :size].any(axis=1) | is_complete)
    is_last = converged & ~is_complete & ~is_long.any(axis=1)
    values[is_last] += step[is_last]
    loss = np.where(is_complete, 0.0, loss - np.where(converged, gain, 0.0))
    loss = np.maximum(loss, likelihood.least_loss)
    return Maximum(*Parameters.of(values, shape), loss, gain, hessian, slope, converged, separated)


def _next_step(
    ahead: Move, last_gain: Floats, tolerance: Floats, coef: Floats
) -> tuple[Floats, Flags]:
    """With whether each fit has converged."""
    step, size = Parameters(ahead.coef, ahead.extras).flat(), coef.shape[1]
    promised, longest = np.abs(ahead.gain), _longest(step)
    # A long step that gains nothing is tried once more: a flat maximum then shortens it.
    is_done = np.maximum(promised, np.abs(last_gain) / 10) <= tolerance
    is_done |= (longest <= _LAST_STEP) & (promised <= 100 * tolerance)
    # Under separation each step leaves 1/e of the gain, so several can be taken as one.
    is_diverging = (ahead.gain < 10 * _ROUGH_GAIN) & (np.abs(ahead.gain / last_gain - 0.37) < 0.01)
    if is_diverging.any() or not longest.max() <= _LONG_STEP:
        stretch = np.where(is_diverging, np.log(ahead.gain / tolerance).clip(1, 8), 1.0)
        # Where the curvature has underflowed, a step can be absurdly long.
        most = _LONG_STEP * (1 + _longest(coef)) / (_longest(step[:, :size]) + TINY)
        step[:, :size] *= np.minimum(stretch, most)[:, None]
        step[:, size:] *= np.minimum(most, 1)[:, None]
    return step, is_done


def _longest(values: Floats) -> Floats:
    return np.abs(values).max(axis=1, initial=0)


def joint_hessian(task: Task, point: Point) -> Floats:
    """Of half the loss, over the coefficients and then any extras."""
    hessian = task.likelihood.hessian(point, task.batch).astype(float, copy=False)
    diagonals = np.einsum("bii->bi", hessian)
    largest = diagonals.max(axis=1, keepdims=True, initial=TINY)
    diagonals += 9 * EPSILON * diagonals + _RIDGE * largest
    if point.in_extras is None:
        return hessian
    size = hessian.shape[1]
    joint = np.empty((len(hessian), *[size + point.in_extras.slope.shape[1]] * 2))
    joint[:, :size, :size], joint[:, size:, size:] = hessian, point.in_extras.bend
    joint[:, size:, :size] = -task.batch.project(point.in_extras.drift)
    joint[:, :size, size:] = joint[:, size:, :size].swapaxes(1, 2)
    return joint


def newton_move(task: Task, point: Point, extras: Floats, hold: bool = False) -> Move:
    joint, gradient = joint_hessian(task, point), task.batch.project(point.residual)
    count, size, kinds = len(gradient), gradient[0].size, task.likelihood.extras
    pulls = np.concatenate([gradient.reshape(count, size, 1), -joint[:, :size, size:]], axis=2)
    moves = solve_uphill(joint[:, :size, :size], pulls, task.likelihood.is_concave)
    gains = pulls.swapaxes(1, 2) @ moves
    step, gain, in_extras = moves[:, :, 0], gains[:, 0, 0], np.zeros(extras.shape)
    slope = in_extras if point.in_extras is None else point.in_extras.slope + gains[:, 1:, 0]
    if point.in_extras is not None and not hold:
        bend, longest = point.in_extras.bend - gains[:, 1:, 1:], _longest_steps(kinds)
        in_extras, more_gain = move_extras(kinds, slope, bend, extras)
        followed = in_extras.clip(-longest, longest)
        step, gain = step + (moves[:, :, 1:] @ followed[:, :, None])[:, :, 0], gain + more_gain
    return Move(step.reshape(gradient.shape), in_extras, gain, joint, slope)


def solve_uphill(matrices: Floats, pulls: Floats, is_concave: bool) -> Floats:
    """Where the likelihood curves upwards, the step goes uphill all the same."""
    with suppress(np.linalg.LinAlgError):  # one of the batch is singular, or curves upwards
        if not is_concave:
            np.linalg.cholesky(matrices)
        moves = np.linalg.solve(matrices, pulls).astype(float, copy=False)
        if not ((moves[:, :, 0] * pulls[:, :, 0]).sum(axis=1) < 0).any():  # as rounding can make it
            return moves
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    sizes = np.abs(values)
    sizes = np.maximum(sizes, EPSILON * sizes.max(axis=1, keepdims=True, initial=TINY))
    return vectors @ (vectors.swapaxes(1, 2) @ pulls / sizes[:, :, None])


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
    values, vectors = bend[:, 0], np.ones(bend.shape)
    if len(kinds) > 1:
        values, vectors = np.linalg.eigh(np.nan_to_num(bend))
    along, longest = (slope[:, None] @ vectors)[:, 0], min(kind.longest_step for kind in kinds)
    lengths = along / np.maximum(np.abs(values), np.abs(along) / longest + TINY)
    step = (vectors @ lengths[:, :, None])[:, :, 0]
    gain = (step * slope).sum(axis=1)
    gain[(values.min(axis=1) < -_FLAT) & (gain < _ROUGH_GAIN) & (longest < np.inf)] = _ROUGH_GAIN
    # Towards a limit, Newton's steps would stay at 1 all the way.
    is_bound = is_free & (((step > 0.8) & (extras > far)) | (extras + step >= limit))
    return np.where(is_bound, limit - extras + _LAST_STEP, step), gain
