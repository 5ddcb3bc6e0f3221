"""The ranked table that users see."""

from itertools import compress

import numpy as np

from sk_aic._fitters.base import FAMILIES
from sk_aic._subsets.ranking import EXACT_FIT, STATUSES, Models
from sk_aic._types import Floats

# Burnham and Anderson (2002) name deltas of 0 to 2, 4 to 7 and over 10.
_EVIDENCE = np.array(
    [
        "substantial",
        "between substantial and considerably less",
        "considerably less",
        "between considerably less and essentially none",
        "essentially none",
    ],
    dtype=object,
)
_EVIDENCE_EDGES = np.array([2.0, np.nextafter(4.0, 0), 7.0, 10.0])
_FAMILIES, _STATUSES = np.array(FAMILIES, dtype=object), np.array(STATUSES, dtype=object)


def results_table(models: Models, term_names: list[str], log_total: float) -> dict[str, np.ndarray]:
    """`log_total` is NaN if the weights were not computed."""
    subsets = (tuple(compress(term_names, row.tobytes())) for row in models.members)
    is_exact = models.status == EXACT_FIT
    delta = np.maximum(models.score - models.score[0], 0.0)
    weight = akaike_weights(models.score, log_total)
    if is_exact[0]:
        delta[~is_exact] = np.inf
    return {
        "terms": np.fromiter(subsets, dtype=object, count=len(delta)),
        "family": _FAMILIES[models.family],
        "k": models.k,
        "log_likelihood": models.log_likelihood,
        "criterion": np.where(is_exact, -np.inf, models.score),
        "delta": delta,
        "weight": weight,
        "cumulative_weight": np.minimum(weight.cumsum(), 1.0),
        "evidence": _EVIDENCE[_EVIDENCE_EDGES.searchsorted(delta - 1e-9 * (delta < 3))],
        "r2": models.r2,
        "status": _STATUSES[models.status],
    }


def akaike_weights(scores: Floats, log_total: float) -> Floats:
    return np.exp(np.minimum(-scores / 2 - log_total, 0.0))
