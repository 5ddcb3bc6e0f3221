"""Weighted sums over a set of models, in a form that merges without cancellation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import Estimates
from sk_aic._types import Flags, Floats

NEGLIGIBLE = 1e-14  # a model with less of the weight cannot make an average infinite


class Sums(NamedTuple):
    """Shares are of this set's own weight. Coefficients are laid out as in `Estimates`."""

    log_weight: float  # log Σ exp(−score / 2)
    present: Floats  # per term, the share of the models that hold it ...
    absent: Floats  # ... and of the rest, which keeps its digits when it is tiny
    mean: Floats  # of each coefficient, over the models that hold its term
    variance: Floats  # likewise: Σ w (se² + (b − mean)²)


def log_sum_exp(values: Floats) -> float:
    return float(np.logaddexp.reduce(values))


def by_coefficient(per_term: np.ndarray, geometry: Geometry, intercept: float) -> Floats:
    """Spread values along the last axis from terms to coefficients."""
    first = np.full((*per_term.shape[:-1], 1), intercept)
    return np.concatenate([first, per_term[..., geometry.owner]], axis=-1)


def sum_models(
    geometry: Geometry, members: Flags, log_weights: Floats, estimates: Estimates
) -> Sums:
    """Each model is a set of its own, with all of the share or none."""
    present = members.astype(float)
    return _pool(geometry, log_weights, present, 1 - present, estimates.coef, estimates.variance)


def merge(geometry: Geometry, parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    return _pool(geometry, *(np.array(column) for column in zip(*parts, strict=True)))


def full_average(sums: Sums, geometry: Geometry) -> tuple[Floats, Floats]:
    """Mean and variance with a coefficient of zero in the models that lack its term."""
    present = by_coefficient(sums.present, geometry, 1.0)
    absent = by_coefficient(sums.absent, geometry, 0.0)
    variance = np.where((present > NEGLIGIBLE) | np.isfinite(sums.variance), sums.variance, 0.0)
    return present * sums.mean, present * (variance + absent * sums.mean**2)


def _pool(
    geometry: Geometry,
    log_weights: Floats,
    present: Floats,
    absent: Floats,
    means: Floats,
    variances: Floats,
) -> Sums:
    log_weight = log_sum_exp(log_weights)
    weights = np.exp(log_weights - log_weight)
    shares = (weights[:, None] * by_coefficient(present, geometry, 1.0))[:, None, :]
    shares /= np.maximum(shares.sum(axis=0), 1e-300)
    mean = (shares * means).sum(axis=0)
    spread = np.where((shares > NEGLIGIBLE) | np.isfinite(variances), variances, 0.0)
    variance = (shares * (spread + (means - mean) ** 2)).sum(axis=0)
    return Sums(log_weight, weights @ present, weights @ absent, mean, variance)
