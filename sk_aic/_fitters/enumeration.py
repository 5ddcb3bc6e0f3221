"""Every subset of a least-squares problem, in NumPy, with the models along the last axis.

Terms are decided one level at a time. While a batch is small, its two children are joined into
one; after that they are visited in turn, so memory does not grow with the number of models.
"""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._linalg.dependence import Cluster
from sk_aic._linalg.tolerances import SMALLEST_TOLERANCE, TINY, WELL_CONDITIONED, gram_is_accurate
from sk_aic._subsets.ranking import Models, Ranking, concatenate, nth_lowest
from sk_aic._subsets.rules import KEPT, OPEN, has_links, links_hold
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats, Ints, States

_BATCH_CELLS = 2**16
_MOST_JOINED = 13  # terms that vary within a batch
_MANY_TERMS = 16  # past this many free ones, speed is worth the last digits of the errors
_COLLINEAR = 1e4  # a variance inflation factor


class Projection(NamedTuple):
    """What projecting out one column leaves behind."""

    loadings: Floats  # of the later columns and y on it
    inverse_pivot: Floats  # zero where the column was dependent


class GramBatch(NamedTuple):
    """The residual Gram matrices of the undecided columns and y. Fast, but squares errors."""

    matrix: Floats

    def drop(self, width: int) -> "GramBatch":
        return GramBatch(self.matrix[width:, width:])

    def keep(self, tolerance: float) -> tuple["GramBatch", Projection]:
        """Project out the first column."""
        whole = self.matrix
        row, inverse = whole[0, 1:], np.reciprocal(whole[0, 0])
        loadings = row * inverse
        matrix = row[:, None] * loadings
        np.subtract(whole[1:, 1:], matrix, matrix)
        return GramBatch(matrix), Projection(loadings, inverse)

    def joined(self, other: "GramBatch") -> "GramBatch":
        return GramBatch(np.concatenate((self.matrix, other.matrix), 2))

    def grams(self) -> Floats:
        return self.matrix

    def losses(self) -> Floats:
        return self.matrix[0, 0]

    def ranks(self, n_columns: Ints) -> Ints:
        return n_columns


class ResidualBatch(NamedTuple):
    """The residuals themselves, for modified Gram-Schmidt: stable at any condition number."""

    matrix: Floats  # columns × rows × models
    noise: Floats  # the largest tolerance among the kept columns
    n_independent: Ints  # of the kept columns
    form: Floats  # the fitter's `intercept_form`, rewritten in the undecided columns and y
    leverage: Floats  # what the kept columns add to the intercept's variance, over σ²

    def drop(self, width: int) -> "ResidualBatch":
        return self._replace(matrix=self.matrix[width:], form=self.form[width:])

    def keep(self, tolerance: float) -> tuple["ResidualBatch", Projection]:
        products = np.einsum("rb,crb->cb", self.matrix[0], self.matrix)
        noise = np.maximum(self.noise, tolerance)
        independent = products[0] > noise**2
        inverse = independent / np.maximum(products[0], TINY)
        loadings = products[1:] * inverse
        matrix = loadings[:, None] * self.matrix[0]
        np.subtract(self.matrix[1:], matrix, out=matrix)
        noise = np.where(independent, noise, self.noise)
        form = self.form[1:] - self.form[0] * loadings
        leverage = self.leverage + self.form[0] ** 2 * inverse
        kept = ResidualBatch(matrix, noise, self.n_independent + independent, form, leverage)
        return kept, Projection(loadings, inverse)

    def joined(self, other: "ResidualBatch") -> "ResidualBatch":
        return ResidualBatch(*[np.concatenate(pair, -1) for pair in zip(self, other, strict=True)])

    def grams(self) -> Floats:
        return np.einsum("irb,jrb->ijb", self.matrix, self.matrix)

    def losses(self) -> Floats:
        return np.einsum("rb,rb->b", self.matrix[0], self.matrix[0])

    def ranks(self, n_columns: Ints) -> Ints:
        return self.n_independent


class Path(NamedTuple):
    """The decisions behind a batch. A model's code has a bit for each free term that it holds."""

    code: int  # of the terms that all its models hold ...
    width: int  # ... and the number of their columns
    bits: tuple[int, ...]  # of the terms that vary within it, in the order they were joined ...
    widths: tuple[int, ...]  # ... and the columns of each

    def kept(self, bit: int, width: int) -> "Path":
        return Path(self.code + bit, self.width + width, self.bits, self.widths)

    def varied(self, bit: int, width: int) -> "Path":
        return Path(self.code, self.width, (*self.bits, bit), (*self.widths, width))

    def codes(self) -> Ints:
        return _subset_sums(self.bits) + self.code

    def n_columns(self) -> Ints:
        return _subset_sums(self.widths) + self.width


@lru_cache(maxsize=8)
def _subset_sums(values: tuple[int, ...]) -> Ints:
    """In the order of a batch: the models that hold the last term come first."""
    sums = np.zeros(1, dtype=np.int64)
    for value in values:
        sums = np.concatenate([sums + value, sums])
    return sums


