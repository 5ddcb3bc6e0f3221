"""The ranked table that users see."""

from itertools import compress

import numpy as np

from sk_aic._fitters.base import Fitter
from sk_aic._subsets.ranking import BOUNDARY, EXACT_FIT, Models
from sk_aic._types import Columns, Floats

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
_ROUNDING = 1e-9  # a term that adds nothing to the fit is 2 away, and still has substantial support
_EVIDENCE_EDGES = np.array([2.0, np.nextafter(4.0, 0), 7.0, 10.0])


def results_table(
    models: Models, fitters: list[Fitter], term_names: list[str], log_total: float
) -> Columns:
    """`log_total` is NaN if the weights were not computed."""
    subsets = (tuple(compress(term_names, row.tobytes())) for row in models.members)
    is_exact = models.status % BOUNDARY == EXACT_FIT
    delta = np.maximum(models.score - models.score[0], 0.0)
    weight = akaike_weights(models.score, log_total)
    if is_exact[0]:
        delta[~is_exact] = np.inf
    statuses = np.full(len(delta), fitters[0].status_name(0), dtype=object)
    for row in models.status.nonzero()[0]:
        statuses[row] = fitters[models.family[row]].status_name(models.status[row])
    return {
        "terms": np.fromiter(subsets, dtype=object, count=len(delta)),
        "family": np.array([fitter.family.name for fitter in fitters], dtype=object)[models.family],
        "k": models.k,
        "log_likelihood": models.log_likelihood,
        "criterion": np.where(is_exact, -np.inf, models.score),
        "delta": delta,
        "weight": weight,
        "cumulative_weight": np.minimum(weight.cumsum(), 1.0),
        "evidence": _EVIDENCE[_EVIDENCE_EDGES.searchsorted(delta - _ROUNDING * (delta < 3))],
        "r2": models.r2,
        "status": statuses,
    }


def akaike_weights(scores: Floats, log_total: float) -> Floats:
    return np.exp(np.minimum(-scores / 2 - log_total, 0.0))
