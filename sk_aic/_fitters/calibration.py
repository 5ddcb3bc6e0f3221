"""Corrects a stand-in by real fits. A quadratic knows nothing of separation, for one."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.base import Fitter
from sk_aic._types import Flags, Floats


def calibrate(
    fitter: Fitter, near: Flags, forecast: Floats, doubtful: Flags, clock: Clock
) -> Floats:
    """Per term, what to add to the stand-in's score of every model that holds it.

    `forecast` is what the stand-in expects from flipping each term of `near`.
    """
    bias, flipped = np.zeros(len(near)), near ^ np.eye(len(near), dtype=bool)
    own = fitter.fit(near[None], clock)
    if len(own.score) == 0:  # it is no candidate
        return bias
    models = fitter.fit(flipped[doubtful & np.isfinite(forecast)], clock)
    terms = (models.members != near).argmax(axis=1)
    bias[terms] = np.where(near[terms], -1, 1) * (models.score - own.score[0] - forecast[terms])
    return np.where(np.isfinite(bias), bias, 0.0)
