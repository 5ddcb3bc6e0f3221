"""Bounds the nodes of a GLM tree. That costs matrix products, so it stays Python."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sk_aic._search.bounds.verdict import allocate_ledger
from sk_aic._search.dual_bound import Bound, Centre, Choice, dual_bound
from sk_aic._search.glm_node import Node, Verdict
from sk_aic._search.theta_grid import View, theta_views
from sk_aic._search.walk import PRUNED, Walk, record
from sk_aic._subsets.ranking import NOT_CONVERGED
from sk_aic._subsets.rules import KEPT, OPEN, Rules
from sk_aic._types import Flags, States

if TYPE_CHECKING:
    from sk_aic._search.glm_tree import GlmTree

_ATTEMPTS = 4  # at a dual bound, each from the centre that the last one found
_FIRST_KAPPA = 1.3
_LARGEST_KAPPA = 3.0  # on average; past this the dual bound is too weak to be worth taking
_RETRY_LEVELS = 4  # where duality has failed, it is tried again at every this many levels

Bounder = Callable[[View, Centre], Bound | None]


class GlmWalker:
    """Bounds a node by duality where that succeeds, and otherwise by real fits."""

    def __init__(self, tree: "GlmTree") -> None:
        self.tree, self.scorer, self.geometry = tree, tree.scorer, tree.scorer.geometry
        self.ledger = allocate_ledger(self.scorer.n_predictors * len(tree.columns))
        self.centres: dict[int, Centre | None] = {}  # by level; None where duality has failed
        self.cutoff, self.limits = np.nan, np.empty(0)
        self.most_parameters = self.scorer.k[tree.penalty < np.inf].max(initial=-1)

    def fork(self, level: int) -> None:
        self.centres.pop(level + 1, None)
        if level in self.centres:
            self.centres[level + 1] = self.centres[level]

    def score_leaf(self, walk: Walk, state: States, bucket: int) -> None:
        start = time.perf_counter()
        models = self.scorer.fit((state == KEPT)[None])
        if len(models.k) and models.k[0] <= self.most_parameters:
            if models.status[0] == NOT_CONVERGED:  # the caller must hear of it, whatever it scores
                record(walk, state, bucket, np.nan, -np.inf)
            else:
                record(walk, state, bucket, 0.0, models.score[0])
        walk.tally[0]["work"] += 1e9 * (time.perf_counter() - start)

    def examine(self, rules: Rules, walk: Walk, level: int) -> int:
        start, entry = time.perf_counter(), walk.nodes[level]
        self._set_cutoff(walk.cutoffs[entry["bucket"]])
        node = Node(self.scorer, walk.states[level], entry, self.limits, self.ledger)
        term = self._bound_by_duality(node, level) if node.has_full_rank else None
        if term is None:
            term = self._bound_by_fits(node) if node.has_full_rank else self._bound_dependent(node)
        walk.tally[0]["work"] += 1e9 * (time.perf_counter() - start)
        return term

    def _set_cutoff(self, cutoff: float) -> None:
        """Restate it as the largest loss that is wanted at each rank."""
        if cutoff != self.cutoff:
            likelihood, penalty = self.scorer.likelihood, self.tree.penalty
            needed = np.clip(self.scorer.c_hat * (penalty - min(cutoff, 1e30)) / 2, -1e30, 1e30)
            limits = likelihood.loss_at(needed)
            size = np.maximum(limits, 0)
            limits += 1e-11 * size + 10 * (likelihood.tolerance(size) + likelihood.rounding(size))
            self.cutoff, self.limits = cutoff, np.where(penalty < np.inf, limits, -np.inf)

    def _bound_by_duality(self, node: Node, level: int) -> int | None:
        centres = self.centres
        if level not in centres or (centres[level] is None and level % _RETRY_LEVELS == 0):
            centres[level] = self._first_centre(node.active)
        views = [] if centres[level] is None else self._views(node)
        if not views:
            return None
        bounder, branch = self._bounder(node), None
        for _ in range(_ATTEMPTS):
            centre = centres[level]
            bound = centre and bounder(views[0], centre)
            is_usable = bound and bound.better.kappa.mean() < _LARGEST_KAPPA
            centres[level] = bound.better if bound and is_usable else None
            if bound is None:
                return None
            if bound.loss > -np.inf:
                outcome = node.follow(_verdict(node, bound, views[1:], bounder))
                if outcome is not None:
                    return outcome
                branch = int(node.terms[bound.branch])
            if bound.is_settled:
                break
        return branch if centres[level] is not None else None

    def _views(self, node: Node) -> list[View]:
        scorer = self.scorer
        if scorer.likelihood.has_theta:
            return theta_views(scorer, node.active, node.highest_limit)
        return [View(scorer.likelihood, scorer.offset, 0.0)]

    def _bounder(self, node: Node) -> Bounder:
        """Takes dual bounds at this node, from centres that run over all of the columns."""
        states = node.state[self.geometry.owner]
        rows = 1 + np.concatenate([np.flatnonzero(states == state) for state in (KEPT, OPEN)])
        rows = np.append(0, rows) if self.scorer.setting.intercept else rows
        X, urgency, price = self.tree.columns[rows], self.tree.urgency[node.terms], node.price

        def bounder(view: View, centre: Centre) -> Bound | None:
            choice = Choice(node.starts, urgency, price, (node.low, node.high))
            own = centre._replace(coef=centre.coef[:, rows])
            bound = dual_bound(view.likelihood, X, view.offset, own, choice)
            if bound is None:
                return None
            better = bound.better._replace(coef=np.zeros_like(centre.coef))
            better.coef[:, rows] = bound.better.coef
            return bound._replace(loss=bound.loss + view.constant, better=better)

        return bounder

    def _first_centre(self, active: Flags) -> Centre | None:
        anchor = self.scorer.anchor(active)
        if anchor is None:
            return None
        slopes = anchor.coef[:, 1:]
        for span, transform in self.tree.blocks:
            slopes[:, span] = np.linalg.solve(transform, slopes[:, span].T).T
        return Centre(anchor.coef, np.full(self.scorer.n_rows, _FIRST_KAPPA))

    def _bound_by_fits(self, node: Node) -> int:
        """No model fits better than one that holds all of its terms."""
        loss, nothing = self._least_loss(node), np.zeros(len(node.terms))
        outcome = node.follow(node.judge(loss, nothing, nothing))
        if outcome is not None:
            return outcome
        fits = self.scorer.solve(node.active & (self.geometry.owner != node.terms[:, None]))
        single = np.where(fits.status == NOT_CONVERGED, 0.0, fits.loss - loss)
        outcome = node.follow(node.judge(loss, nothing, single))
        return int(node.terms[single.argmax()]) if outcome is None else outcome

    def _bound_dependent(self, node: Node) -> int:
        """Ranks cannot be counted here, so branch on the terms that cause the dependence."""
        n_kept, terms = np.count_nonzero(node.state == KEPT), node.terms
        if self.limits[n_kept:].max(initial=-np.inf) < self._least_loss(node):
            return PRUNED
        suspects = terms[np.isin(terms, self.geometry.owner[node.active & ~node.basis])]
        return int(np.concatenate([suspects, terms[self.geometry.entangled[terms]], terms])[0])

    def _least_loss(self, node: Node) -> float:
        if node.is_saturated:
            return 0.0
        fits = self.scorer.solve(node.basis[None])
        return 0.0 if fits.status[0] == NOT_CONVERGED else float(fits.loss[0])


def _verdict(node: Node, first: Bound, other_views: list[View], bounder: Bounder) -> Verdict:
    """What `first` and the bounds in all other views agree on."""
    verdict = node.judge(first.loss, first.costs)
    for view in other_views:
        if not verdict.is_decisive:
            return node.no_verdict()
        bound = bounder(view, first.better)
        if bound and bound.loss == -np.inf:
            bound = bounder(view, bound.better)
        if bound is None or bound.loss == -np.inf:
            return node.no_verdict()
        verdict = verdict.either(node.judge(bound.loss, bound.costs))
    return verdict
