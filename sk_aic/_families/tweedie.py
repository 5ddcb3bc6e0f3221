"""Zeros and positive amounts with the variance `φ μᵖ`, 1 < p < 2, and the log link.

Each y is the sum of a Poisson number of Gamma amounts.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.linear_model import TweedieRegressor

from sk_aic._control import OutOfTime
from sk_aic._families.base import Family, NewtonFamily
from sk_aic._families.likelihood import (
    DispersedLikelihood,
    Likelihood,
    Point,
    half_leverage,
    log_mean_start,
)
from sk_aic._families.links import LOG
from sk_aic._families.response import Response, Target, Weights, read_amounts
from sk_aic._families.tweedie_density import BestDispersion
from sk_aic._linalg.batches import Batch
from sk_aic._types import Floats

POWERS = (1.01, 1.99)  # nearer to 1 the density is a comb, and nearer to 2 no zero can occur
_POWER_ERROR = 1e-5  # which moves −2 log L by about n times its square


class Tweedie(NewtonFamily):
    name, label = "tweedie", "Tweedie"
    link, scale, ratio = LOG, "log scale", "ratio of means"
    dispersions = ("dispersion",)
    is_positive = True

    def __init__(self, power: float = np.nan, is_estimated: bool = True) -> None:
        self.power, self.is_estimated = power, is_estimated

    def read(self, target: Target) -> Response:
        return read_amounts(target, self.name, "amount")

    def named_by(self, estimator: Any) -> Family | None:
        if not isinstance(estimator, TweedieRegressor) or estimator.link == "identity":
            return None
        if estimator.link == "auto" and estimator.power <= 0:  # the identity link
            return None
        if not 1 < estimator.power < 2:
            raise ValueError(
                f"TweedieRegressor needs a power between 1 and 2, not {estimator.power:g}. For 1 "
                "pass PoissonRegressor(), and for 2 GammaRegressor()."
            )
        return Tweedie(float(estimator.power), is_estimated=False)

    def tuned(self, deviance: Callable[[NewtonFamily], float]) -> NewtonFamily:
        if not self.is_estimated:
            return self
        tried = {sum(POWERS) / 2: np.inf}

        def objective(power: float) -> float:
            tried[float(power)] = value = deviance(Tweedie(power))
            return value

        with suppress(OutOfTime):  # the search will then stop too, and say so
            minimize_scalar(objective, bounds=POWERS, options={"xatol": _POWER_ERROR})
        return Tweedie(min(tried, key=tried.__getitem__))

    def constants(self) -> dict[str, float]:
        return {"power": self.power}

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return TweedieLikelihood(response.values, weights, self.power, self.is_estimated)


class TweedieLikelihood(DispersedLikelihood):
    cost = 3.0

    def __init__(self, y: Floats, weights: Weights, power: float, is_estimated: bool) -> None:
        self.power, self.n_nuisance, self.repeats = power, 1 + is_estimated, weights.repeats
        self.is_positive, self.zeros = 1.0 * (y > 0), np.flatnonzero(y == 0)
        self.log_y = np.log(np.where(y > 0, y, 1.0))
        super().__init__(y, weights, y ** (2 - power), self.log_y)
        self.sizes = np.exp((2 - power) * self.log_y) * self.weights
        self.constant = weights.repeats @ self.log_y

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        rising, falling, gap = 2 - self.power, 1 - self.power, eta - self.log_y
        up, down = np.expm1(rising * gap), np.expm1(falling * gap)
        up[..., self.zeros], down[..., self.zeros] = np.exp(rising * eta[..., self.zeros]), 0.0
        loss = 2 * (up[:, 0] @ self.sizes / rising - down[:, 0] @ self.sizes / falling)
        curvature = rising * up - falling * down + self.is_positive
        return Point(loss, (down - up) * self.sizes, curvature * self.sizes)

    def start(self, offset: Floats) -> Floats:
        return log_mean_start(self.y, self.weights, offset)

    def variance_scale(self, eta: Floats, loss: Floats, residual_df: Floats) -> Floats:
        return 1 / self.profile(loss)[1]

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return 1 / self.profile(loss)[1][:, None]

    def bias_residual(self, eta: Floats, point: Point, batch: Batch, covariance: Floats) -> Floats:
        expected = point._replace(curvature=self._weighted(np.exp((2 - self.power) * eta)))
        covariance = np.linalg.inv(batch.weigh(expected.curvature)[:, 0]).astype(float)
        dispersion = 1 / self.profile(point.loss)[1]
        return dispersion[:, None, None] * half_leverage(expected, batch, covariance)

    def profile(self, loss: Floats) -> tuple[Floats, Floats]:
        log_likelihood, precision = self._best_dispersion(np.maximum(loss, self.exact_loss))
        return log_likelihood - self.constant, precision

    @cached_property
    def _best_dispersion(self) -> BestDispersion:
        rates, rows = self.sizes / self.repeats / (2 - self.power), self.y > 0
        return BestDispersion(self.power, rates[rows], self.repeats[rows], self.exact_loss)
