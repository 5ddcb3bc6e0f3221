"""Everything that the kernels for likelihoods in cells read and write."""

from typing import NamedTuple

from sk_aic._search.bounds.build import Builder, Source
from sk_aic._search.bounds.factor import Factorisation
from sk_aic._search.bounds.quadratic import Quadratic
from sk_aic._search.bounds.verdict import Ledger
from sk_aic._search.glm.anchor import Anchors
from sk_aic._search.glm.certificate import Certificate
from sk_aic._search.glm.lessons import Lessons
from sk_aic._search.glm.newton import Fit
from sk_aic._search.glm.rows import CellRows
from sk_aic._types import Floats, Ints


class CellWorkspace(NamedTuple):
    urgency: Floats  # per term, a factor on its claim to be branched on
    rows: CellRows
    fit: Fit
    anchors: Anchors
    sources: Source  # one per anchor
    n_anchored: Ints  # one number, which stamps each new anchor
    proof: Certificate
    factorisation: Factorisation
    builder: Builder
    quadratics: Quadratic
    ledger: Ledger
    lessons: Lessons
    saturated: Floats  # per view, the loss of a perfect fit
    null: Floats  # the coefficients of the model with no terms ...
    null_loss: Floats  # ... and per view its loss, or NaN until that is needed
    unit: float  # the loss that is worth AIC's penalty for one column
    n_rows: int
    n_fixed: int  # 1 with an intercept