def _ordered(free: list[int], fitter: LeastSquares) -> list[int]:
    """Narrow terms go last, where there are most batches. Collinear ones go first, since the
    variance of a coefficient is built from those of the later ones, and theirs would swamp it."""
    geometry = fitter.geometry
    priority: np.ndarray = geometry.widths
    if not gram_is_accurate(geometry.condition, fitter.n):
        design = geometry.factor[:, :-1]
        inflation = np.linalg.inv(
            design.T @ design + SMALLEST_TOLERANCE * np.eye(design.shape[1])
        ).diagonal()
        worst = np.zeros(len(priority))
        np.maximum.at(worst, geometry.owner, inflation)
        # The cap leaves dependent terms in order, so that the first of equal columns is fitted.
        priority = np.where(worst > _COLLINEAR, np.minimum(worst, WELL_CONDITIONED), priority)
    return sorted(free, key=priority.tolist().__getitem__, reverse=True)


class Opening(NamedTuple):
    """The first levels, as far as one batch holds them: for few terms, all of the way down."""

    key: tuple[Any, ...]
    batch: Any
    path: Path
    steps: list[list[Projection]]  # per level


class Enumeration(ABC):
    """Calls `leaves` on every batch that reaches `last_level`, and `join` on the way back up."""

    def __init__(self, fitter: LeastSquares, space: Space, clock: Clock) -> None:
        self.fitter, self.aliases, self.clock = fitter, space.aliases, clock
        self.rules = rules = space.rules._replace(root=space.search_rules.root)
        geometry, states = fitter.geometry, rules.root.tolist()
        starts = geometry.starts.tolist()
        forced, free = (
            [term for term, state in enumerate(states) if state == wanted]
            for wanted in (KEPT, OPEN)
        )
        self.free = _ordered(free, fitter)
        self.terms, self.n_forced = forced + self.free, len(forced)
        self.blocks = [range(starts[term], starts[term + 1]) for term in self.terms]
        self.columns = [column for block in self.blocks for column in block]
        self.tolerance = geometry.tolerance.tolist()
        self.last_level, self.most_joined = len(self.terms), _MOST_JOINED
        is_long = len(free) > _MANY_TERMS
        self.by_gram = geometry.is_independent and gram_is_accurate(
            geometry.condition, fitter.n, is_long
        )
        self.allows_all = (
            geometry.is_independent
            and not has_links(rules)
            and rules.min_size <= len(forced)
            and rules.max_size >= len(self.terms)
            and fitter.penalty[-1] < np.inf
        )

    def run(self) -> Any:
        key = (self.terms, self.n_forced, self.last_level, self.most_joined)
        opening = self.fitter.opening  # the one that sums starts just as the one that ranked did
        if opening is None or opening.key != key:
            opening = self.fitter.opening = self._open(key)
        result = self._descend(len(opening.steps), opening.batch, opening.path)
        for level in reversed(range(len(opening.steps))):
            results = (result, None) if level < self.n_forced else self.halves(result)
            result = self.join(level, opening.steps[level], *results)
        return result

    @abstractmethod
    def leaves(self, batch: Any, path: Path) -> Any:
        """The result for a batch at the last level."""

    def join(self, level: int, steps: list[Projection], kept: Any, dropped: Any) -> Any:
        """The result for a batch, from those of its children; `dropped` is None if forced."""
        return None

    def halves(self, result: Any) -> tuple[Any, Any]:
        """The results for the first and the second half of a batch."""
        return None, None

    def members(self, codes: Ints) -> Flags:
        members = np.empty((len(codes), len(self.rules.root)), dtype=bool)
        members[:] = self.rules.root == KEPT
        members[:, self.free] = (codes[:, None] >> np.arange(len(self.free))) & 1
        return members

    def allowed(self, codes: Ints, ranks: Ints) -> Flags:
        """Which models break no rule, and have a fitting rank. Needless if `allows_all`."""
        rules, geometry = self.rules, self.fitter.geometry
        sizes = np.bitwise_count(codes).astype(np.int64) + self.n_forced
        allowed = (sizes >= rules.min_size) & (sizes <= rules.max_size)
        allowed &= (self.fitter.penalty < np.inf)[ranks]
        if has_links(rules):
            allowed &= links_hold(rules, self._holders(codes))
        if not geometry.is_independent:
            allowed &= ranks >= sizes
        return allowed

    def are_distinct(self, codes: Ints) -> Flags:
        """Which allowed models have no redundant term, and are the first form of their span."""
        geometry, aliases = self.fitter.geometry, self.aliases
        if aliases is not None and aliases.depends_on_others:
            members = self.members(codes)
            return geometry.active_columns(members)[1] & aliases.are_first(members)
        are_distinct = np.ones(len(codes), dtype=bool)
        if aliases is None:
            return are_distinct
        for cluster, bits, verdicts in self._verdicts:
            keys = codes & bits
            own = verdicts.take(keys)
            if not own.all():
                new = np.unique(keys[own == 0])
                members = self.members(new)[:, cluster.terms]
                firsts, _, is_sound = aliases.within(cluster, members)
                verdicts[new] = np.where(is_sound & (firsts == members).all(axis=1), 1, -1)
                own = verdicts.take(keys)
            are_distinct &= own > 0
        return are_distinct

    @cached_property
    def _verdicts(self) -> list[tuple[Cluster, int, States]]:
        """Per cluster, its terms' bits, and by those bits of a code: 1 if it is distinct, −1 if
        not, and 0 until it is met. Those terms come first, so the tables are short."""
        verdicts = []
        for cluster in self.fitter.geometry.clusters:
            bits = sum(1 << bit for bit, term in enumerate(self.free) if term in cluster.terms)
            verdicts.append((cluster, bits, np.zeros(bits + 1, dtype=np.int8)))
        return verdicts

    def _open(self, key: tuple[Any, ...]) -> Opening:
        factor = self.fitter.geometry.factor.take([*self.columns, -1], axis=1)
        batch: Any
        if self.by_gram:
            batch = GramBatch((factor.T @ factor)[:, :, None])
        else:
            form = np.append(self.fitter.intercept_form[self.columns], 0.0)[:, None]
            zero = np.zeros(1)
            batch = ResidualBatch(factor.T[:, :, None].copy(), zero, zero.astype(int), form, zero)
        path, levels = Path(0, 0, (), ()), []
        for level in range(self.last_level):
            if level >= self.n_forced and not self._may_join(batch, path):
                break
            kept, steps = self._keep(level, batch)
            levels.append(steps)
            if level < self.n_forced:
                batch, path = kept, path.kept(0, len(steps))
            else:
                batch = kept.joined(batch.drop(len(steps)))
                path = path.varied(1 << (level - self.n_forced), len(steps))
        return Opening(key, batch, path, levels)

    def _descend(self, level: int, batch: Any, path: Path) -> Any:
        if level == self.last_level:
            return self.leaves(batch, path)
        kept, steps = self._keep(level, batch)
        bit, width = 1 << (level - self.n_forced), len(steps)
        dropped = batch.drop(width)
        if self._may_join(kept, path):
            kept = kept.joined(dropped)
            results = self.halves(self._descend(level + 1, kept, path.varied(bit, width)))
        else:
            self.clock.check()
            results = (
                self._descend(level + 1, kept, path.kept(bit, width)),
                self._descend(level + 1, dropped, path),
            )
        return self.join(level, steps, *results)

    def _may_join(self, batch: Any, path: Path) -> bool:
        return batch.matrix.size <= _BATCH_CELLS and len(path.bits) < self.most_joined

    def _keep(self, level: int, batch: Any) -> tuple[Any, list[Projection]]:
        steps = []
        for column in self.blocks[level]:
            batch, step = batch.keep(self.tolerance[column])
            steps.append(step)
        return batch, steps

    def _holders(self, codes: Ints) -> list[Any]:
        holders = list(self.rules.root == KEPT)
        linked = {*self.rules.needs.ravel().tolist(), *self.rules.set_terms.tolist()}
        for bit, term in enumerate(self.free):
            if term in linked:
                holders[term] = (codes & (1 << bit)) != 0
        return holders


