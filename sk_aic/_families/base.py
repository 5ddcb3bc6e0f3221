"""What a family is. docs/how-it-works.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from sk_aic._families.likelihood import Likelihood
from sk_aic._families.links import Link
from sk_aic._families.response import Response, Target, Weights
from sk_aic._types import Columns, Floats

# Values of `Family.measure`. Likelihoods compare only within one.
DENSITIES, COUNTS = "densities", "probabilities of counts"


class Family(ABC):
    name: str
    label: str  # in running text
    link: Link
    scale: str  # what its coefficients are measured in; empty for the units of y
    ratio: str = ""  # what the exponential of a slope is called, if it means anything
    measure: str = ""  # empty if it compares with no other family
    dispersions: tuple[str, ...] = ()  # its fitted attributes, without the underscore
    special_cases: tuple[str, ...] = ()  # the other families that its estimator may be given with
    intercept_meaning = "the mean"
    wider_advice = ""  # what else a report offers for overdispersion

    has_intercept = True
    has_scale = False  # whether standard errors rest on an estimated one, and so follow Student's t
    is_classifier = False
    is_multi_class = False
    is_positive = False  # whether y may not be negative
    is_overdispersible = False  # whether the mean alone fixes the variance
    is_censored = False
    takes_offset = True
    takes_precisions = True
    takes_random_intercepts = False

    @abstractmethod
    def read(self, target: Target) -> Response:
        """Check y against the family's domain."""

    def named_by(self, estimator: Any) -> "Family | None":
        """The family that a scikit-learn estimator stands for, if it is this one."""
        return None

    def for_response(self, response: Response) -> "Family":
        """A simpler family that describes this y in the same way."""
        return self

    def mean(self, eta: Floats, extras: Floats) -> Floats:
        """Models × outputs × rows: the mean, or the probability of each class."""
        return self.link.mean(eta + self.mean_shift(extras)[:, None, None])

    def mean_shift(self, extras: Floats) -> Floats:
        """What makes each model's intercept that of the mean."""
        return np.zeros(len(extras))

    def score(self, target: Target, predicted: Any) -> float:
        weights = target.weights.values
        return float(r2_score(target.values, predicted, sample_weight=weights))

    def sample_size(self, response: Response, weights: Weights) -> float:
        """The n of the criteria."""
        return float(weights.repeats.sum())

    def constants(self) -> dict[str, float]:
        """Fitted attributes that all of its models share."""
        return {}

    def thresholds(self, classes: Any) -> list[str]:
        """Names for the extras, if they take the place of the intercept."""
        return []


class NormalFamily(Family):
    """Some function of y is normal, so models are fitted by least squares.

    The one extra is the variance.
    """

    measure = DENSITIES
    dispersions = ("variance",)
    has_scale = True
    takes_random_intercepts = True

    @abstractmethod
    def transform(self, y: Floats) -> tuple[Floats, Floats | float]:
        """That function of y, and the log of its derivative."""


class NewtonFamily(Family):
    """Models are fitted by Newton's method."""

    @abstractmethod
    def likelihood(self, response: Response, weights: Weights) -> Likelihood: ...

    def n_predictors(self, response: Response) -> int:
        return 1

    def tuned(self, deviance: Callable[["NewtonFamily"], float]) -> "NewtonFamily":
        """Fix what is estimated only once, given −2 log L of the largest model in any variant."""
        return self


class CensoredFamily(NewtonFamily):
    is_censored = True

    @abstractmethod
    def baseline(self, response: Response, weights: Weights, eta: Floats) -> Columns:
        """What `survival` needs from the training rows."""

    @abstractmethod
    def survival(self, baseline: Columns, eta: Floats, times: Floats) -> Floats:
        """Rows × times."""


class Classifier(NewtonFamily):
    is_classifier = True
    ratio = "odds ratio"

    @abstractmethod
    def log_mean(self, eta: Floats, extras: Floats) -> Floats: ...

    def mean(self, eta: Floats, extras: Floats) -> Floats:
        return np.exp(self.log_mean(eta, extras))

    def score(self, target: Target, predicted: Any) -> float:
        return float(accuracy_score(target.values, predicted, sample_weight=target.weights.values))
