"""The likelihoods outside least squares, evaluated for many models at once.

`eta` has the shape models × linear predictors × rows. A loss is a deviance, or for the negative
binomial −2 log L itself; either way, adding a term never raises it.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from sk_aic._families.special import log_poisson_peak, log_ways, stirling_remainder
from sk_aic._types import Flags, Floats


class InTheta(NamedTuple):
    """Derivatives in log θ."""

    slope: Floats  # of log L ...
    bend: Floats  # ... and of that slope
    drift: Floats  # of the residuals
    is_far: Flags  # whether θ is so large that the counts are almost Poisson


class Point(NamedTuple):
    """Half the loss has gradient `−residual` and Hessian `curvature` in eta, row by row."""

    loss: Floats
    residual: Floats
    curvature: Floats  # models × pairs of linear predictors × rows
    in_theta: InTheta | None = None

    def take(self, rows: Flags) -> "Point":
        if rows.all():
            return self
        in_theta = self.in_theta and InTheta._make(part[rows] for part in self.in_theta)
        return Point(self.loss[rows], self.residual[rows], self.curvature[rows], in_theta)


class Likelihood(ABC):
    n_predictors = 1
    n_nuisance = 0
    has_theta = False
    saturated = 0.0  # the log-likelihood at a loss of zero

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.y, self.weights = y, weights
        self.is_weighted = bool((weights != 1).any())
        self.noise = 1e-14 * weights.sum()  # rounding error of a loss near zero

    @abstractmethod
    def evaluate(self, eta: Floats, log_theta: Floats) -> Point: ...

    @abstractmethod
    def start(self, offset: Floats) -> Floats:
        """Intercepts that fit about as well as any."""

    def shrinkage(self, eta: Floats) -> Floats:
        """For one model, cells × linear predictors × rows: the share of a cell's fitted mass
        that a unit move in eta takes away, to first order. There is no such form with a free θ."""
        raise NotImplementedError

    def information(self, eta: Floats, log_theta: Floats) -> Floats:
        """The expected curvature."""
        return self.evaluate(eta, log_theta).curvature

    def in_single_precision(self) -> "Likelihood":
        """A copy for an `eta` of that precision."""
        rough = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(rough, name, value.astype(np.float32))
        return rough

    def rounding(self, loss: Floats) -> Floats:
        """Losses this close cannot be told apart."""
        return 1e-13 * loss + self.noise

    def tolerance(self, loss: Floats) -> Floats | float:
        """A fit has converged when Newton's step promises less than this."""
        return 1e-10 + self.noise / 100

    def log_likelihood(self, loss: Floats) -> Floats:
        return self.saturated - loss / 2

    def loss_at(self, log_likelihood: Floats) -> Floats:
        """The inverse of `log_likelihood`."""
        return 2 * (self.saturated - log_likelihood)

    def loss_scale(self, loss: float) -> float:
        """The rise in −2 log L for each unit of loss."""
        return 1.0

    def _weighted(self, values: Floats) -> Floats:
        if self.is_weighted:
            values *= self.weights
        return values


class Binomial(Likelihood):
    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        # Each row is written from its rarer side, so that a sure prediction cancels nothing.
        self.sign, self.rarer = np.where(y > 0.5, -1.0, 1.0), np.minimum(y, 1 - y)
        self.has_proportions = bool(self.rarer.any())
        self.entropy = 0.0
        if self.has_proportions:
            self.entropy = -weights @ (xlogy(y, y) + xlogy(1 - y, 1 - y))
            ways = gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)
            self.saturated = ways.sum() - self.entropy

    def evaluate(self, eta: Floats, log_theta: Floats) -> Point:
        z = eta * self.sign
        odds = np.minimum(z, 500.0)
        np.exp(odds, out=odds)
        total = odds + 1
        softplus = np.log(total)
        loss = np.maximum(softplus, z, out=softplus)[:, 0] @ self.weights
        miss = np.divide(odds, total, out=odds)
        curvature = np.divide(miss, total, out=total)
        if self.has_proportions:
            loss -= z[:, 0] @ (self.weights * self.rarer) + self.entropy
            miss -= self.rarer
        miss *= -self.sign * self.weights
        return Point(2 * loss, miss, self._weighted(curvature))

    def start(self, offset: Floats) -> Floats:
        mean = np.average(self.y, weights=self.weights)
        return np.array([np.log(mean / (1 - mean)) - np.average(offset, weights=self.weights)])

    def shrinkage(self, eta: Floats) -> Floats:
        mean = 0.5 + 0.5 * np.tanh(eta / 2)
        return np.array([mean - 1, mean])


