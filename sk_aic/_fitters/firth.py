"""Firth's bias-reduced estimates, which stay finite under separation."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.newton import Parameters, Task, joint_hessian
from sk_aic._linalg.tolerances import TINY
from sk_aic._types import Floats

_MAX_ITERATIONS = 200
_CONVERGED = 1e-14  # a squared step, in standard errors
_ROUGH = 1e-2  # likewise, for each parameter. It serves once the time has run out ...
_LATE_WORK = 5e8  # ... and this many rows × parameters² more are spent
_LONGEST_MOVE = 4.0  # in a linear predictor; a longer step could leave no curvature to return by
_DIFFERENCE = 1e-2  # in standard errors; the second differences are then good to six digits


def reduce_bias(
    task: Task,
    start: Parameters,
    frees_extras: bool,
    clock: Clock,
    is_late: bool,
    shares: Floats | None = None,
) -> Parameters:
    """Scoring steps on the adjusted gradient, with lengths from the secant of the last two.

    `shares` weigh the rows for each model, if the adjustment has a closed form.
    """
    shape, size, values = start.coef.shape, start.coef[0].size, start.flat()
    free = values.shape[1] if frees_extras else size
    todo, (last_step, last_pull) = np.arange(len(values)), np.zeros((2, len(values), free))
    work_left = _LATE_WORK if is_late else np.inf
    for _ in range(_MAX_ITERATIONS):
        clock.check()
        work_left -= len(todo) * len(task.likelihood.y) * free**2
        part = task.take(todo)
        own = 1.0 if shares is None else shares[todo]
        pull, information, covariance = _adjusted_gradient(part, values[todo], shape, free, own)
        step = (covariance @ pull[:, :, None])[:, :, 0]
        before = last_step[todo]
        expected = (before[:, None] @ information @ before[:, :, None])[:, 0, 0]
        seen = (before * (last_pull[todo] - pull)).sum(axis=1)
        is_done = (step * pull).sum(axis=1) < (_CONVERGED if work_left > 0 else _ROUGH * free)
        step *= np.where(seen > 0, expected / np.maximum(seen, TINY), 1.0).clip(0.1, 4.0)[:, None]
        moves = np.abs(part.batch.predict(step[:, :size].reshape(-1, *shape[1:]))).max(axis=(1, 2))
        step /= np.maximum(moves / _LONGEST_MOVE, 1)[:, None]
        values[todo, :free] += step
        last_step[todo], last_pull[todo], todo = step, pull, todo[~is_done]
        if len(todo) == 0:
            break
    return Parameters.of(values, shape)


def gradient(task: Task, values: Floats, shape: tuple[int, ...]) -> Floats:
    """Of minus half the loss, over the coefficients and then the extras."""
    coef, extras = Parameters.of(values, shape)
    point = task.likelihood.evaluate(task.predict(coef), extras)
    parts = [task.batch.project(point.residual).reshape(len(coef), -1)]
    return np.hstack(parts + ([point.in_extras.slope] if point.in_extras else []))


def _adjusted_gradient(
    task: Task, values: Floats, shape: tuple[int, ...], free: int, shares: Floats | float
) -> tuple[Floats, Floats, Floats]:
    """With the information and its inverse, over the first `free` parameters."""
    likelihood, (coef, extras) = task.likelihood, Parameters.of(values, shape)
    eta = task.predict(coef)
    point = likelihood.evaluate(eta, extras)
    informed = likelihood.information(eta, extras) or point
    informed = informed._replace(curvature=shares * informed.curvature)
    information = joint_hessian(task, informed)[:, :free, :free]
    root = inverse_root(information)
    covariance = root @ root.swapaxes(1, 2)
    residual = likelihood.bias_residual(eta, informed, task.batch, covariance)
    if residual is not None:
        pull = task.batch.project(shares * point.residual + residual).reshape(len(coef), -1)
        return pull, information, covariance
    # The gradient of half the log determinant is half the sum of the loss's third derivatives along
    # each column of the root, twice, and along the parameter.
    pull = centre = gradient(task, values, shape)
    for direction in np.pad(root, [(0, 0), (0, values.shape[1] - free), (0, 0)]).transpose(2, 0, 1):
        ends = sum(gradient(task, values + way * _DIFFERENCE * direction, shape) for way in (-1, 1))
        pull = pull + (2 * centre - ends) / (2 * _DIFFERENCE**2)
    return pull[:, :free], information, covariance


def inverse_root(matrices: Floats) -> Floats:
    """R with `R Rᵀ` the inverse. A direction with no curvature gets a huge variance."""
    units = np.sqrt(np.abs(np.einsum("bii->bi", matrices)) + TINY)
    scaled = matrices / units[:, None] / units[:, :, None]
    if not np.isfinite(scaled).all():
        scaled = np.nan_to_num(scaled)
    try:
        root = np.linalg.inv(np.linalg.cholesky(scaled)).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        root = vectors / np.sqrt(np.maximum(np.abs(values), np.finfo(float).eps))[:, None]
    return root / units[:, :, None]
