"""The tree for any fitter: no model fits better than one that holds all of its terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.base import Fitter, Scale
from sk_aic._linalg.tolerances import SCORE_MARGIN
from sk_aic._search.tree import Tree
from sk_aic._search.walk import AGAIN, FROM_RANK, PRUNED, Walk, record, traversal
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats, Ints


class PlainWorkspace(NamedTuple):
    tree: "MonotoneTree"
    clock: Clock


class MonotoneTree(Tree):
    """Its loss is the fitter's misfit."""

    releases_gil = False

    def __init__(self, fitter: Fitter, space: Space) -> None:
        super().__init__(fitter, space)
        self.scale = Scale(1.0, False, -np.inf, fitter.penalty - SCORE_MARGIN)

    def make_ready(self, idle: Callable[[], Walk]) -> None:
        """It has no kernel."""

    def workspace(self, clock: Clock) -> PlainWorkspace:
        return PlainWorkspace(self, clock)

    def advance(self, workspace: PlainWorkspace, walk: Walk, budget: float) -> None:
        _traverse(workspace, self.rules, walk, budget)

    def examine(self, walk: Walk, level: int, clock: Clock) -> int:
        node, state = walk.nodes[level], walk.states[level]
        terms = np.flatnonzero(state == OPEN)
        extra_sizes, ranks = self._least_ranks(
            state == KEPT, terms, node["min_size"], node["max_size"]
        )
        limits = walk.wanted.limits[node["bucket"], FROM_RANK, ranks]
        if limits.max(initial=-np.inf) == -np.inf:
            return PRUNED
        whole = self._least_misfits((state != DROPPED)[None], clock)[0]
        if whole > limits[0]:
            return PRUNED
        if len(terms) == 0:
            record(walk, level, state, np.nan)
            return PRUNED
        without = (state != DROPPED) & (np.arange(len(state)) != terms[:, None])
        singles = np.maximum(self._least_misfits(without, clock), whole)
        # A model that keeps j more terms drops one that is at least the (j + 1)-th dearest.
        least = np.append(np.sort(singles)[::-1], whole)[extra_sizes]
        is_alive = least <= limits
        if not is_alive.any():
            return PRUNED
        scores = least + walk.wanted.offsets[node["bucket"], FROM_RANK, ranks]
        node["bound"] = max(node["bound"], scores[is_alive].min())
        is_needed = singles > limits[is_alive][0]
        state[terms[is_needed]] = KEPT
        if is_needed.any():
            return AGAIN
        return int(terms[singles.argmax()])

    def _least_misfits(self, members: Flags, clock: Clock) -> Floats:
        return self.fitter.misfit(self.fitter.least_losses(members, clock))

    def _least_ranks(
        self, kept: Flags, terms: Ints, min_size: int, max_size: int
    ) -> tuple[Ints, Ints]:
        """How many more terms a model may keep, and the least rank that it then has."""
        geometry, n_kept = self.fitter.geometry, int(np.count_nonzero(kept))
        active, is_sound = geometry.active_columns(kept[None])
        widths = np.sort(np.where(geometry.entangled, 1, geometry.widths)[terms])
        ranks = np.minimum(active.sum() + np.append(0, widths.cumsum()), geometry.n_columns)
        most = min(max_size - n_kept, len(terms)) if is_sound[0] else -1
        sizes = np.arange(max(min_size - n_kept, 0), most + 1)
        return sizes, ranks[sizes]


def _examine(space: PlainWorkspace, rules: Rules, walk: Walk, level: int) -> int:
    turn = Clock(0.0)
    term = space.tree.examine(walk, level, space.clock)
    walk.tally[0]["work"] -= 1e9 * turn.left
    return term


_traverse = traversal(_examine, lambda space, level: None)
