"""What the families of counts share."""

from abc import abstractmethod
from typing import NamedTuple

from sk_aic._families.base import COUNTS, NewtonFamily
from sk_aic._families.likelihood import Likelihood, Point, half_leverage, log_mean_start
from sk_aic._families.links import LOG
from sk_aic._families.response import Response, Target, Weights, read_counts
from sk_aic._linalg.batches import Batch
from sk_aic._types import Floats


class AtZero(NamedTuple):
    """The log-probability of a zero, with its derivatives in eta and then in the extras."""

    value: Floats  # models × rows
    slopes: list[Floats]
    bends: list[list[Floats]]


class CountLikelihood(Likelihood):
    works_in_single_precision = True

    @abstractmethod
    def at_zero(self, eta: Floats, extras: Floats) -> AtZero:
        """`eta` is models × rows."""

    def start(self, offset: Floats) -> Floats:
        return log_mean_start(self.y, self.weights, offset)

    def bias_residual(self, eta: Floats, point: Point, batch: Batch, covariance: Floats) -> Floats:
        return half_leverage(point, batch, covariance)


class CountFamily(NewtonFamily):
    link, scale, ratio = LOG, "log scale", "rate ratio"
    measure = COUNTS
    is_positive = True

    def read(self, target: Target) -> Response:
        return read_counts(target, self.name)


class PlainCountFamily(CountFamily):
    takes_random_intercepts = True

    @abstractmethod
    def likelihood(self, response: Response, weights: Weights) -> CountLikelihood: ...
