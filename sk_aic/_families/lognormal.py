"""Least squares on log y, as a density of y."""

import numpy as np

from sk_aic._families.base import NormalFamily
from sk_aic._families.links import LOG
from sk_aic._families.response import Response, Target, read_positive
from sk_aic._types import Floats


class Lognormal(NormalFamily):
    name = label = "lognormal"
    link, scale, ratio = LOG, "log scale", "ratio of means"
    intercept_meaning = "the median"
    is_positive = True

    def read(self, target: Target) -> Response:
        return read_positive(target, self.name)

    def transform(self, y: Floats) -> tuple[Floats, Floats]:
        log_y = np.log(y)
        return log_y, -log_y

    def mean_shift(self, extras: Floats) -> Floats:
        return extras[:, 0] / 2