class Multinomial(Likelihood):
    """`y` holds class numbers. Class 0 is the reference, with a linear predictor of zero."""

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.n_predictors = int(y.max())
        self.indicators = (y == np.arange(self.n_predictors + 1)[:, None]).astype(float)

    def evaluate(self, eta: Floats, log_theta: Floats) -> Point:
        log_shares = log_softmax(eta)
        loss = -2 * log_shares.reshape(len(eta), -1) @ (self.indicators * self.weights).ravel()
        shares = np.exp(log_shares)
        others = 1 - np.eye(self.n_predictors + 1, dtype=eta.dtype)[1:]
        rest = others @ shares  # 1 − share would cancel
        shares = shares[:, 1:]
        curvature = -shares[:, :, None] * shares[:, None]
        curvature = curvature.reshape(len(eta), -1, eta.shape[2])
        curvature[:, :: self.n_predictors + 1] = shares * rest
        residual = np.where(self.indicators[1:], rest, -shares)
        return Point(loss, self._weighted(residual), self._weighted(curvature))

    def start(self, offset: Floats) -> Floats:
        log_counts = np.log(self.indicators @ self.weights)
        return log_counts[1:] - log_counts[0]

    def shrinkage(self, eta: Floats) -> Floats:
        shares = np.exp(log_softmax(eta[None])[0, 1:])
        return shares - np.eye(self.n_predictors + 1)[:, 1:, None]


class Poisson(Likelihood):
    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.log_y = np.log(np.where(y > 0, y, 1.0))
        self.saturated = np.dot(weights[y > 0], log_poisson_peak(y[y > 0]))
        self.noise += 1e-15 * weights @ (y * (1 + self.log_y))

    def evaluate(self, eta: Floats, log_theta: Floats) -> Point:
        mean = np.exp(eta)
        residual = self.y - mean
        loss = 2 * (self.y * (self.log_y - eta) - residual)[:, 0] @ self.weights
        return Point(loss, self._weighted(residual), self._weighted(mean))

    def start(self, offset: Floats) -> Floats:
        exposure = self.weights @ np.exp(offset - offset.max())
        return np.array([np.log(self.weights @ self.y / exposure) - offset.max()])

    def shrinkage(self, eta: Floats) -> Floats:
        return -np.ones_like(eta)[None]


class NegativeBinomial(Likelihood):
    """The variance is `μ + μ² / θ`. A row is y successes and θ failures at the odds `μ / θ`."""

    n_nuisance = 1
    has_theta = True

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.poisson, self.weighted_y = Poisson(y, weights), weights * y
        self.values, which = np.unique(y[y > 0], return_inverse=True)
        self.counts = np.bincount(which, weights[y > 0])
        self.noise += 1e-14 * weights @ np.minimum(y, 1e6)

    def evaluate(self, eta: Floats, log_theta: Floats) -> Point:
        theta = np.exp(log_theta)
        z = eta[:, 0] - log_theta[:, None].astype(eta.dtype)
        odds = np.exp(z)
        total = 1 + odds
        rest = 1 / total
        growth = np.log(total) + (odds - (total - 1)) * rest  # log1p, only quicker
        share = np.multiply(odds, rest, out=odds)
        successes, failures = self.y * rest, theta[:, None].astype(eta.dtype) * share
        residual = self._weighted(successes - failures)
        curvature = self._weighted(successes * share + failures * rest)
        # Times a huge count, the difference would have too few digits.
        lack = np.logaddexp(0, -z) if self.values[-1] > 1e4 else growth - z

        ways, slope, bend = self.ways(log_theta)
        spent, ones = theta * (growth @ self.weights), np.ones_like(self.weights)
        fit = ways - spent - lack @ self.weighted_y
        slope += -spent - residual @ ones
        bend += -spent + 2 * (failures @ self.weights) - curvature @ ones
        in_theta = InTheta(slope, bend, (share * residual)[:, None], theta > 30 * self.values[-1])
        return Point(-2 * fit, residual[:, None], curvature[:, None], in_theta)

    def ways(self, log_theta: Floats) -> list[Floats]:
        """The part of log L that is free of the means, and its two derivatives in log θ."""
        value, slope, bend = log_ways(self.values.astype(float), np.exp(log_theta)[:, None])
        return [
            value @ self.counts + self.poisson.saturated,
            slope @ self.counts,
            bend @ self.counts,
        ]

    def start(self, offset: Floats) -> Floats:
        return self.poisson.start(offset)

    def information(self, eta: Floats, log_theta: Floats) -> Floats:
        return self._weighted(1 / (np.exp(-eta) + np.exp(-log_theta)[:, None, None]))

    def at_theta(self, log_theta: float) -> Binomial:
        """Its loss at `eta − log θ` is the deviance."""
        trials = self.y + np.exp(log_theta)
        return Binomial(self.y / trials, self.weights * trials)

    def saturated_loss(self, log_theta: Floats) -> Floats:
        """With each mean at its count. A deviance is measured from here, at the same θ."""
        theta, y = np.exp(log_theta)[:, None], self.values
        spent = y * np.log1p(theta / y) + theta * np.log1p(y / theta)
        return 2 * (spent @ self.counts - self.ways(log_theta)[0])

    def null_deviance(self, eta: Floats, log_theta: Floats, intercept: bool) -> Floats:
        """At each θ. `eta` is the null model's at its own θ, and moves with the intercept."""
        y, weights = self.y, self.weights
        if np.ptp(eta) == 0:  # rows with the same count are alike, and θ does not move the mean
            y, weights = np.append(0, self.values), np.append(weights @ (y == 0), self.counts)
            eta, intercept = eta[:1], False
        theta, mean = np.exp(log_theta)[:, None], np.exp(eta)
        for _ in range(30 * intercept):
            rest = theta / (mean + theta)
            step = ((y - mean) * rest) @ weights / ((mean * rest) @ weights)
            mean = mean * np.exp(step.clip(-1, 1))[:, None]
            if np.abs(step).max() < 1e-6:
                break
        spread = theta * np.log1p((y - mean) / (mean + theta))
        return 2 * (xlog1py(y, theta * (y - mean) / (mean * (y + theta))) - spread) @ weights


