"""Zeros and positive amounts with the variance `φ μᵖ`, 1 < p < 2, and the log link.

Each y is the sum of a Poisson number of Gamma amounts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, logsumexp
from sklearn.linear_model import TweedieRegressor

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
from sk_aic._linalg.batches import Batch
from sk_aic._types import Floats

POWERS = (1.01, 1.99)  # nearer to 1 the density is a comb, and nearer to 2 no zero can occur
_POWER_ERROR = 1e-5  # which moves −2 log L by about n times its square
_SETTLED_STEP = 1e-7  # in log φ, likewise
_N_SUMMANDS = 64  # which span nine standard deviations of the number of amounts, on each side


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
        best = minimize_scalar(
            lambda p: deviance(Tweedie(p)), bounds=POWERS, options={"xatol": _POWER_ERROR}
        )
        return Tweedie(float(best.x))

    def constants(self) -> dict[str, float]:
        return {"power": self.power}

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return TweedieLikelihood(response.values, weights, self.power, self.is_estimated)


class TweedieLikelihood(DispersedLikelihood):
    cost = 3.0

    def __init__(self, y: Floats, weights: Weights, power: float, is_estimated: bool) -> None:
        self.power, self.n_nuisance, positive = power, 1 + is_estimated, y > 0
        self.log_y, self.sizes = np.log(np.where(positive, y, 1.0)), y ** (2 - power)
        super().__init__(y, weights, self.sizes, self.log_y)
        # A row's mean number of amounts, at μ = y, is its rate over φ.
        rates = self.sizes * weights.values / weights.repeats / (2 - power)
        self.log_rates, which = np.unique(np.log(rates[positive]), return_inverse=True)
        self.counts = np.bincount(which, weights.repeats[positive])
        self.constant, self.peak = weights.repeats @ self.log_y, _peak_spline(power)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        rising, falling = 2 - self.power, 1 - self.power
        gap = eta - self.log_y
        up, down = np.expm1(rising * gap), np.expm1(falling * gap) * (self.y > 0)
        zeros, sizes = self.y == 0, np.where(self.y > 0, self.sizes, 1.0) * self.weights
        loss = 2 * ((up + zeros) / rising - down / falling)[:, 0] @ sizes
        np.add(up, 1, out=gap)
        residual = np.where(zeros, -np.exp(rising * eta), down - up)
        curvature = np.where(zeros, -rising * residual, rising * gap - falling * (down + 1))
        return Point(loss, residual * sizes, curvature * sizes)

    def start(self, offset: Floats) -> Floats:
        return log_mean_start(self.y, self.weights, offset)

    def variance_scale(self, eta: Floats, loss: Floats, residual_df: float) -> Floats:
        return 1 / self.profile(loss)[1]

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return 1 / self.profile(loss)[1][:, None]

    def bias_residual(self, eta: Floats, point: Point, batch: Batch, covariance: Floats) -> Floats:
        expected = point._replace(curvature=self._weighted(np.exp((2 - self.power) * eta)))
        information = batch.weigh(expected.curvature)[:, 0]
        scale = 1 / self.profile(point.loss)[1][:, None, None]
        return scale * half_leverage(expected, batch, np.linalg.inv(information))

    def profile(self, loss: Floats) -> tuple[Floats, Floats]:
        """By Newton's method in log(1 / φ). The peaks' sum is concave, but for a comb's teeth."""
        loss = np.maximum(loss, self.exact_loss)
        log_precision = np.log(self.counts.sum() / loss)
        for _ in range(50):
            at, spent = log_precision[:, None] + self.log_rates, np.exp(log_precision) * loss / 2
            slope, bend = (self.peak(at, order) @ self.counts - spent for order in (1, 2))
            step = (slope / np.maximum(-bend, spent)).clip(-1, 1)
            if np.abs(step).max(initial=0) < _SETTLED_STEP:
                break
            log_precision += step
        return self.peak(at) @ self.counts - spent - self.constant, np.exp(log_precision)


def _peak_spline(power: float) -> CubicSpline:
    """log(y · density) at μ = y. It depends on the log of the mean number of amounts alone."""
    shape = (2 - power) / (power - 1)
    teeth = np.log(np.arange(0.02, 2 / (power - 1), 0.02))  # resolves the comb
    middle = np.union1d(np.arange(-8, 6, 0.02), teeth[teeth > 0] + 1e-4)
    log_rate = np.concatenate([np.arange(-100, -8.1, 0.25), middle, np.arange(6.25, 150, 0.25)])
    rate = np.exp(np.minimum(log_rate, 10))[:, None]  # past that, a series takes over
    stride = np.maximum(np.sqrt(rate * (power - 1)) // 1.3, 1)
    counts = np.maximum(rate.round() - stride * (_N_SUMMANDS // 2 - 4), 1) + stride * np.arange(
        _N_SUMMANDS
    )
    summands = counts * (np.log(rate) + shape * np.log(rate * shape)) - rate * (1 + shape)
    summands -= gammaln(counts + 1) + gammaln(counts * shape)
    peak = logsumexp(summands, axis=1) + np.log(stride[:, 0])
    normal = 0.5 * (log_rate + np.log((2 - power) / (2 * np.pi)))
    series = normal - power * (3 - power) / (24 * (2 - power)) * np.exp(-np.maximum(log_rate, 10))
    return CubicSpline(log_rate, np.where(log_rate > 10, series, peak))
