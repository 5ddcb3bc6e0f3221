"""Bounds one node of a GLM tree. That costs matrix products, so it stays Python."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from sk_aic._models import NOT_CONVERGED
from sk_aic._rules import DROPPED, KEPT, OPEN, Rules
from sk_aic._search.dual_bound import Centre, Choice, dual_bound
from sk_aic._search.kernels.dual import judge
from sk_aic._search.kernels.verdict import allocate_ledger, count_range
from sk_aic._search.kernels.walk import NARROWED, PRUNED, Walk, record
from sk_aic._types import Flags, Floats, States

if TYPE_CHECKING:
    from sk_aic._search.glm_tree import GlmTree

_ATTEMPTS = 4  # at a dual bound, each from the centre that the last one found
_LARGEST_KAPPA = 3.0  # on average; past this the dual bound is too weak to be worth taking


class GlmWalker:
    """Bounds a node by duality where the family allows it, and otherwise by real fits."""

    def __init__(self, tree: "GlmTree") -> None:
        self.tree, self.scorer, self.geometry = tree, tree.scorer, tree.scorer.geometry
        self.ledger = allocate_ledger(self.scorer.n_predictors * len(tree.columns))
        self.centres: dict[int, Centre | None] = {}  # by level; None where duality has failed
        self.cutoff, self.limits = np.nan, np.empty(0)

    def fork(self, level: int) -> None:
        self.centres.pop(level + 1, None)
        if level in self.centres:
            self.centres[level + 1] = self.centres[level]

    def score_leaf(self, walk: Walk, state: States, bucket: int) -> None:
        start = time.perf_counter()
        models = self.scorer.fit((state == KEPT)[None])
        if len(models.k) and models.k[0] <= self.scorer.k[self.tree.penalty < np.inf].max(
            initial=-1
        ):
            if models.status[0] == NOT_CONVERGED:  # the caller must hear of it, whatever it scores
                record(walk, state, bucket, np.nan, -np.inf)
            else:
                record(walk, state, bucket, 0.0, models.score[0])
        walk.tally[0]["work"] += 1e9 * (time.perf_counter() - start)

    def examine(self, rules: Rules, walk: Walk, level: int) -> int:
        start = time.perf_counter()
        self._set_cutoff(walk.cutoffs[walk.nodes[level]["bucket"]])
        node = Node(self, walk.states[level], walk.nodes[level])
        term = node.bound_by_duality(level) if node.has_full_rank else None
        if term is None:
            term = node.bound_by_fits()
        walk.tally[0]["work"] += 1e9 * (time.perf_counter() - start)
        return term

    def _set_cutoff(self, cutoff: float) -> None:
        """Restate it as the largest loss that is wanted at each rank."""
        if cutoff != self.cutoff:
            scorer, penalty = self.scorer, self.tree.penalty
            needed = np.clip(scorer.c_hat * (penalty - min(cutoff, 1e30)) / 2, -1e30, 1e30)
            limits = scorer.likelihood.loss_at(needed)
            limits += 1e-11 * np.maximum(limits, 0) + 10 * scorer.likelihood.tolerance(
                np.maximum(limits, 0)
            )
            self.cutoff, self.limits = cutoff, np.where(penalty < np.inf, limits, -np.inf)

    def first_centre(self, active: Flags) -> Centre | None:
        scorer = self.scorer
        anchor = scorer.anchor(active)
        if (
            anchor is None
            or scorer.likelihood.shrinkage(np.zeros((scorer.n_predictors, 1))) is None
        ):
            return None
        for span, transform in self.tree.blocks:
            anchor.coef[:, 1:][:, span] = np.linalg.solve(
                transform, anchor.coef[:, 1:][:, span].T
            ).T
        return Centre(anchor.coef, np.full(scorer.n_rows, 1.3))


class Node:
    """One visit. A count is a number of coefficients to drop, `q` of them for each column."""

    def __init__(self, walker: GlmWalker, state: States, record: Any) -> None:
        self.walker, self.state, self.record = walker, state, record
        self.scorer, self.geometry, self.q = (
            walker.scorer,
            walker.geometry,
            walker.scorer.n_predictors,
        )
        self.terms = np.flatnonzero(state == OPEN)
        self.column_states = state[self.geometry.owner]
        self.active = self.column_states != DROPPED
        self.basis = self.active
        if self.active.sum() < self.scorer.n_rows and not self.geometry.is_independent:
            self.basis = self.geometry.basis_of(self.active)
        self.is_saturated = self.active.sum() >= self.scorer.n_rows
        self.has_full_rank = not self.is_saturated and self.basis.sum() == self.active.sum()
        self.starts = np.append(0, self.q * self.geometry.widths[self.terms].cumsum())
        n_kept = np.count_nonzero(state == KEPT)
        limits = record["min_size"] - n_kept, record["max_size"] - n_kept
        self.low, self.high = count_range(
            np.arange(len(self.terms)), self.starts, self.starts[-1], *limits
        )
        counts = np.arange(self.starts[-1] + 1)
        self.ranks = self.active.sum() - counts // self.q
        self.limits = np.where(counts % self.q == 0, walker.limits[self.ranks], -np.inf)

    def bound_by_duality(self, level: int) -> int | None:
        walker, scorer, centres = self.walker, self.scorer, self.walker.centres
        if level not in centres or (centres[level] is None and level % 4 == 0):
            centres[level] = walker.first_centre(self.active)
        rows = 1 + np.concatenate([np.flatnonzero(self.column_states == s) for s in (KEPT, OPEN)])
        rows = np.append(0, rows) if scorer.setting.intercept else rows
        X, offset = walker.tree.columns[rows], 0.0 if scorer.offset is None else scorer.offset
        branch = None
        for _ in range(_ATTEMPTS):
            centre = centres[level]
            if centre is None:
                break
            choice = Choice(
                self.starts, walker.tree.urgency[self.terms], self._price(), (self.low, self.high)
            )
            bound = dual_bound(
                scorer.likelihood, X, offset, Centre(centre.coef[:, rows], centre.kappa), choice
            )
            centres[level] = None
            if bound is None:
                return None
            if bound.better.kappa.mean() < _LARGEST_KAPPA:
                centres[level] = Centre(np.zeros_like(centre.coef), bound.better.kappa)
                centres[level].coef[:, rows] = bound.better.coef
            if bound.loss > -np.inf:
                verdict = self._judge(bound.loss, bound.costs, np.full(len(self.terms), -np.inf))
                if verdict is not None:
                    return verdict
                branch = int(self.terms[bound.branch])
            if bound.is_settled:
                break
        return branch if centres[level] is not None else None

    def bound_by_fits(self) -> int:
        """No model fits better than one that holds all of its terms."""
        fits = None if self.is_saturated else self.scorer.solve(self.basis[None])
        loss = 0.0 if fits is None or fits.status[0] == NOT_CONVERGED else fits.loss[0]
        if not self.has_full_rank:
            n_kept = np.count_nonzero(self.state == KEPT)
            if self.walker.limits[n_kept:].max(initial=-np.inf) < loss:
                return PRUNED
            suspects = self.terms[
                np.isin(self.terms, self.geometry.owner[self.active & ~self.basis])
            ]
            entangled = self.terms[self.geometry.entangled[self.terms]]
            return int(np.concatenate([suspects, entangled, self.terms])[0])
        nothing = np.zeros(len(self.terms))
        verdict = self._judge(loss, nothing, nothing)
        if verdict is not None:
            return verdict
        fits = self.scorer.solve(self.active & (self.geometry.owner != self.terms[:, None]))
        single = np.where(fits.status == NOT_CONVERGED, 0.0, fits.loss - loss)
        verdict = self._judge(loss, nothing, single)
        return int(self.terms[single.argmax()]) if verdict is None else verdict

    def _price(self) -> float:
        """The room that one more dropped coefficient brings."""
        usable = np.flatnonzero(self.limits > -np.inf)[-2:]
        slope = np.diff(self.limits[usable]) / np.diff(usable)
        return float(
            np.clip(
                slope.max(initial=0),
                1e-6 * self.scorer.null.loss / self.scorer.n_rows + 1e-100,
                1e30,
            )
        )

    def _judge(self, loss: float, additive: Floats, single: Floats) -> int | None:
        """PRUNED, NARROWED, or None if the bounds decide nothing."""
        ledger, local = self.walker.ledger, np.arange(len(self.terms))
        ledger.additive[local], ledger.single[local] = additive, single
        shift = min(additive.clip(max=0).sum(), 0.0)  # the kernels take no cost to be below zero
        ledger.room[: len(self.limits)] = self.limits - loss - shift
        state = np.full(len(local), OPEN, dtype=np.int8)
        self.low, self.high, decided = judge(
            ledger, local, self.starts, state, shift, self.low, self.high
        )
        if self.low > self.high:
            return PRUNED
        live = slice(self.low, self.high + 1)
        losses = np.maximum(loss + shift + ledger.least[live], 0.0)
        lowest = self.scorer.scores(losses, self.walker.tree.penalty[self.ranks[live]]).min()
        self.record["bound"] = max(self.record["bound"], lowest - 1e-6)
        self.state[self.terms] = state
        return NARROWED if decided else None
