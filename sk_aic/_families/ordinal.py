"""Ordered classes under proportional odds: `logit P(y ≤ k) = threshold_k − eta`."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import log_expit, logit

from sk_aic._families.base import Classifier
from sk_aic._families.likelihood import Extra, InExtras, Likelihood, Point
from sk_aic._families.links import LOGIT
from sk_aic._families.response import (
    Response,
    Target,
    Weights,
    is_whole,
    plain_labels,
    read_classes,
)
from sk_aic._types import Floats


class Ordinal(Classifier):
    name = label = "ordinal"
    link, scale = LOGIT, "log odds of a higher class"
    has_intercept = False
    is_multi_class = True

    def read(self, target: Target) -> Response:
        y = plain_labels(target.values)
        if target.is_ordered:
            response = read_classes(y, target.weights)
            assert response.classes is not None and target.categories is not None
            order = np.argsort([target.categories.index(c) for c in response.classes.tolist()])
            values = np.argsort(order)[response.values.astype(int)].astype(float)
            return response._replace(values=values, classes=response.classes[order])
        if y.dtype.kind not in "fiub":
            raise ValueError(
                'family="ordinal" needs the order of the classes, and y holds text with none, '
                f"such as {str(y[0])!r}. Pass numbers, or "
                "pd.Categorical(y, categories, ordered=True)."
            )
        if y.dtype.kind == "f" and not is_whole(y) and len(np.unique(y)) > len(y) / 2:
            raise ValueError("Unknown label type: y is continuous. Pass a few ordered classes.")
        return read_classes(y, target.weights)

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return OrdinalLikelihood(response.values, weights.values)

    def log_mean(self, eta: Floats, extras: Floats) -> Floats:
        edges = _edges(extras)[:, :, None]
        upper, lower = edges[:, 1:] - eta, edges[:, :-1] - eta
        return (
            log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(edges[:, :-1] - edges[:, 1:]))
        )

    def score(self, target: Target, predicted: Any) -> float:
        """Accuracy. scikit-learn's refuses classes such as 2.5."""
        return float(np.average(target.values == predicted, weights=target.weights.values))

    def thresholds(self, classes: Any) -> list[str]:
        return [f"{below}|{above}" for below, above in pairwise(classes)]


class OrdinalLikelihood(Likelihood):
    """A class has the log-concave probability σ(upper) σ(−lower) (1 − exp(lower − upper))."""

    has_intercept = False
    cost = 4.0

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.codes, self.n_nuisance = y.astype(int), int(y.max())
        self.indicators = 1.0 * (self.codes == np.arange(self.n_nuisance + 1)[:, None])
        self.counts = self.indicators @ weights
        starts = logit(self.counts.cumsum()[:-1] / self.counts.sum())
        self.extras = tuple(Extra(start, longest_step=np.inf) for start in starts)
        self.separated_loss = np.log(4) * weights.min()

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        edges = _edges(extras)
        above = np.exp(eta[:, 0] - edges.take(self.codes + 1, axis=1))
        below = np.exp(edges.take(self.codes, axis=1) - eta[:, 0])
        growth = np.expm1(np.diff(edges))
        loss = np.log((1 + above) * (1 + below)) @ self.weights + np.log1p(1 / growth) @ self.counts
        high, low = self._weighted(above / (1 + above)), self._weighted(below / (1 + below))
        high_bend, low_bend = high / (1 + above), low / (1 + below)

        pull, stiffness = self.counts / growth, self.counts * (1 + 1 / growth) / growth
        slope = (high @ self.indicators.T + pull)[:, :-1] - (low @ self.indicators.T + pull)[:, 1:]
        drift = high_bend[:, None] * self.indicators[:-1] + low_bend[:, None] * self.indicators[1:]
        bend, places = np.zeros((*extras.shape, self.n_nuisance)), np.arange(self.n_nuisance)
        bend[:, places, places] = drift.sum(axis=2) + stiffness[:, :-1] + stiffness[:, 1:]
        bend[:, places[1:], places[:-1]] = bend[:, places[:-1], places[1:]] = -stiffness[:, 1:-1]
        loss[(growth <= 0).any(axis=1)] = np.inf
        residual, curvature = (low - high)[:, None], (high_bend + low_bend)[:, None]
        return Point(2 * loss, residual, curvature, InExtras(slope, bend, drift))


def _edges(thresholds: Floats) -> Floats:
    end = np.full((len(thresholds), 1), np.inf)
    return np.concatenate([-end, thresholds, end], axis=1)
