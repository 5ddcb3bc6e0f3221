"""To the well-scaled columns on which a GLM is fitted, and back to those of `Estimates`."""

import numpy as np

from sk_aic._fitters.newton import Maximum
from sk_aic._linalg.geometry import Geometry
from sk_aic._types import Flags, Floats, Ints

_UNBOUNDED_VARIANCE = 1e5  # of a standardised coefficient in a separated fit


def orthonormaliser(geometry: Geometry, active: Flags, intercept: bool) -> Floats:
    """Per model, the matrix that makes its columns orthonormal. The intercept stays."""
    rank, first = active[0].sum(), int(intercept)
    rotation = np.tile(np.eye(first + rank), (len(active), 1, 1))
    triangles = np.triu(geometry.triangles(active)[0][:, :rank, :rank])
    rotation[:, first:, first:] = np.linalg.inv(triangles)
    return rotation


def restore_parameters(
    fit: Maximum, order: Ints, rotation: Floats | None, centres: Floats, unit: float
) -> tuple[Floats, Floats]:
    """Coefficients and variances on uncentred columns of unit norm.

    `order` numbers each model's columns, with 0 for the intercept. The fitted columns had the
    norm `unit`, and had `centres` taken off.
    """
    count, n_predictors, width = fit.coef.shape
    restore = np.tile(np.eye(width), (count, 1, 1)) if rotation is None else rotation.copy()
    if 0 in order[0]:
        restore[:, :1] = np.append(1, -centres)[order][:, None] @ restore
    blocks = np.linalg.inv(fit.hessian).reshape(count, n_predictors, width, n_predictors, width)
    blocks = np.einsum("bqiqj->bqij", blocks)
    variance = ((restore[:, None] @ blocks) * restore[:, None]).sum(axis=3)
    is_bounded = np.abs(variance) < _UNBOUNDED_VARIANCE * (restore**2).sum(axis=2)[:, None]
    variance[fit.separated[:, None, None] & ~is_bounded] = np.inf
    units = np.where(order > 0, unit, 1.0)[:, None]
    table = np.zeros((2, count, n_predictors, 1 + len(centres)))
    values = np.array([fit.coef @ restore.swapaxes(1, 2) * units, variance * units**2])
    np.put_along_axis(table, order[None, :, None], values, axis=3)
    return table[0], table[1]
