"""Joins the families' sums into weights, importance and averaged coefficients."""

from typing import NamedTuple

import numpy as np

from sk_aic._fitters.base import Fitter
from sk_aic._inference.sums import Weighed, full_average, log_sum_exp, merge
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
    log_weights = np.array([part.sums.log_weight for part in parts])
    log_total = log_sum_exp(log_weights)
    shares = np.exp(log_weights - log_total)
    present = np.array([part.sums.present for part in parts])
    importance = np.minimum(shares @ present, 1.0)
    variance = sum(
        share**2 * (part.importance_error**2 + (part.weight_error * (own - importance)) ** 2)
        for share, part, own in zip(shares, parts, present, strict=True)
    )
    weight_error = float(np.linalg.norm(shares * [part.weight_error for part in parts]))
    alike = [part.sums for fitter, part in pairs if fitter.family.link == selected.family.link]
    sums = merge(selected.geometry, alike)
    is_exact = all(part.is_exact for part in parts)
    conditional = sums.mean, sums.variance
    if not is_exact:  # a term that no draw held has no conditional average
        is_unseen = (sums.mean == 0) & (sums.variance == 0)
        conditional = (
            np.where(is_unseen, np.nan, sums.mean),
            np.where(is_unseen, np.nan, sums.variance),
        )
    return Averages(
        log_total,
        importance,
        np.sqrt(variance),
        weight_error,
        is_exact,
        full_average(sums, selected.geometry),
        conditional,
    )
