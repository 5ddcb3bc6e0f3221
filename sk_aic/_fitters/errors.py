"""The covariance of maximum-likelihood estimates."""

import numpy as np

from sk_aic._fitters.firth import gradient, inverse_root
from sk_aic._fitters.newton import Parameters, Task, joint_hessian
from sk_aic._types import Floats

_DIFFERENCE = 1e-3  # in standard errors, for a Hessian from gradients


def covariance_root(
    task: Task, at: Parameters, loss: Floats, residual_df: float, hessian: Floats | None = None
) -> Floats:
    """Over the coefficients and then the extras. `hessian` is Newton's last, if that was here."""
    likelihood, (coef, extras) = task.likelihood, at
    size, eta = coef[0].size, None
    if hessian is None or not likelihood.reuses_hessian:
        eta = task.predict(coef)
        hessian = joint_hessian(
            task, likelihood.information(eta, extras) or likelihood.evaluate(eta, extras)
        )
    is_free = np.ones((len(coef), size + extras.shape[1]), dtype=bool)
    is_free[:, size:] = likelihood.are_free(extras) & (hessian.shape[1] > size)
    spare = is_free.shape[1] - hessian.shape[1]
    root = _free_root(np.pad(hessian, [(0, 0), (0, spare), (0, spare)]), is_free)
    if not likelihood.has_exact_hessian:
        root = root @ _free_root(_whitened_hessian(task, at, root), np.abs(root).any(axis=1))
    if eta is not None:
        root *= np.sqrt(likelihood.variance_scale(eta, loss, residual_df))[:, None, None]
    return root


def _free_root(hessian: Floats, is_free: np.ndarray) -> Floats:
    """A parameter that is not free has no variance."""
    if is_free.all():
        return inverse_root(hessian)
    both = is_free[:, None] & is_free[:, :, None]
    return inverse_root(np.where(both, hessian, np.eye(is_free.shape[1]))) * is_free[:, :, None]


def _whitened_hessian(task: Task, at: Parameters, root: Floats) -> Floats:
    """`RᵀHR`, by differences of the gradient along the columns of an approximate root R."""
    values = np.hstack([at.coef.reshape(len(root), -1), at.extras])
    centre = gradient(task, values, at.coef.shape)
    ends = [
        gradient(task, values + _DIFFERENCE * column, at.coef.shape)
        for column in root.transpose(2, 0, 1)
    ]
    whitened = (centre[:, None] - np.stack(ends, axis=1)) @ root / _DIFFERENCE
    return (whitened + whitened.swapaxes(1, 2)) / 2