class RankingEnumeration(Enumeration):
    """Ranks every subset. For few terms this is quicker than a tree, and needs no compiler."""

    def fill(self, ranking: Ranking) -> None:
        self.ranking, self.highest = ranking, np.inf
        self.found: list[Models] = []
        try:
            self.run()
        finally:
            if self.found:
                ranking.add(concatenate(self.found))

    def leaves(self, batch: Any, path: Path) -> None:
        fitter, ranking = self.fitter, self.ranking
        losses, codes, ranks = batch.losses(), path.codes(), batch.ranks(path.n_columns())
        scores = np.log(np.maximum(losses, fitter.floor))
        scores *= fitter.n
        scores += fitter.offsets.take(ranks)
        if ranking.max_k < np.inf:
            scores[fitter.k[ranks] > ranking.max_k] = np.inf
        if not self.allows_all:
            scores[~self.allowed(codes, ranks)] = np.inf
        wanted = len(scores) if ranking.per_size else ranking.n_models
        (rows,) = (scores < min(nth_lowest(scores, wanted), self.highest) + ranking.tie).nonzero()
        if self.aliases is not None:
            rows = self._distinct_rows(scores, codes, wanted)
        if len(rows) >= wanted and not ranking.per_size:
            self.highest = scores[rows].max()
        self.found.append(fitter.from_losses(self.members(codes[rows]), ranks[rows], losses[rows]))

    def _distinct_rows(self, scores: Floats, codes: Ints, wanted: int) -> Ints:
        """Telling forms apart is dear, so it is done only as far down as the best `wanted`."""
        count = 2 * wanted
        while True:
            highest = min(nth_lowest(scores, count), self.highest)
            (rows,) = (scores < highest + 2 * self.ranking.tie).nonzero()
            count, rows = 4 * max(count, len(rows)), rows[self.are_distinct(codes[rows])]
            if highest == self.highest or np.count_nonzero(scores[rows] <= highest) >= wanted:
                return rows
