"""Sets up the compiled least-squares search."""

import numpy as np

from sk_aic._compiled.machine import padded_zeros
from sk_aic._criteria import lowest_from_each_rank
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._search.bounds.factor import Columns
from sk_aic._search.bounds.frame import allocate_frames
from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.least_squares import kernel as least_squares
from sk_aic._search.least_squares.workspace import SCALE, Workspace
from sk_aic._search.nodes import idle_walk
from sk_aic._search.quadratic import (
    Quadratic,
    padded_copy,
    urgency,
    whitened,
    writable,
    writable_rules,
)
from sk_aic._search.walk import Walk
from sk_aic._subsets.ranking import Models, concatenate
from sk_aic._subsets.rules import Rules
from sk_aic._types import Flags, Floats

_WIDEST_FRAME = 1000  # building a wider one would keep Ctrl-C waiting
_FRAME_BYTES = 2**27  # per worker


class LeastSquaresTree:
    releases_gil = True

    def __init__(self, scorer: LeastSquares, rules: Rules, penalty: Floats) -> None:
        self.scorer, self.rules = scorer, rules
        geometry = scorer.geometry
        factor, self.tolerance = whitened(geometry)
        self.values = padded_copy(factor.T)
        self.heights = len(factor) - (factor[::-1] != 0).argmax(axis=0)
        self.heights[-1] = len(factor)
        offsets = penalty + scorer.constant
        self.penalties = np.array([offsets, lowest_from_each_rank(offsets)])
        self.quadratic = Quadratic.of_factor(factor, geometry, offsets, scorer.n)
        self.urgency = urgency(rules)

    def approximation(self, near: Flags) -> Quadratic:
        return self.quadratic

    def compile(self) -> None:
        if not least_squares.explore.overloads:
            self.advance(self.workspace(), idle_walk(self.rules), 0.0)

    def workspace(self) -> Workspace:
        size, n_rows, n_terms = len(self.values), self.heights[-1], len(self.rules.root)
        width = min(size, n_rows, _WIDEST_FRAME)
        n_frames = max(2, min(width, _FRAME_BYTES // (16 * width**2)))
        columns = Columns(
            values=writable(self.values),
            heights=writable(self.heights),
            tolerance=writable(self.tolerance),
            starts=writable(self.scorer.geometry.starts),
            order=np.empty(size, dtype=np.int64),
            residuals=padded_zeros(size, n_rows),
            pivots=np.empty(size),
            triangle=padded_zeros(width + 2, width + 1),
            marks=np.empty(n_terms, dtype=np.int8),
        )
        return Workspace(
            scale=np.array([(self.scorer.n, self.scorer.floor, np.nan, 0)], dtype=SCALE),
            penalties=writable(self.penalties),
            limits=np.empty_like(self.penalties),
            urgency=writable(self.urgency),
            columns=columns,
            frames=allocate_frames(n_frames, width, size),
            ledger=allocate_ledger(max(size, n_terms)),
            tableau=self.quadratic._replace(ridge=0.0).tableau(),
        )

    def advance(self, workspace: Workspace, walk: Walk, budget: float) -> None:
        least_squares.explore(workspace, writable_rules(self.rules), walk, budget)

    def models(self, members: Flags, losses: Floats) -> Models:
        ranks, sure = members @ self.scorer.geometry.widths, ~np.isnan(losses)
        if sure.all():
            return self.scorer.from_losses(members, ranks, losses)
        scored = self.scorer.from_losses(members[sure], ranks[sure], losses[sure])
        return concatenate([scored, self.scorer.fit(members[~sure])])
