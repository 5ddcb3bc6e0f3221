"""The covariance of maximum-likelihood estimates."""

import numpy as np

from sk_aic._fitters.firth import gradient, inverse_root
from sk_aic._fitters.newton import Parameters, Task, joint_hessian
from sk_aic._types import Flags, Floats

_DIFFERENCE = 1e-3  # in standard errors, for a Hessian from gradients


def covariance_root(
    task: Task, at: Parameters, loss: Floats, residual_df: Floats, hessian: Floats | None = None
) -> Floats:
    """Over the coefficients and then the extras. `hessian` is Newton's last, if that was here."""
    likelihood, (coef, extras) = task.likelihood, at
    size, eta = coef[0].size, None
    if hessian is None or not likelihood.reuses_hessian:
        eta = task.predict(coef)
        point = likelihood.information(eta, extras) or likelihood.evaluate(eta, extras)
        hessian = joint_hessian(task, point)
    width = size + extras.shape[1]
    if hessian.shape[1] == size:  # any extras are held
        root = np.zeros((len(coef), width, width))
        root[:, :size, :size] = inverse_root(hessian)
    else:
        is_free = np.ones((len(coef), width), dtype=bool)
        is_free[:, size:] = likelihood.are_free(extras)
        root = _free_root(hessian, is_free)
    if not likelihood.has_exact_hessian:
        moves = np.count_nonzero(root, axis=1) > 0
        root = np.matmul(root, _free_root(_whitened_hessian(task, at, root), moves))
    if eta is not None:
        root *= np.sqrt(likelihood.variance_scale(eta, loss, residual_df))[:, None, None]
    return root


def _free_root(hessian: Floats, is_free: Flags) -> Floats:
    """A parameter that is not free has no variance."""
    if is_free.all():
        return inverse_root(hessian)
    both = is_free[:, None] & is_free[:, :, None]
    return inverse_root(np.where(both, hessian, np.eye(is_free.shape[1]))) * is_free[:, :, None]


def _whitened_hessian(task: Task, at: Parameters, root: Floats) -> Floats:
    """`RᵀHR`, by differences of the gradient along the columns of an approximate root R."""
    values = at.flat()
    centre = gradient(task, values, at.coef.shape)
    ends = [
        gradient(task, values + _DIFFERENCE * column, at.coef.shape)
        for column in root.transpose(2, 0, 1)
    ]
    whitened = (centre[:, None] - np.stack(ends, axis=1)) @ root / _DIFFERENCE
    return (whitened + whitened.swapaxes(1, 2)) / 2
