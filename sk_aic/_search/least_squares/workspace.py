"""Everything that the least-squares kernels read and write, and the exact loss of a subset."""

from math import nan
from typing import NamedTuple

from sk_aic._compiled.jit import kernel
from sk_aic._compiled.tableau import Tableau
from sk_aic._search.bounds.build import Builder, Source
from sk_aic._search.bounds.factor import Factorisation, kept_rank, list_columns, orthogonalise
from sk_aic._search.bounds.quadratic import Quadratic
from sk_aic._search.bounds.verdict import Ledger
from sk_aic._search.walk import AT_RANK, Walk, record
from sk_aic._subsets.rules import KEPT
from sk_aic._types import Floats, States, variable


class Workspace(NamedTuple):
    urgency: Floats  # per term, a factor on its claim to be branched on
    factorisation: Factorisation
    builder: Builder
    sources: Source  # the last one
    own: Floats  # the directions of a quadratic that is being built; later, scratch
    quadratics: Quadratic
    ledger: Ledger
    tableau: Tableau  # of the first view


@kernel
def score_leaf(space: Workspace, walk: Walk, level: int, state: States) -> None:
    work, node = space.factorisation, walk.nodes[level]
    count = list_columns(work.columns.starts, state, variable(KEPT), work.order, variable(0))
    loss = orthogonalise(work, node["view"], count, count, space.own)
    rank = kept_rank(work, state)
    walk.tally[0]["work"] += 200 + count * count * (4 + work.residuals.shape[1] / 16)
    if rank >= 0 and loss <= walk.wanted.limits[node["bucket"], AT_RANK, rank]:
        # Where terms overlap, one of them may be redundant. The caller finds that out.
        record(walk, level, state, loss if rank == count else nan)
