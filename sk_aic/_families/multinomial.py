"""Any number of classes. The first is the reference, with a linear predictor of zero."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from sk_aic._families.base import Classifier, Family
from sk_aic._families.binomial import Binomial, read_successes
from sk_aic._families.likelihood import Cells, Likelihood, Point
from sk_aic._families.links import LOGIT
from sk_aic._families.response import Response, Target, Weights
from sk_aic._linalg.batches import Batch
from sk_aic._linalg.reduction import row_spans
from sk_aic._types import Floats


class Multinomial(Classifier):
    name = label = "multinomial"
    link, scale = LOGIT, "log odds"
    is_multi_class = True
    takes_offset = False
    special_cases = (Binomial.name,)

    def read(self, target: Target) -> Response:
        return read_successes(target)

    def named_by(self, estimator: Any) -> Family | None:
        return self if isinstance(estimator, LogisticRegression) else None

    def for_response(self, response: Response) -> Family:
        return Binomial() if response.classes is None or len(response.classes) == 2 else self

    def n_predictors(self, response: Response) -> int:
        return int(response.values.max())

    def likelihood(self, response: Response, weights: Weights) -> Likelihood:
        return MultinomialLikelihood(response.values, weights.values)

    def log_mean(self, eta: Floats, extras: Floats) -> Floats:
        return _log_shares(eta)


class MultinomialLikelihood(Likelihood):
    works_in_single_precision = True

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        self.n_predictors = int(y.max())
        self.cost = 1.5 * self.n_predictors
        self.counts = (y == np.arange(self.n_predictors + 1)[:, None]) * weights
        self.separated_loss = np.log(4) * weights.min()

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        shares = _log_shares(eta)
        loss = -2 * shares.reshape(len(eta), -1) @ self.counts.ravel()
        np.exp(shares, out=shares)
        others = 1 - np.eye(self.n_predictors + 1, dtype=eta.dtype)[1:]
        rest = others @ shares  # 1 − share would cancel
        shares = shares[:, 1:]
        residual = self._weighted(np.where(self.counts[1:], rest, -shares))
        return Point(loss, residual, self._weighted(shares * rest), None, (shares,))

    def hessian(self, point: Point, batch: Batch) -> Floats:
        """A few rows at a time, so that nothing grows as rows × classes²."""
        shares, (count, width, n_rows) = point.coupling[0], batch.columns.shape
        q, roots = self.n_predictors, np.sqrt(self.weights)
        total = np.zeros((count, q * width, q * width))
        for span in row_spans(n_rows, q * width):
            scaled, columns = shares[..., span] * roots[span], batch.columns[:, None, :, span]
            products = (scaled[:, :, None] * columns).reshape(count, q * width, scaled.shape[2])
            total -= products @ products.swapaxes(1, 2)
        blocks = total.reshape(count, q, width, q, width)
        np.einsum("bqiqj->bqij", blocks)[...] = batch.weigh(point.curvature)
        return total

    def start(self, offset: Floats) -> Floats:
        log_counts = np.log(self.counts.sum(axis=1))
        return log_counts[1:] - log_counts[0]

    def bias_residual(self, eta: Floats, point: Point, batch: Batch, covariance: Floats) -> Floats:
        """Each cell gains half its leverage, and the row's trials gain the sum of those."""
        (shares,), q = point.coupling, self.n_predictors
        count, width, n_rows = batch.columns.shape
        blocks, residual = covariance.reshape(count, q, width, q, width), np.empty_like(eta)
        for span in row_spans(n_rows, q * width):
            columns, share = batch.columns[:, None, :, span], shares[..., span]
            products = (share[:, :, None] * columns).reshape(count, q * width, -1)
            with_mean = ((covariance @ products).reshape(count, q, width, -1) * columns).sum(axis=2)
            own = ((np.einsum("bqiqj->bqij", blocks) @ columns) * columns).sum(axis=2)
            excess = own - 2 * with_mean  # of each cell's variance over the reference's
            residual[..., span] = share * (excess - (share * excess).sum(axis=1, keepdims=True))
        return 0.5 * self._weighted(residual)

    def cells(self, extras: Floats) -> Cells:
        return Cells(self.counts)


def _log_shares(eta: Floats) -> Floats:
    logits = np.concatenate([np.zeros_like(eta[:, :1]), eta], axis=1)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits
