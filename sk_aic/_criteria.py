"""AIC and its relatives: the one definition of the penalty."""

import numpy as np
from scipy.special import gammaln

from sk_aic._types import Floats, Ints

LABELS = {
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "ebic": "EBIC",
    "qaic": "QAIC",
    "qaicc": "QAICc",
}
QUASI = ("qaic", "qaicc")


def label(criterion: str | float) -> str:
    """The criterion's name in reports."""
    return LABELS[criterion] if isinstance(criterion, str) else f"IC({criterion:g})"


def penalty(criterion: str | float, k: Ints, n: float, chosen: Ints, optional: int) -> Floats:
    """What is added to −2 log L for `k` parameters; infinite where the criterion is undefined.

    EBIC alone looks at how many of the `optional` columns were `chosen`.
    """
    if not isinstance(criterion, str):
        return np.asarray(float(criterion) * k)
    if criterion in ("aic", "qaic"):
        return np.asarray(2.0 * k)
    if criterion in ("aicc", "qaicc"):
        spare = n - k - 1.0
        return np.where(
            spare > 0, 2.0 * k + 2.0 * k * (k + 1) / np.where(spare > 0, spare, 1), np.inf
        )
    bic = np.log(n) * k
    if criterion == "bic":
        return bic
    chosen = np.clip(chosen, 0, optional)
    return bic + 2 * (gammaln(optional + 1) - gammaln(chosen + 1) - gammaln(optional - chosen + 1))


def lowest_from_each_rank(penalties: Floats) -> Floats:
    """Per rank, the lowest penalty of that rank or any higher. EBIC's can fall."""
    return np.minimum.accumulate(penalties[::-1])[::-1]
