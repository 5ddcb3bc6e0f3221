"""What the rounds ask of a tree, and how a ranking's cutoffs are put to its kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sk_aic._compiled.memory import writable
from sk_aic._control import Clock
from sk_aic._criteria import lowest_from_each_rank
from sk_aic._fitters.base import Fitter, Scale
from sk_aic._linalg.dependence import distinct
from sk_aic._linalg.tolerances import HUGE
from sk_aic._search.walk import NODE, Walk, Wanted
from sk_aic._subsets.ranking import Models, Ranking
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats, Records, States

SIZES_PER_BAND = 6  # with `per_size`; one price in the relaxation serves about this many
_MOST_FOUND = 512  # before a walk pauses


class Nodes(NamedTuple):
    """Disjoint subtrees that are still to be searched."""

    states: States
    records: Records  # of NODE
    coefs: Floats

    def take(self, rows: Any) -> "Nodes":
        return Nodes._make(column[rows] for column in self)

    @property
    def bound(self) -> float:
        return float(self.records["bound"].min(initial=np.inf))


class Found(NamedTuple):
    """As a walk records it."""

    members: Flags
    losses: Floats
    coefs: Floats


class Tree(ABC):
    """A family's side of the search. It must pickle, and never change once it is built.

    A tree may stand for its likelihood by several views, each of which is searched whole.
    """

    releases_gil = True
    scale: Scale  # with offsets by rank in coefficients
    least_found = 4  # before a walk pauses to have them fitted
    highest_loss = HUGE  # no model has a higher one

    def __init__(self, fitter: Fitter, space: Space) -> None:
        self.fitter, self.space, self.rules = fitter, space, space.search_rules
        self.view_scores, self.view_bounds = np.zeros(1), np.full(1, -np.inf)  # added to; at least
        self.root_coefs = np.empty(0)
        # Bounds ignore the rules, so the terms that others need are better decided early.
        self.urgency = np.ones(len(self.rules.root))
        np.add.at(self.urgency, self.rules.needs[:, 1], 1.0)

    @abstractmethod
    def make_ready(self, idle: Callable[[], Walk]) -> None:
        """Load or compile the kernels."""

    @abstractmethod
    def workspace(self, clock: Clock) -> Any:
        """Scratch state for one worker."""

    @abstractmethod
    def advance(self, workspace: Any, walk: Walk, budget: float) -> None:
        """Run the traversal for about `budget` nanoseconds."""

    def models(self, found: Found, clock: Clock) -> Models:
        return self.fitter.fit(distinct(self.space.firsts(found.members)), clock)


class Goal:
    """A bucket is one view's search of one range of sizes."""

    def __init__(self, tree: Tree, ranking: Ranking, tol: float) -> None:
        self.tree, self.tol, rules, fitter = tree, tol, tree.rules, tree.fitter
        self.q = (len(tree.scale.offsets) - 1) // max(fitter.geometry.n_columns, 1) or 1
        self.bands = [(rules.min_size, rules.max_size)]
        if ranking.per_size:  # where a rank is a size, each has its own cutoff within one tree
            step = SIZES_PER_BAND if fitter.geometry.widths.max(initial=1) == 1 else 1
            lows = range(rules.min_size, rules.max_size + 1, step)
            self.bands = [(low, min(low + step - 1, rules.max_size)) for low in lows]
        is_allowed = np.repeat(fitter.k <= ranking.max_k, self.q)[self.q - 1 :]
        own = np.where(is_allowed, tree.scale.offsets, np.inf)
        by_view = tree.view_scores[:, None, None] + np.array([own, lowest_from_each_rank(own)])
        self.offsets = by_view.repeat(len(self.bands), axis=0)
        per_band = max(ranking.n_models // 2, tree.least_found)
        self.enough = min(per_band * len(self.bands), _MOST_FOUND)

    def roots(self, bound: float) -> Nodes:
        """The first view's come last, and so are searched first."""
        tree, n_bands = self.tree, len(self.bands)
        records = np.zeros(len(self.offsets), dtype=NODE)
        records["bucket"] = np.arange(len(records))[::-1]
        records["view"], band = np.divmod(records["bucket"], n_bands)
        records["min_size"], records["max_size"] = np.array(self.bands)[band].T
        records["bound"] = np.maximum(tree.view_bounds[records["view"]], bound)
        repeats = (len(records), 1)
        return Nodes(np.tile(tree.rules.root, repeats), records, np.tile(tree.root_coefs, repeats))

    def wanted(self, ranking: Ranking, ceiling: float = np.inf) -> Wanted:
        slope, is_log, floor, _ = self.tree.scale
        by_rank = np.minimum(self._cutoffs(ranking) - self.tol, min(ceiling, HUGE))
        by_rank = np.tile(by_rank, (len(self.tree.view_scores), 1))
        limits = np.empty_like(self.offsets)
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = (by_rank - self.offsets[:, 0]) / slope
            own = np.minimum(np.exp(scaled) if is_log else scaled, self.tree.highest_loss)
        limits[:, 0] = np.where((own >= floor) & (scaled > -np.inf), own, -np.inf)
        limits[:, 1] = np.maximum.accumulate(limits[:, 0, ::-1], axis=1)[:, ::-1]
        top_ranks = (limits[:, 1] > -np.inf).sum(axis=1) - 1
        cutoffs = by_rank.max(axis=1)
        return Wanted(
            float(slope),
            is_log,
            float(floor),
            writable(self.offsets),
            limits,
            cutoffs,
            top_ranks,
            self.enough,
        )

    def _cutoffs(self, ranking: Ranking) -> Floats:
        """Bands × ranks, or × 1 where the rank does not matter."""
        cutoffs = ranking.cutoffs(len(self.tree.rules.root))
        if not ranking.per_size:
            return cutoffs[:, None]
        lows, highs = np.array(self.bands).T[:, :, None]
        if (lows == highs).all():
            return cutoffs[lows]
        sizes = np.arange(self.offsets.shape[2]) // self.q
        return np.where((lows <= sizes) & (sizes <= highs), cutoffs[sizes], -np.inf)
