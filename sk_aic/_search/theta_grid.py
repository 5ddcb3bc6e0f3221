"""Reduces a bound on the negative binomial, whose θ is free, to bounds at a few fixed θ.

At a fixed θ, the loss is that of a binomial with y successes and θ failures in each row, plus a
term C(θ) that is free of the means. The intercept absorbs log θ, so the binomial part is a
minimum of functions that are linear in θ, and is concave. Between two grid points a and b, any
model's loss is therefore at least the smaller of its losses at a and at b, less the most that the
convex C falls below its chord. C'' falls with θ, so that is at most C''(a) (b − a)² / 8.

The grid ends where the node's largest model is past the limit. Like the fits themselves, this
takes that model's likelihood to have no other peak in θ than one at the Poisson limit.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._families.likelihoods import Likelihood, NegativeBinomial
from sk_aic._fitters.maximum_likelihood import Anchor, GeneralisedLinear
from sk_aic._fitters.newton import Start, maximise
from sk_aic._linalg.batches import OwnColumns
from sk_aic._types import Flags, Floats

_LEAST_SAG = 0.1  # of C below its chord, next to the best θ ...
_SAG_SHARE = 0.2  # ... and further out, as a share of the loss that the distance already costs
_MOST_POINTS = 60  # on each side


class View(NamedTuple):
    """Every wanted model has a loss of at least `constant` plus its loss in one of the views."""

    likelihood: Likelihood
    offset: Floats | None
    constant: float


def theta_views(scorer: GeneralisedLinear, active: Flags, limit: float) -> list[View]:
    """For the models within `active` whose loss is at most `limit`, with the best θ first.

    Empty if their θ cannot be confined, as near the Poisson limit, or if there are none.
    """
    likelihood, anchor = scorer.likelihood, scorer.anchor(active)
    assert isinstance(likelihood, NegativeBinomial)
    if anchor is None or not scorer.setting.intercept:
        return []
    if not anchor.loss <= limit < scorer.poisson_bound(active):
        return []
    eta = scorer.linear_predictor(anchor.coef)
    below, above = (_march(likelihood, eta, anchor, limit, way) for way in (-1, 1))
    if not below or not above:
        return []
    grid = np.array([*below[::-1], anchor.log_theta, *above])
    sags = np.pad(_convexity(likelihood, grid[:-1]) * np.expm1(np.diff(grid)) ** 2 / 8, 1)
    saturated = likelihood.saturated_loss(grid)
    constants = saturated - 1.001 * np.maximum(sags[:-1], sags[1:])
    offset = np.zeros(scorer.n_rows) if scorer.offset is None else scorer.offset
    views = [
        View(likelihood.at_theta(log_theta), offset - log_theta, constant)
        for log_theta, constant in zip(grid, constants, strict=True)
    ]
    columns = np.append(True, active)
    X, coef = scorer.columns[columns], anchor.coef[:, columns]
    if not all(saturated[end] + _least_loss(views[end], X, coef) > limit for end in (0, -1)):
        return []
    return [views[point] for point in np.abs(grid - anchor.log_theta).argsort()]


def _march(
    likelihood: NegativeBinomial, eta: Floats, anchor: Anchor, limit: float, way: int
) -> list[float]:
    """Values of log θ, away from the anchor's until its loss seems safely past the limit."""
    points, log_theta, excess = [], np.array([anchor.log_theta]), 0.0
    for _ in range(_MOST_POINTS):
        sag = _LEAST_SAG + _SAG_SHARE * excess
        log_theta = log_theta + way * np.log1p(np.sqrt(8 * sag / _convexity(likelihood, log_theta)))
        points.append(float(log_theta[0]))
        excess = max(likelihood.evaluate(eta[None], log_theta).loss[0] - anchor.loss, 0.0)
        if excess > 1.2 * (limit - anchor.loss) + 1:
            return points
    return []


def _convexity(likelihood: NegativeBinomial, log_theta: Floats) -> Floats:
    """θ² C''(θ)."""
    _, slope, bend = likelihood.ways(log_theta)
    return 2 * (slope - bend)


def _least_loss(view: View, X: Floats, coef: Floats) -> float:
    start = Start(coef[None], np.zeros(1))
    fit = maximise(view.likelihood, OwnColumns(X[None]), view.offset, start, start)
    return float(fit.loss[0]) if fit.converged[0] else -np.inf
