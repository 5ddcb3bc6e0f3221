"""From a mean to the linear predictor, and back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from sk_aic._types import Floats


class Link(NamedTuple):
    link: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]  # of the mean in the linear predictor, given the mean


def _logit_slope(mean: Floats) -> Floats:
    return mean * (1 - mean)


IDENTITY = Link(np.asarray, np.asarray, np.ones_like)
LOG = Link(np.log, np.exp, np.asarray)
LOGIT = Link(logit, expit, _logit_slope)
