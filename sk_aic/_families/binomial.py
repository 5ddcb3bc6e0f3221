"""Two classes, or successes out of trials, with the logit link."""

import numpy as np
from scipy.special import expit, gammaln, log_expit, xlogy

from sk_aic._families.base import Classifier
from sk_aic._families.likelihood import Cells, Likelihood, Point, half_leverage
from sk_aic._families.links import LOGIT
from sk_aic._families.response import (
    Response,
    Target,
    Weights,
    is_whole,
    plain_labels,
    read_classes,
)
from sk_aic._linalg.batches import Batch
from sk_aic._linalg.reduction import precision_of
from sk_aic._types import Floats

_PRINTED_ERROR, _SINGLE_ERROR = 1e-3, 1e-7  # of successes, from a proportion that was rounded
_LARGEST_LOG_ODDS = 500.0  # whose exponential is finite


class Binomial(Classifier):
    name = label = "binomial"
    link, scale = LOGIT, "log odds"
    is_overdispersible = takes_random_intercepts = True

    def read(self, target: Target) -> Response:
        response = read_successes(target)
        assert response.classes is not None
        if len(response.classes) > 2:
            raise ValueError(
                f'Only binary classification is supported by family="binomial", but y has '
                f'{len(response.classes)} classes. Pass family="multinomial".'
            )
        return response

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return BinomialLikelihood(response.values, weights.values)

    def log_mean(self, eta: Floats, extras: Floats) -> Floats:
        return log_expit(np.concatenate([-eta, eta], axis=1))

    def mean(self, eta: Floats, extras: Floats) -> Floats:
        return expit(np.concatenate([-eta, eta], axis=1))


class BinomialLikelihood(Likelihood):
    works_in_single_precision = True

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        # Each row is written from its rarer side, so that a sure prediction cancels nothing.
        self.sign, self.rarer = np.where(y > 0.5, -1.0, 1.0), np.minimum(y, 1 - y)
        self.has_proportions, self.entropy = bool(self.rarer.any()), 0.0
        if self.has_proportions:
            self.entropy = -weights @ (xlogy(y, y) + xlogy(1 - y, 1 - y))
            ways = gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)
            self.saturated = ways.sum() - self.entropy
        else:
            self.separated_loss = np.log(4) * weights.min()

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        z = eta * self.sign
        odds = np.minimum(z, _LARGEST_LOG_ODDS)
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

    def curvature_slopes(self, eta: Floats, extras: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def bias_residual(self, eta: Floats, point: Point, batch: Batch, covariance: Floats) -> Floats:
        return self.curvature_slopes(eta, eta[:, :0, 0]) * half_leverage(point, batch, covariance)

    def cells(self, extras: Floats) -> Cells:
        return Cells(np.array([1 - self.y, self.y]) * self.weights)


def read_successes(target: Target) -> Response:
    """Labels, or proportions of the trials that the weights give."""
    y, trials = plain_labels(target.values), target.weights.values
    if y.dtype.kind != "f" or is_whole(y):
        return read_classes(y, target.weights)
    if not target.weights.are_precisions or y.min() < 0 or y.max() > 1:
        raise ValueError(
            "Unknown label type: y is continuous. Pass class labels; or proportions with "
            'family="binomial", weight_type="precision" and the trials as sample_weight.'
        )
    successes = y * trials
    error = np.abs(successes - successes.round()).max()
    if not is_whole(trials) or error > _PRINTED_ERROR + _SINGLE_ERROR * trials.max():
        raise ValueError(
            "y holds proportions, so sample_weight must hold the whole numbers of trials, and "
            'y * sample_weight the whole numbers of successes. Without trials, pass family="beta".'
        )
    exact = successes.round() / trials.round()
    return Response(exact, precision_of(y.dtype), np.arange(2), is_proportion=True)