class Gamma(Likelihood):
    """The deviance does not involve the shape, and alone decides its maximum likelihood."""

    n_nuisance = 1

    def __init__(self, y: Floats, weights: Floats, precision: bool) -> None:
        super().__init__(y, weights)
        self.log_y = np.log(y)
        # A precision weight multiplies its row's shape; a frequency weight repeats the row.
        self.multiples, self.counts = np.ones(1), weights.sum(keepdims=True)
        if precision:
            self.multiples, self.counts = np.unique(weights, return_counts=True)
        self.constant = self.log_y.sum() if precision else weights @ self.log_y
        self.floor = weights.sum() * 1e-24  # a smaller deviance is an exact fit
        self.noise, self.magnitude = self.floor, np.sqrt(weights @ (1 + self.log_y**2))

    def evaluate(self, eta: Floats, log_theta: Floats) -> Point:
        gap = self.log_y - eta
        residual = np.expm1(gap)
        loss = 2 * (residual - gap)[:, 0] @ self.weights
        curvature = self._weighted(np.exp(gap))
        return Point(loss, self._weighted(residual), curvature)

    def start(self, offset: Floats) -> Floats:
        gap = self.log_y - offset
        return np.log([np.average(np.exp(gap - gap.max()), weights=self.weights)]) + gap.max()

    def shrinkage(self, eta: Floats) -> Floats:
        return np.ones_like(eta)[None]

    def information(self, eta: Floats, log_theta: Floats) -> Floats:
        return np.broadcast_to(self.weights, eta.shape)

    def rounding(self, loss: Floats) -> Floats:
        """A close fit leaves few digits in `log y − eta`."""
        return super().rounding(loss) + 1e-14 * self.magnitude * np.sqrt(loss)

    def tolerance(self, loss: Floats) -> Floats:
        return loss * (1e-10 / self.counts.sum() + 1e-16) + self.floor / 100

    def shape(self, loss: Floats) -> Floats:
        """Newton's method, from a start below the root of a convex, falling score."""
        n = self.counts.sum()
        shape = n / loss
        for _ in range(7):
            _, slope, bend = stirling_remainder(shape[:, None] * self.multiples)
            score = 0.5 * n / shape - slope @ (self.counts * self.multiples) - loss / 2
            shape = shape + score / (0.5 * n / shape**2 + bend @ (self.counts * self.multiples**2))
        return shape

    def log_likelihood(self, loss: Floats) -> Floats:
        return self._profile(np.maximum(loss, self.floor))[0]

    def loss_at(self, log_likelihood: Floats) -> Floats:
        """Newton's method in log loss, in which the profile is concave and nearly straight."""
        loss = np.full(len(log_likelihood), float(self.weights.sum()))
        for _ in range(50):
            reached, shape = self._profile(loss)
            step = 2 * (reached - log_likelihood) / (shape * loss)
            loss, before = np.clip(loss * np.exp(np.minimum(step, 50)), 1e-60, 1e60), loss
            if (np.abs(loss - before) <= 1e-13 * loss).all():
                break
        return np.where(loss < self.floor, -np.inf, loss)

    def loss_scale(self, loss: float) -> float:
        return float(self.shape(np.array([max(loss, self.floor)]))[0])

    def _profile(self, loss: Floats) -> tuple[Floats, Floats]:
        shape = self.shape(loss)
        shapes = shape[:, None] * self.multiples
        per_row = 0.5 * np.log(shapes / (2 * np.pi)) - stirling_remainder(shapes)[0]
        return per_row @ self.counts - shape * loss / 2 - self.constant, shape


def log_softmax(eta: Floats) -> Floats:
    """Log-probabilities of all classes along axis 1, from the linear predictors of all but one."""
    logits = np.concatenate([np.zeros_like(eta[:, :1]), eta], axis=1)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
