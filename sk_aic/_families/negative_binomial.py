"""Counts with the variance `μ + μ² / θ`, and the log link.

A row is y successes and θ failures at the odds `μ / θ`. Its deviance, twice the integral of
`θ (y − t) / (t (θ + t))` from μ to y, is concave and rising in θ. The rest is free of μ.
"""

import numpy as np
from scipy.special import gammaln, xlog1py

from sk_aic._families.counts import AtZero, CountLikelihood, PlainCountFamily
from sk_aic._families.likelihood import (
    CONVERGED_GAIN,
    LOSS_ROUNDING,
    Cells,
    Extra,
    InExtras,
    Point,
    SplitLikelihood,
)
from sk_aic._families.response import Response, Weights
from sk_aic._families.special import log_poisson_peak, log_ways
from sk_aic._types import Floats, Ints

_HUGE_COUNT = 1e4  # times one of these, a difference of logarithms would have too few digits
_FEW_STEPS = 200  # up to this count, a plain product is quicker than Stirling's series
_SETTLED_STEP = 1e-6  # in the null model's intercept; the deviance is off by its square


class NegativeBinomial(PlainCountFamily):
    name, label = "negative_binomial", "negative binomial"
    dispersions = ("theta",)

    def likelihood(self, response: Response, weights: Weights) -> CountLikelihood:
        return NegativeBinomialLikelihood(response.values, weights.values)


class NegativeBinomialLikelihood(CountLikelihood, SplitLikelihood):
    """The loss is −2 log L."""

    n_nuisance = 1
    boundaries = ("Poisson limit",)
    reuses_hessian = False
    cost = 8.0
    steps: tuple[Ints, Floats] | None = None  # each j below the top count, and the rows above it

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.weighted_y = weights * y
        self.values, which = np.unique(y[y > 0], return_inverse=True)
        self.counts = np.bincount(which, weights[y > 0])
        self.peaks = float(self.counts @ log_poisson_peak(self.values))
        self.noise += 3 * LOSS_ROUNDING * weights @ np.minimum(y, 1e6)
        if self.values[-1] <= _FEW_STEPS:
            exceeding = np.bincount(self.values.astype(int), self.counts)[:0:-1].cumsum()[::-1]
            self.steps = np.arange(len(exceeding)), exceeding
            self.peaks = -float(self.counts @ gammaln(self.values + 1))
        limit = np.log((self.weighted_y.sum() + 1) / CONVERGED_GAIN)
        self.extras = (Extra(0.0, limit=limit, far=np.log(30 * self.values[-1])),)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        log_theta = extras[:, 0]
        theta = np.exp(log_theta)
        z = eta[:, 0] - extras.astype(eta.dtype)
        odds = np.exp(z)
        total = 1 + odds
        rest = 1 / total
        growth = np.log(total) + (odds - (total - 1)) * rest  # log1p, only quicker
        share = np.multiply(odds, rest, out=odds)
        successes, failures = self.y * rest, theta[:, None].astype(eta.dtype) * share
        residual = self._weighted(successes - failures)
        curvature = self._weighted(successes * share + failures * rest)
        lack = np.logaddexp(0, -z) if self.values[-1] > _HUGE_COUNT else growth - z

        ways, slope, bend = self._ways(log_theta)
        spent, ones = theta * (growth @ self.weights), np.ones_like(self.weights)
        slope += -spent - residual @ ones
        bend += -spent + 2 * (failures @ self.weights) - curvature @ ones
        in_theta = InExtras(slope[:, None], -bend[:, None, None], (share * residual)[:, None])
        loss = 2 * (spent + lack @ self.weighted_y - ways)
        return Point(loss, residual[:, None], curvature[:, None], in_theta)

    def curvature_slopes(self, eta: Floats, extras: Floats) -> Floats:
        in_eta, theta = -np.tanh((eta[:, 0] - extras) / 2), np.exp(extras)
        return np.stack([in_eta, theta / (self.y + theta) - in_eta], axis=1)

    def at_zero(self, eta: Floats, extras: Floats) -> AtZero:
        theta, odds = np.exp(extras), np.exp(eta - extras)
        value, share = -theta * np.log1p(odds), odds / (1 + odds)
        in_eta, mixed = -theta * share, -theta * share * share
        bends = [[in_eta * (1 - share), mixed], [mixed, value - in_eta - mixed]]
        return AtZero(value, [in_eta, value - in_eta], bends)

    def information(self, eta: Floats, extras: Floats) -> Point:
        """The expected one, with θ held."""
        curvature = self._weighted(1 / (np.exp(-eta) + np.exp(-extras)[:, None]))
        return Point(np.zeros(len(eta)), curvature, curvature)

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return np.where(self.at_boundary(extras), np.inf, np.exp(extras))

    def known(self, log_theta: Floats) -> Floats:
        """The loss with each mean at its count."""
        theta, y = np.exp(log_theta)[:, None], self.values
        spent = y * np.log1p(theta / y) + theta * np.log1p(y / theta)
        return 2 * (spent @ self.counts - self._ways(log_theta)[0])

    def cells(self, extras: Floats) -> Cells:
        counts = np.array([np.exp(extras[0]) * self.weights, self.weighted_y])
        return Cells(counts, -extras[0], constant=self.known(extras)[0])

    def explained(
        self, loss: Floats, extras: Floats, null_loss: float, null_eta: Floats, intercept: bool
    ) -> Floats:
        """Both deviances are at the model's own θ."""
        y, weights, eta = self.y, self.weights, null_eta[0]
        if np.ptp(eta) == 0:  # rows with the same count are alike, and θ does not move the mean
            y, weights = np.append(0, self.values), np.append(weights @ (y == 0), self.counts)
            eta, intercept = eta[:1], False
        theta, mean = np.exp(extras), np.exp(eta)
        for _ in range(30 * intercept):
            rest = theta / (mean + theta)
            step = ((y - mean) * rest) @ weights / ((mean * rest) @ weights)
            mean = mean * np.exp(step.clip(-1, 1))[:, None]
            if np.abs(step).max() < _SETTLED_STEP:
                break
        spread = theta * np.log1p((y - mean) / (mean + theta))
        null = 2 * (xlog1py(y, theta * (y - mean) / (mean * (y + theta))) - spread) @ weights
        return np.where(null > self.noise, 1 - (loss - self.known(extras[:, 0])) / null, 0.0)

    def _ways(self, log_theta: Floats) -> list[Floats]:
        """The part of log L that is free of the means, and its two derivatives in log θ."""
        theta = np.exp(log_theta)[:, None]
        if self.steps is not None:  # Γ(y + θ) / Γ(θ) is the product of θ + j, for j below y
            steps, rows = self.steps
            total = theta + steps
            share = theta / total
            return [np.log(total) @ rows + self.peaks, share @ rows, (share * steps / total) @ rows]
        value, slope, bend = log_ways(self.values.astype(float), theta)
        return [value @ self.counts + self.peaks, slope @ self.counts, bend @ self.counts]
