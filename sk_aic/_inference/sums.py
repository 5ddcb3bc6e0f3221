"""Weighted sums over a set of models, in a form that merges without cancellation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sk_aic._fitters.base import Estimates, Fitter
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.tolerances import NEGLIGIBLE_WEIGHT, TINY
from sk_aic._subsets.ranking import concatenate
from sk_aic._types import Flags, Floats


class Purpose(NamedTuple):
    predicts: bool  # whether predictions are averaged
    shifts_to_mean: bool  # whether the intercept is to be that of the mean


class Voters(NamedTuple):
    """Models whose predictions are averaged."""

    members: Flags
    log_weights: Floats
    estimates: Estimates

    def take(self, rows: Any) -> "Voters":
        return Voters(self.members[rows], self.log_weights[rows], self.estimates.take(rows))

    @staticmethod
    def joined(parts: list["Voters"]) -> "Voters":
        members, log_weights, estimates = zip(*parts, strict=True)
        return Voters(
            np.concatenate(members), np.concatenate(log_weights), concatenate([*estimates])
        )


class LinearAverage(NamedTuple):
    """Where predictions are linear in the coefficients, this stands for all the voters."""

    covariance: Floats  # of the slopes: Σ w (V + (b − b̄)(b − b̄)ᵀ)
    noise: float  # Σ w s²


class Sums(NamedTuple):
    """Shares are of this set's own weight. Coefficients are laid out as in `Estimates`."""

    log_weight: float  # log Σ exp(−score / 2)
    present: Floats  # per term, the share of the models that hold it ...
    absent: Floats  # ... and of the rest, which keeps its digits when it is tiny
    mean: Floats  # of each coefficient, over the models that hold its term
    variance: Floats  # likewise: Σ w (se² + (b − mean)²)


class Sampled(NamedTuple):
    """What sampling adds. Its `Sums` are the draws' own, so that they agree with predictions."""

    importance: Floats  # a better estimate than their `present`
    importance_error: Floats
    weight_error: float  # relative, and common to the weights of all its models


class Weighed(NamedTuple):
    """One family's."""

    sums: Sums
    voters: Voters | LinearAverage | None
    n_models: int | None  # if all were seen
    sampled: Sampled | None = None


def log_sum_exp(values: Floats) -> float:
    return float(np.logaddexp.reduce(values))


def by_coefficient(per_term: np.ndarray, geometry: Geometry, intercept: float) -> Floats:
    """Spread values along the last axis from terms to coefficients."""
    spread = np.empty((*per_term.shape[:-1], 1 + geometry.n_columns))
    spread[..., 0], spread[..., 1:] = intercept, per_term.take(geometry.owner, axis=-1)
    return spread


def sum_models(fitter: Fitter, voters: Voters, purpose: Purpose) -> Sums:
    """Each model is a set of its own, with all of the share or none."""
    present = voters.members.astype(float)
    coef, variance, extras, shift_variance = voters.estimates
    if purpose.shifts_to_mean:
        coef, variance = coef.copy(), variance.copy()
        coef[:, 0, 0] += fitter.family.mean_shift(extras)
        variance[:, 0, 0] += shift_variance
    return _pool(fitter.geometry, voters.log_weights, present, 1 - present, coef, variance)


def merge(geometry: Geometry, parts: Sequence[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    return _pool(geometry, *(np.array(column) for column in zip(*parts, strict=True)))


def full_average(sums: Sums, geometry: Geometry) -> tuple[Floats, Floats]:
    """Mean and variance with a coefficient of zero in the models that lack its term."""
    present = by_coefficient(sums.present, geometry, 1.0)
    absent = by_coefficient(sums.absent, geometry, 0.0)
    variance = np.where(
        (present > NEGLIGIBLE_WEIGHT) | np.isfinite(sums.variance), sums.variance, 0.0
    )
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
    weights = np.exp(log_weights - log_weight) if log_weight > -np.inf else np.zeros(len(present))
    shares = (weights[:, None] * by_coefficient(present, geometry, 1.0))[:, None, :]
    shares /= np.maximum(shares.sum(axis=0), TINY**3)
    mean = (shares * means).sum(axis=0)
    spread = np.where((shares > NEGLIGIBLE_WEIGHT) | np.isfinite(variances), variances, 0.0)
    variance = (shares * (spread + (means - mean) ** 2)).sum(axis=0)
    return Sums(log_weight, weights @ present, weights @ absent, mean, variance)
