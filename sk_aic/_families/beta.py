"""Proportions strictly between 0 and 1, with a logit link for the mean and one precision φ."""

import numpy as np
from scipy.special import expit, logit

from sk_aic._families.base import NewtonFamily
from sk_aic._families.likelihood import Extra, InExtras, Likelihood, Point, Restart
from sk_aic._families.links import LOGIT
from sk_aic._families.response import Response, Target, Weights, impossible, read_numbers
from sk_aic._families.special import stirling_remainder
from sk_aic._types import Floats

_EXACT_PRECISION = 1e12  # at which the spread of y is a millionth


class Beta(NewtonFamily):
    name = label = "beta"
    link, scale, ratio = LOGIT, "log odds of the mean", "odds ratio"
    dispersions = ("precision",)
    is_positive = True
    takes_precisions = False

    def read(self, target: Target) -> Response:
        response = read_numbers(target, self.name)
        if outside := response.values[(response.values <= 0) | (response.values >= 1)].tolist():
            raise impossible(
                self.name,
                f"must lie strictly between 0 and 1 but holds {outside[0]:g}. For successes out "
                'of trials, pass family="binomial".',
            )
        return response

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return BetaLikelihood(response.values, weights.values)


class BetaLikelihood(Likelihood):
    """The loss is −2 log L, and the extra is log φ."""

    n_nuisance = 1
    boundaries = ("unbounded precision",)
    is_concave = has_deviance = False
    cost = 30.0

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.sides = np.array([y, 1 - y])[:, None]
        self.constant = weights @ np.log(y * (1 - y) * np.sqrt(2 * np.pi))
        self.least_loss = 2 * self.constant - weights.sum() * np.log(_EXACT_PRECISION)
        self.mean = np.average(y, weights=weights)
        variance = np.average((y - self.mean) ** 2, weights=weights) + 1 / _EXACT_PRECISION
        start = np.log(max(self.mean * (1 - self.mean) / variance - 1, 0.1))
        self.extras = (Extra(start, 2.0, np.log(_EXACT_PRECISION)),)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        """In Stirling's form, so that a large φ cancels nothing."""
        phi, means = np.exp(extras), expit(np.array([eta[:, 0], -eta[:, 0]]))
        shapes, spread = phi * means, means[0] * means[1]
        own, whole = stirling_remainder(shapes), stirling_remainder(phi)
        gap = np.where(self.y < 0.5, means[0] - self.y, self.sides[1] - means[1])
        ratios = np.where(
            means > self.sides / 2,
            np.log1p(np.array([gap, -gap]) / self.sides),
            np.log(means / self.sides),
        )
        divergence = (shapes * ratios).sum(axis=0)
        fit = 0.5 * np.log(phi * spread) - divergence - own[0].sum(axis=0) + whole[0]
        # The derivatives of log L in each shape, with their sum φ held in the first term.
        slopes, bends = 0.5 / shapes - ratios - own[1], 0.5 / shapes**2 + own[2]
        residual = phi * spread * (slopes[0] - slopes[1])
        curvature = phi * spread * (1 + phi * spread * bends.sum(axis=0)) - residual * (
            means[1] - means[0]
        )
        drift = residual - phi * spread * (shapes[0] * bends[0] - shapes[1] * bends[1])
        slope = (shapes * slopes).sum(axis=0) - 0.5 + phi * whole[1]
        bend = (shapes**2 * bends).sum(axis=0) - 0.5 - phi**2 * whole[2] - slope
        in_phi = InExtras(
            (slope @ self.weights)[:, None],
            (bend @ self.weights)[:, None, None],
            self._weighted(drift)[:, None],
        )
        loss = 2 * (self.constant - fit @ self.weights)
        return Point(
            loss, self._weighted(residual)[:, None], self._weighted(curvature)[:, None], in_phi
        )

    def start(self, offset: Floats) -> Floats:
        return np.array([logit(self.mean) - np.average(offset, weights=self.weights)])

    def restarts(self) -> list[Restart]:
        """A loose fit of all rows, and a close one of most."""
        start = np.array([self.extras[0].start])
        return [Restart(start - 1), Restart(start + 4, target=logit(self.y))]

    def rounding(self, loss: Floats) -> Floats:
        """φ magnifies the error of the mean, and a unit of loss per row is a factor e in φ."""
        return super().rounding(loss) + self.noise * np.exp(
            np.maximum(-loss, 0) / (2 * self.weights.sum())
        )

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return np.exp(extras)
