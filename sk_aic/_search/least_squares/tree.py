"""Sets up the compiled least-squares search."""

from collections.abc import Callable

import numpy as np

from sk_aic._compiled.jit import make_ready
from sk_aic._compiled.memory import padded_zeros, writable
from sk_aic._compiled.tableau import allocate_tableau, tableau_problem
from sk_aic._control import NEVER, Clock
from sk_aic._fitters.base import Fitter, Scale, StandIn
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.mixed.normal import MixedLeastSquares
from sk_aic._fitters.profile import Views
from sk_aic._linalg.tolerances import SCORE_MARGIN
from sk_aic._search.bounds.build import WIDEST, allocate_builder, allocate_sources
from sk_aic._search.bounds.factor import allocate_factorisation, columns_of
from sk_aic._search.bounds.quadratic import allocate_quadratics
from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.least_squares.kernel import explore
from sk_aic._search.least_squares.workspace import Workspace
from sk_aic._search.tree import Found, Tree
from sk_aic._search.walk import Walk
from sk_aic._subsets.ranking import Models, concatenate
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

_QUADRATIC_BYTES = 2**27  # per worker


class FactorTree(Tree):
    """Over residual sums of squares that bound the fitter's losses from below."""

    highest_loss = 4.0  # the response has a norm of at most 1

    def __init__(self, fitter: Fitter, space: Space, factors: Floats, scale: Scale) -> None:
        """`factors` is views × rows × (columns of about unit norm, y)."""
        super().__init__(fitter, space)
        geometry, self.scale = fitter.geometry, scale
        self.columns = columns_of(factors, geometry.tolerance, geometry.starts)
        self.problem = tableau_problem(
            StandIn(factors[0].T @ factors[0], geometry.starts, scale.offsets, 0.0)
        )
        self.entangled = geometry.entangled

    def make_ready(self, idle: Callable[[], Walk]) -> None:
        make_ready(explore, lambda: (self.workspace(NEVER), writable(self.rules), idle(), 0.0))

    def workspace(self, clock: Clock) -> Workspace:
        columns, n_terms = writable(self.columns), len(self.rules.root)
        size = len(columns.heights)
        width = min(size, columns.heights[-1], WIDEST)
        n_quadratics = max(2, min(n_terms + 1, _QUADRATIC_BYTES // (16 * width**2)))
        return Workspace(
            urgency=writable(self.urgency),
            factorisation=allocate_factorisation(columns),
            builder=allocate_builder(columns.starts, writable(self.entangled), width),
            sources=allocate_sources(1, n_terms, width),
            own=padded_zeros(width + 1, width),
            quadratics=allocate_quadratics(n_quadratics, width),
            ledger=allocate_ledger(max(size, n_terms)),
            tableau=allocate_tableau(writable(self.problem)),
        )

    def advance(self, workspace: Workspace, walk: Walk, budget: float) -> None:
        explore(workspace, writable(self.rules), walk, budget)


class LeastSquaresTree(FactorTree):
    """Its losses are the fitter's own."""

    fitter: LeastSquares

    def __init__(self, fitter: LeastSquares, space: Space) -> None:
        super().__init__(fitter, space, fitter.geometry.factor[None], fitter.scale)

    def models(self, found: Found, clock: Clock) -> Models:
        members, losses, _ = found
        is_sure = ~np.isnan(losses) & (self.space.firsts(members) == members).all(axis=1)
        ranks = members[is_sure] @ self.fitter.geometry.widths
        scored = self.fitter.from_losses(members[is_sure], ranks, losses[is_sure])
        if is_sure.all():
            return scored
        others = super().models(found._replace(members=members[~is_sure]), clock)
        is_new = ~(others.members[:, None] == scored.members).all(axis=2).any(axis=1)
        return concatenate([scored, others.take(is_new)])


class MixedTree(FactorTree):
    """At each θ of its views, a linear mixed model is least squares."""

    def __init__(self, fitter: MixedLeastSquares, space: Space, views: Views) -> None:
        scale = fitter.scale._replace(offsets=fitter.offsets - SCORE_MARGIN)
        super().__init__(fitter, space, fitter.factors(views.log_theta[:, None]), scale)
        self.view_scores = fitter.rows.known(views.log_theta) - views.slack
        self.view_bounds = views.least_loss + scale.offsets.min()
