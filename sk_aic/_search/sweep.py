"""Every subset of a least-squares problem, in NumPy, with the models along the last axis.

Terms are decided one level at a time. While a batch is small, its two children are joined into
one; after that they are visited in turn, so memory does not grow with the number of models.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sk_aic._control import Control
from sk_aic._families.gaussian import LeastSquares
from sk_aic._models import Models, Ranking, concatenate, nth_lowest
from sk_aic._reduction import gram_is_accurate
from sk_aic._rules import KEPT, OPEN, Rules, has_links, links_hold
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**16
_BATCH_MODELS = 2**13


class Step(NamedTuple):
    """What projecting out one column leaves behind."""

    loadings: Floats  # of the later columns and y on it
    inverse_pivot: Floats  # zero where the column was dependent


class GramBatch(NamedTuple):
    """The residual Gram matrices of the undecided columns and y. Fast, but squares errors."""

    matrix: Floats

    def drop(self, width: int) -> "GramBatch":
        return GramBatch(self.matrix[width:, width:])

    def keep(self, tolerance: float) -> tuple["GramBatch", Step, Any]:
        """Project out the first column. Also returns what that adds to the rank."""
        row, inverse = self.matrix[0, 1:], 1.0 / self.matrix[0, 0]
        loadings = row * inverse
        matrix = row[:, None] * loadings
        np.subtract(self.matrix[1:, 1:], matrix, out=matrix)
        return GramBatch(matrix), Step(loadings, inverse), 1

    def losses(self) -> Floats:
        return self.matrix[0, 0]


class ResidualBatch(NamedTuple):
    """The residuals themselves, for modified Gram-Schmidt: stable at any condition number."""

    matrix: Floats  # columns × rows × models
    noise: Floats  # the largest tolerance among the kept columns

    def drop(self, width: int) -> "ResidualBatch":
        return ResidualBatch(self.matrix[width:], self.noise)

    def keep(self, tolerance: float) -> tuple["ResidualBatch", Step, Any]:
        products = np.einsum("rb,crb->cb", self.matrix[0], self.matrix)
        noise = np.maximum(self.noise, tolerance)
        independent = products[0] > noise**2
        inverse = independent / np.maximum(products[0], 1e-100)
        loadings = products[1:] * inverse
        matrix = loadings[:, None] * self.matrix[0]
        np.subtract(self.matrix[1:], matrix, out=matrix)
        kept = ResidualBatch(matrix, np.where(independent, noise, self.noise))
        return kept, Step(loadings, inverse), independent

    def losses(self) -> Floats:
        return np.einsum("rb,rb->b", self.matrix[0], self.matrix[0])


class Path(NamedTuple):
    """The decisions behind a batch: a part that varies within it, and a part common to all."""

    codes: Ints  # a bit per free term
    ranks: Ints
    code: int
    rank: int


class Sweep(ABC):
    """Calls `leaves` on every batch of finished models, and `join` on the way back up."""

    def __init__(self, scorer: LeastSquares, rules: Rules, control: Control) -> None:
        self.scorer, self.rules, self.control = scorer, rules, control
        geometry = scorer.geometry
        forced, free = np.flatnonzero(rules.root == KEPT), np.flatnonzero(rules.root == OPEN)
        self.free = free[np.argsort(-geometry.widths[free], kind="stable")]  # narrow ones last
        self.terms, self.n_forced = [*forced.tolist(), *self.free.tolist()], len(forced)
        starts = geometry.starts.tolist()
        self.blocks = [range(starts[term], starts[term + 1]) for term in self.terms]
        self.columns = [column for block in self.blocks for column in block]
        # A long sweep accepts errors near 1e-6 in a score for five times the speed.
        condition = min(geometry.condition, 1e5) if len(free) > 16 else geometry.condition
        self.by_gram = gram_is_accurate(condition, scorer.n * geometry.condition / condition)

    def run(self) -> Any:
        factor = self.scorer.geometry.factor[:, [*self.columns, -1]]
        batch: Any
        if self.by_gram:
            batch = GramBatch((factor.T @ factor)[:, :, None])
        else:
            batch = ResidualBatch(factor.T[:, :, None].copy(), np.zeros(1))
        nothing = np.zeros(1, dtype=np.int64)
        return self._descend(0, batch, Path(nothing, nothing, 0, 0))

    @abstractmethod
    def leaves(self, losses: Floats, path: Path, allowed: Flags | None) -> Any:
        """The result for a batch of finished models."""

    def join(self, level: int, steps: list[Step], kept: Any, dropped: Any) -> Any:
        """The result for a batch, from those of its children; `dropped` is None if forced."""
        return None

    def halves(self, result: Any) -> tuple[Any, Any]:
        """The results for the first and the second half of a batch."""
        return None, None

    def members(self, codes: Ints) -> Flags:
        members = np.tile(self.rules.root == KEPT, (len(codes), 1))
        members[:, self.free] = (codes[:, None] >> np.arange(len(self.free))) & 1
        return members

    def _descend(self, level: int, batch: Any, path: Path) -> Any:
        forced_steps = []
        while level < self.n_forced:  # a loop, as there may be more of these than stack frames
            batch, path, steps = self._keep(level, batch, path)
            forced_steps.append(steps)
            level += 1
        if level == len(self.terms):
            result = self.leaves(batch.losses(), path, self._allowed(path))
        else:
            result = self._split(level, batch, path)
        for forced_level in reversed(range(len(forced_steps))):
            result = self.join(forced_level, forced_steps[forced_level], result, None)
        return result

    def _split(self, level: int, batch: Any, path: Path) -> Any:
        kept, kept_path, steps = self._keep(level, batch, path)
        dropped = batch.drop(len(steps))
        if kept.matrix.size <= _BATCH_CELLS and len(path.codes) <= _BATCH_MODELS:
            both = type(batch)(
                *[np.concatenate(pair, -1) for pair in zip(kept, dropped, strict=True)]
            )
            codes = np.concatenate([kept_path.codes + (kept_path.code - path.code), path.codes])
            ranks = np.concatenate([kept_path.ranks + (kept_path.rank - path.rank), path.ranks])
            results = self.halves(self._descend(level + 1, both, Path(codes, ranks, *path[2:])))
        else:
            self.control.check()
            results = (
                self._descend(level + 1, kept, kept_path),
                self._descend(level + 1, dropped, path),
            )
        return self.join(level, steps, *results)

    def _keep(self, level: int, batch: Any, path: Path) -> tuple[Any, Path, list[Step]]:
        codes, ranks, code, rank = path
        steps = []
        for column in self.blocks[level]:
            batch, step, added = batch.keep(self.scorer.geometry.tolerance[column])
            steps.append(step)
            if self.by_gram:
                rank += added
            else:
                ranks = ranks + added
        if level >= self.n_forced:
            code += 1 << (level - self.n_forced)
        return batch, Path(codes, ranks, code, rank), steps

    def _allowed(self, path: Path) -> Flags | None:
        """Which models break no rule and hold no redundant term; None if all of them."""
        rules, geometry = self.rules, self.scorer.geometry
        is_limited = rules.min_size > self.n_forced or rules.max_size < len(self.terms)
        if not (is_limited or has_links(rules)) and geometry.is_independent:
            return None
        codes = path.codes + path.code
        sizes = np.bitwise_count(codes).astype(np.int64) + self.n_forced
        allowed = (sizes >= rules.min_size) & (sizes <= rules.max_size)
        if has_links(rules):
            allowed &= links_hold(rules, self._holders(codes))
        if not geometry.is_independent:
            allowed &= path.ranks >= sizes
            if len(self.columns) > len(self.terms) and geometry.entangled.any():
                allowed[allowed] = geometry.active_columns(self.members(codes[allowed]))[1]
        return allowed

    def _holders(self, codes: Ints) -> list[Any]:
        holders = list(self.rules.root == KEPT)
        for bit, term in enumerate(self.free.tolist()):
            holders[term] = (codes & (1 << bit)) != 0
        return holders


class RankingSweep(Sweep):
    """Ranks every subset. For few terms this is quicker than a tree, and needs no compiler."""

    def fill(self, ranking: Ranking) -> None:
        self.ranking = ranking
        self.found: list[Models] = []
        try:
            self.run()
        finally:
            if self.found:
                ranking.add(concatenate(self.found))

    def leaves(self, losses: Floats, path: Path, allowed: Flags | None) -> None:
        scorer, ranking, ranks = self.scorer, self.ranking, path.ranks + path.rank
        scores = scorer.n * np.log(np.maximum(losses, scorer.floor)) + scorer.offsets[ranks]
        if ranking.max_k < np.inf:
            scores[scorer.k[ranks] > ranking.max_k] = np.inf
        if allowed is not None:
            scores[~allowed] = np.inf
        highest = np.inf if ranking.per_size else nth_lowest(scores, ranking.n_models)
        rows = np.flatnonzero(scores < highest + ranking.tie)
        members = self.members(path.codes[rows] + path.code)
        self.found.append(scorer.from_losses(members, ranks[rows], losses[rows]))
