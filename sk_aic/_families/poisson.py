"""Counts whose variance is their mean, with the log link."""

from typing import Any

import numpy as np
from sklearn.linear_model import PoissonRegressor

from sk_aic._families.base import Family
from sk_aic._families.counts import AtZero, CountLikelihood, PlainCountFamily
from sk_aic._families.likelihood import LOSS_ROUNDING, Cells, Point, cells_of_rates
from sk_aic._families.response import Response, Target, Weights, is_whole, read_amounts
from sk_aic._families.special import log_poisson_peak
from sk_aic._types import Floats


class Poisson(PlainCountFamily):
    name, label = "poisson", "Poisson"
    is_overdispersible, wider_advice = True, ', or family="negative_binomial"'

    def __init__(self, takes_fractions: bool = False) -> None:
        self.takes_fractions = takes_fractions

    def named_by(self, estimator: Any) -> Family | None:
        """scikit-learn's own estimator takes fractions, and its checks rely on that."""
        return Poisson(takes_fractions=True) if isinstance(estimator, PoissonRegressor) else None

    def read(self, target: Target) -> Response:
        response = read_amounts(target, self.name, "count")
        if is_whole(response.values) or not self.takes_fractions:
            return super().read(target)
        return response._replace(
            warning="y holds fractional counts, which have no Poisson likelihood, so the AIC "
            "depends on the units of y. For rates, pass the counts and the log exposure as offset."
        )

    def likelihood(self, response: Response, weights: Weights) -> CountLikelihood:
        return PoissonLikelihood(response.values, weights.values)


class PoissonLikelihood(CountLikelihood):
    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.log_y = np.log(np.where(y > 0, y, 1.0))
        self.saturated = np.dot(weights[y > 0], log_poisson_peak(y[y > 0]))
        self.noise += LOSS_ROUNDING / 10 * weights @ (y * (1 + self.log_y))

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        mean = np.exp(eta)
        residual = self.y - mean
        loss = 2 * (self.y * (self.log_y - eta) - residual)[:, 0] @ self.weights
        return Point(loss, self._weighted(residual), self._weighted(mean))

    def curvature_slopes(self, eta: Floats, extras: Floats) -> Floats:
        return np.ones_like(eta)

    def at_zero(self, eta: Floats, extras: Floats) -> AtZero:
        value = -np.exp(eta)
        return AtZero(value, [value], [[value]])

    def cells(self, extras: Floats) -> Cells:
        return cells_of_rates(self.weights * self.y, np.log(self.weights))
