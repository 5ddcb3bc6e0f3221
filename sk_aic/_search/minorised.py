"""A likelihood, searched as a least-squares problem that lies below it for every wanted model."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from sk_aic._control import Clock
from sk_aic._families.likelihood import MinorisedLikelihood
from sk_aic._fitters.base import Scale
from sk_aic._fitters.expansion import Expansion
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.newton import Parameters
from sk_aic._linalg.tolerances import SCORE_MARGIN
from sk_aic._search.least_squares.tree import FactorTree
from sk_aic._search.tree import Found
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import KEPT, OPEN, Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats

_MOST_WEAKNESS = 2.5  # a weaker quadratic lets through more models than bounds from fits do
_FLOOR_ERROR = 1e-9  # relative to the loss: an expansion's minima are found with a slight ridge
_SIFTED_CELLS = 2**15  # models × rows at a time, which stay in the cache


class MinorisedTree(FactorTree):
    """What the quadratic lets through is sifted by a sharper bound, before it is fitted."""

    fitter: MaximumLikelihood
    least_found = 256

    def __init__(
        self, fitter: MaximumLikelihood, space: Space, factor: Floats, scale: Scale, cutoff: float
    ) -> None:
        super().__init__(fitter, space, factor[None], scale)
        assert fitter.full is not None
        self.cutoff, task = cutoff, fitter.whole_task
        at = Parameters(fitter.full.coef, fitter.full.extras)
        self.point = point = task.likelihood.evaluate(task.predict(at.coef), at.extras)
        hessian, gradient = task.likelihood.hessian(point, task.batch)[0], point.residual[0, 0]
        target = hessian @ at.coef.ravel() + fitter.design.columns @ gradient
        self.expansion = Expansion(hessian, target, at, fitter.has_intercept)

    def models(self, found: Found, clock: Clock) -> Models:
        members, step = found.members, max(_SIFTED_CELLS // self.fitter.n_rows, 1)
        parts = (members[start : start + step] for start in range(0, len(members), step))
        scores = np.concatenate([self.least_scores(part, clock) for part in parts])
        return super().models(found._replace(members=members[~(scores > self.cutoff)]), clock)

    def least_scores(self, members: Flags, clock: Clock) -> Floats:
        clock.check()
        fitter, active = self.fitter, members[:, self.fitter.geometry.owner]
        assert isinstance(fitter.likelihood, MinorisedLikelihood)
        is_used = np.column_stack([np.full(len(active), fitter.has_intercept), active])
        coef = self.expansion.minima(np.indices(is_used.shape)[1], is_used)
        moves = (coef - self.expansion.at.coef)[:, 0] @ fitter.design.columns
        margin = SCORE_MARGIN + _FLOOR_ERROR * abs(self.point.loss[0])
        floors = fitter.likelihood.floors(self.point, moves) - margin
        return floors + fitter.penalty[active.sum(axis=1)]


def minorised_tree(
    fitter: MaximumLikelihood, space: Space, cutoff: float, clock: Clock
) -> MinorisedTree | None:
    """For the models that score up to `cutoff`. None if no useful quadratic is found."""
    likelihood, geometry, full = fitter.likelihood, fitter.geometry, fitter.full
    assert isinstance(likelihood, MinorisedLikelihood)
    if full is None or cutoff == np.inf or not geometry.is_independent:
        return None
    rules = _keep_needed(fitter, space.rules, cutoff, clock)
    is_kept = (rules.root == KEPT)[geometry.owner]
    # A model that the quadratic puts further off than this is above the cutoff all the same.
    room = cutoff - fitter.penalty[is_kept.sum() :].min() - full.loss[0] + 1
    order, eta = np.argsort(~is_kept, kind="stable"), fitter.whole_task.predict(full.coef)[0]
    minorant = likelihood.minorant(
        fitter.design.columns[1:][order], eta, is_kept.sum(), np.sqrt(max(room, 1.0))
    )
    if minorant is None or minorant.weakness > _MOST_WEAKNESS:
        return None
    back = np.argsort(order)
    root = cholesky(minorant.hessian[np.ix_(back, back)])
    step = solve_triangular(root, minorant.gradient[back], trans="T")
    if step @ step > 0.5:  # the margin in `room`
        return None
    factor = np.pad(root, (0, 1))
    factor[:, -1] = np.append(root @ full.coef[0, 0, 1:] + step, 1.0)
    unit, least = factor[:, -1] @ factor[:, -1], minorant.loss - step @ step - 1 - SCORE_MARGIN
    scale = Scale(unit, False, 0.0, fitter.penalty + least)
    tree = MinorisedTree(fitter, space, factor / np.linalg.norm(factor, axis=0), scale, cutoff)
    tree.rules = rules
    return tree


def _keep_needed(fitter: MaximumLikelihood, rules: Rules, cutoff: float, clock: Clock) -> Rules:
    """Keep each term without which even the best fit would be above the cutoff."""
    free, root = np.flatnonzero(rules.root == OPEN), rules.root.copy()
    losses = fitter.least_losses(np.arange(len(root)) != free[:, None], clock)
    while True:
        rank = fitter.geometry.widths @ (root == KEPT)
        is_needed = (losses + fitter.penalty[rank:].min() > cutoff) & (root[free] == OPEN)
        if not is_needed.any():
            return rules._replace(root=root)
        root[free[is_needed]] = KEPT
