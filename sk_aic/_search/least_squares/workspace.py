"""Everything that the least-squares kernels read and write, and the exact score of a subset."""

from math import exp, log, nan, sqrt
from typing import NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.tableau import Tableau
from sk_aic._search.bounds.factor import Columns, kept_rank, list_columns, orthogonalise
from sk_aic._search.bounds.frame import Frame
from sk_aic._search.bounds.verdict import Ledger
from sk_aic._search.walk import Walk, record
from sk_aic._subsets.rules import KEPT, count_states
from sk_aic._types import Floats, Records, States

SCALE = np.dtype(
    [
        ("n", "f8"),
        ("floor", "f8"),  # a smaller loss is an exact fit, and is scored as this
        ("cutoff", "f8"),  # that `limits` was computed for
        ("top_rank", "i8"),  # the largest that can still beat it
    ]
)


class Workspace(NamedTuple):
    """A model with residual sum of squares `loss` scores `n log(loss) + penalties[0, rank]`."""

    scale: Records  # one SCALE
    penalties: Floats  # row 1 holds the lowest penalty of that rank or any higher
    limits: Floats  # per entry of `penalties`, the largest residual norm that beats the cutoff
    urgency: Floats  # per term, a factor on its claim to be branched on
    columns: Columns
    frames: Frame
    ledger: Ledger
    tableau: Tableau


@kernel
def set_cutoff(space: Workspace, cutoff: float) -> None:
    """Restate the cutoff as residual norms, so that bounds need no logarithm. -1 means none."""
    scale = space.scale[0]
    if cutoff == scale["cutoff"]:
        return
    scale["cutoff"], scale["top_rank"] = cutoff, -1
    highest = -1.0
    for rank in range(space.limits.shape[1] - 1, -1, -1):
        limit = exp((cutoff - space.penalties[0, rank]) / (2 * scale["n"]))
        limit = min(limit, 2.0) if limit >= sqrt(scale["floor"]) else -1.0  # y has norm 1
        if limit > 0.0 > highest:
            scale["top_rank"] = rank
        highest = max(highest, limit)
        space.limits[0, rank], space.limits[1, rank] = limit, highest


@kernel
def score_of(scale: Records, loss: float, penalty: float) -> float:
    return scale[0]["n"] * log(max(loss, scale[0]["floor"])) + penalty


@kernel
def score_leaf(space: Workspace, walk: Walk, state: States, bucket: int) -> None:
    columns = space.columns
    count = list_columns(columns, state, KEPT, 0)
    loss = orthogonalise(columns, count, count)
    rank = kept_rank(columns, state)
    walk.tally[0]["work"] += 200 + count * count * (4 + columns.heights[-1] / 16)
    if rank >= count_states(state)[0] and space.penalties[0, rank] < np.inf:
        score = score_of(space.scale, loss, space.penalties[0, rank])
        # Where terms overlap, one of them may be redundant. The caller finds that out.
        record(walk, state, bucket, loss if rank == count else nan, score)
