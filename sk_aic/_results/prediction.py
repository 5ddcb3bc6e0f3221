"""Predictions from a weighted set of models, stored as plain dicts. One model is a set of one."""

from typing import Any

import numpy as np
from scipy.special import expit

from sk_aic._families.likelihoods import log_softmax
from sk_aic._types import Floats

_CELLS = 2**20  # rows times models in one product


def mean_response(components: list[dict[str, Any]], X: Floats, offset: Floats | float) -> Floats:
    """Rows × outputs: one column for a mean, or a probability for each class.

    A component has a `family`, the models' `weights`, and their `coef`: models × linear
    predictors × (intercept, columns of X).
    """
    total: Any = 0.0
    step = max(1, _CELLS // len(X))
    for component in components:
        for start in range(0, len(component["weights"]), step):
            coef = component["coef"][start : start + step]
            slopes = coef[:, :, 1:].reshape(len(coef) * coef.shape[1], X.shape[1])
            eta = (slopes @ X.T).reshape(*coef.shape[:2], len(X)) + coef[:, :, :1] + offset
            means = _inverse_link(component["family"], eta)
            total = total + np.tensordot(component["weights"][start : start + step], means, 1)
    return total.T


def _inverse_link(family: str, eta: Floats) -> Floats:
    if family == "gaussian":
        return eta
    if family == "binomial":
        return expit(np.concatenate([-eta, eta], axis=1))
    return np.exp(log_softmax(eta) if family == "multinomial" else eta)
