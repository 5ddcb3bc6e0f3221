"""Least squares on y itself."""

from typing import Any

from sklearn.linear_model import LinearRegression

from sk_aic._families.base import Family, NormalFamily
from sk_aic._families.links import IDENTITY
from sk_aic._families.response import Response, Target, read_numbers
from sk_aic._types import Floats


class Gaussian(NormalFamily):
    name, label = "gaussian", "Gaussian"
    link, scale = IDENTITY, ""

    def read(self, target: Target) -> Response:
        return read_numbers(target, self.name)

    def named_by(self, estimator: Any) -> Family | None:
        return self if type(estimator) is LinearRegression and not estimator.positive else None

    def transform(self, y: Floats) -> tuple[Floats, float]:
        return y, 0.0
