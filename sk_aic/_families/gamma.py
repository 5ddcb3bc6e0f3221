"""Positive numbers whose standard deviation is proportional to their mean, with the log link."""

from typing import Any

import numpy as np
from sklearn.linear_model import GammaRegressor

from sk_aic._families.base import DENSITIES, Family, NewtonFamily
from sk_aic._families.likelihood import (
    Cells,
    DispersedLikelihood,
    Likelihood,
    Point,
    cells_of_rates,
)
from sk_aic._families.links import LOG
from sk_aic._families.response import Response, Target, Weights, read_positive
from sk_aic._families.special import stirling_remainder
from sk_aic._types import Floats

_MOST_STEPS = 10
_LAST_STEP = 1e-5  # relative, in the shape; after it the error is its square


class Gamma(NewtonFamily):
    name, label = "gamma", "Gamma"
    link, scale, ratio = LOG, "log scale", "ratio of means"
    measure = DENSITIES
    dispersions = ("shape",)
    has_scale = is_positive = True

    def read(self, target: Target) -> Response:
        return read_positive(target, self.name)

    def named_by(self, estimator: Any) -> Family | None:
        return self if isinstance(estimator, GammaRegressor) else None

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return GammaLikelihood(response.values, weights)


class GammaLikelihood(DispersedLikelihood):
    works_in_single_precision = True

    def __init__(self, y: Floats, weights: Weights) -> None:
        self.log_y = np.log(y)
        super().__init__(y, weights, np.ones(len(y)), self.log_y)
        # A precision weight multiplies its row's shape; a frequency weight repeats the row.
        self.multiples, self.counts = np.ones(1), weights.values.sum(keepdims=True)
        if weights.are_precisions:
            self.multiples, self.counts = np.unique(weights.values, return_counts=True)
        self.constant = weights.repeats @ self.log_y

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        gap = self.log_y - eta
        residual = np.expm1(gap)
        loss = 2 * (residual - gap)[:, 0] @ self.weights
        curvature = self._weighted(np.exp(gap))
        return Point(loss, self._weighted(residual), curvature)

    def start(self, offset: Floats) -> Floats:
        gap = self.log_y - offset
        return np.log([np.average(np.exp(gap - gap.max()), weights=self.weights)]) + gap.max()

    def information(self, eta: Floats, extras: Floats) -> Point:
        """The expected one."""
        curvature = np.broadcast_to(self.weights, eta.shape)
        return Point(np.zeros(len(eta)), curvature, curvature)

    def variance_scale(self, eta: Floats, loss: Floats, residual_df: Floats) -> Floats:
        """Pearson's dispersion, as in R."""
        pearson = np.expm1(self.log_y - eta[:, 0]) ** 2 @ self.weights
        return pearson * (loss > self.exact_loss) / residual_df

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return self.profile(loss)[1][:, None]

    def cells(self, extras: Floats) -> Cells:
        """The deviance is that of a count of 1 with the mean y / μ."""
        return cells_of_rates(self.weights, np.log(self.weights) + self.log_y, sign=-1.0)

    def profile(self, loss: Floats) -> tuple[Floats, Floats]:
        """By Newton's method on a convex, falling score, from below its root or close to it."""
        loss = np.maximum(loss, self.exact_loss)
        shape = self.n / loss
        if self.multiples.tolist() == [1.0]:  # Minka's approximation
            gap = 0.5 / shape
            shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
            shape = shape.clip(0.5 / gap, 1 / gap)  # where the root lies
        for _ in range(_MOST_STEPS):
            _, slope, bend = stirling_remainder(shape[:, None] * self.multiples)
            score = 0.5 * self.n / shape - slope @ (self.counts * self.multiples) - loss / 2
            fall = 0.5 * self.n / shape**2 + bend @ (self.counts * self.multiples**2)
            shape = shape + (step := score / fall)
            if not (np.abs(step) > _LAST_STEP * shape).any():
                break
        shapes = shape[:, None] * self.multiples
        per_row = 0.5 * np.log(shapes / (2 * np.pi)) - stirling_remainder(shapes)[0]
        return per_row @ self.counts - shape * loss / 2 - self.constant, shape
