"""Joins the families' sums into weights, importance and averaged coefficients."""

from typing import NamedTuple

import numpy as np

from sk_aic._fitters.base import Fitter
from sk_aic._inference.sums import Sampled, Weighed, full_average, log_sum_exp, merge
from sk_aic._types import Floats


class Averages(NamedTuple):
    log_total: float  # log Σ exp(−score / 2) over all candidates of all families
    importance: Floats
    importance_error: Floats
    weight_error: float
    is_exact: bool
    full: tuple[Floats, Floats]  # mean and variance, laid out as in `Estimates`
    conditional: tuple[Floats, Floats]


def combine(fitters: list[Fitter], weighed: list[Weighed | None], selected: Fitter) -> Averages:
    """Coefficients are averaged over the families that share the selected model's link."""
    pairs = [(fitter, part) for fitter, part in zip(fitters, weighed, strict=True) if part]
    parts = [part for _, part in pairs]
    alike = [part.sums for fitter, part in pairs if fitter.family.link == selected.family.link]
    sums = merge(selected.geometry, alike)
    log_weights = np.array([part.sums.log_weight for part in parts])
    log_total = log_sum_exp(log_weights)
    shares = np.exp(log_weights - log_total)
    own = [part.sampled or Sampled(part.sums.present, 0 * part.sums.present, 0.0) for part in parts]
    importance = np.minimum(shares @ [part.importance for part in own], 1.0)
    is_exact, conditional = not any(part.sampled for part in parts), (sums.mean, sums.variance)
    errors = np.zeros(len(importance)), 0.0
    if not is_exact:
        errors = _monte_carlo_errors(own, shares, importance)
        is_unseen = (sums.mean == 0) & (sums.variance == 0)  # no draw held its term
        conditional = (
            np.where(is_unseen, np.nan, sums.mean),
            np.where(is_unseen, np.nan, sums.variance),
        )
    full = full_average(sums, selected.geometry)
    return Averages(log_total, importance, *errors, is_exact, full, conditional)


def _monte_carlo_errors(
    parts: list[Sampled], shares: Floats, importance: Floats
) -> tuple[Floats, float]:
    """Of the importance and of the weights. An error in a family's total shifts both."""
    variances = [
        part.importance_error**2 + (part.weight_error * (part.importance - importance)) ** 2
        for part in parts
    ]
    weight_error = np.linalg.norm(shares * [part.weight_error for part in parts])
    return np.sqrt(shares**2 @ variances), float(weight_error)
