"""One node of a GLM tree, and what bounds on its losses decide there."""

from typing import Any, NamedTuple

import numpy as np

from sk_aic._fitters.maximum_likelihood import GeneralisedLinear
from sk_aic._search.bounds.verdict import Ledger, count_range
from sk_aic._search.kernels.dual import judge
from sk_aic._search.walk import NARROWED, PRUNED
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN
from sk_aic._types import Floats, States


class Verdict(NamedTuple):
    low: int  # the first and last live count; none is alive if they cross
    high: int
    states: States  # of the node's open terms
    lowest_score: float

    @property
    def is_decisive(self) -> bool:
        return self.low > self.high or bool((self.states != OPEN).any())

    def either(self, other: "Verdict") -> "Verdict":
        """What is known of models that each obey one of the two."""
        if self.low > self.high or other.low > other.high:
            return other if self.low > self.high else self
        return Verdict(
            min(self.low, other.low),
            max(self.high, other.high),
            np.where(self.states == other.states, self.states, OPEN),
            min(self.lowest_score, other.lowest_score),
        )


class Node:
    """A count is a number of coefficients to drop: one per column and linear predictor."""

    def __init__(
        self, scorer: GeneralisedLinear, state: States, entry: Any, limits: Floats, ledger: Ledger
    ) -> None:
        """`entry` is its record on the stack, and `limits` the largest wanted loss by rank."""
        self.scorer, self.state, self.entry, self.ledger = scorer, state, entry, ledger
        geometry, q = scorer.geometry, scorer.n_predictors
        self.terms = np.flatnonzero(state == OPEN)
        self.basis = self.active = state[geometry.owner] != DROPPED
        width = self.active.sum()
        self.is_saturated = width >= scorer.n_rows
        if not (self.is_saturated or geometry.is_independent):
            self.basis = geometry.basis_of(self.active)
        self.has_full_rank = not self.is_saturated and self.basis.sum() == width
        self.starts = np.append(0, q * geometry.widths[self.terms].cumsum())
        n_kept = np.count_nonzero(state == KEPT)
        sizes = entry["min_size"] - n_kept, entry["max_size"] - n_kept
        self.local = np.arange(len(self.terms))
        self.low, self.high = count_range(self.local, self.starts, self.starts[-1], *sizes)
        counts = np.arange(self.starts[-1] + 1)
        self.ranks = width - counts // q
        self.limits = np.where(counts % q == 0, limits[self.ranks], -np.inf)  # by count

    @property
    def highest_limit(self) -> float:
        return float(self.limits[self.low : self.high + 1].max(initial=-np.inf))

    @property
    def price(self) -> float:
        """The room that one more dropped coefficient brings."""
        usable = np.flatnonzero(self.limits > -np.inf)[-2:]
        slope = np.diff(self.limits[usable]) / np.diff(usable)
        least = 1e-6 * self.scorer.null.loss / self.scorer.n_rows + 1e-100
        return float(np.clip(slope.max(initial=0), least, 1e30))

    def no_verdict(self) -> Verdict:
        return Verdict(self.low, self.high, self.state[self.terms], -np.inf)

    def judge(self, loss: float, additive: Floats, single: Floats | float = -np.inf) -> Verdict:
        """Dropping terms adds to `loss` at least the sum of `additive`, and each of `single`."""
        ledger, local, states = self.ledger, self.local, self.state[self.terms]
        ledger.additive[local], ledger.single[local] = additive, single
        shift = additive.clip(max=0).sum()  # the kernels take no cost to be below zero
        ledger.room[: len(self.limits)] = self.limits - loss - shift
        low, high, _ = judge(ledger, local, self.starts, states, shift, self.low, self.high)
        if low > high:
            return Verdict(low, high, states, np.inf)
        losses = np.maximum(loss + shift + ledger.least[low : high + 1], 0.0)
        scores = self.scorer.scores(losses, self.scorer.penalty[self.ranks[low : high + 1]])
        return Verdict(low, high, states, scores.min() - 1e-6)

    def follow(self, verdict: Verdict) -> int | None:
        """PRUNED, NARROWED, or None if the verdict decides nothing."""
        self.low, self.high = verdict.low, verdict.high
        if self.low > self.high:
            return PRUNED
        self.entry["bound"] = max(self.entry["bound"], verdict.lowest_score)
        self.state[self.terms] = verdict.states
        return NARROWED if verdict.is_decisive else None
