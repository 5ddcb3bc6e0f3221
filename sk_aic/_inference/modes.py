"""Good subsets that a chain could not reach by single steps, and the jumps that lead to them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sk_aic._compiled.tableau import TableauProblem
from sk_aic._control import Clock
from sk_aic._fitters.base import Fitter
from sk_aic._linalg.dependence import distinct
from sk_aic._search.heuristics import Descent
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, allows, propagate
from sk_aic._types import Flags

_BARRIER = 6.0  # a chain seldom takes a step that costs more than this
_WINDOW = 20.0  # a mode that scores this much worse has under 1e-4 of the best one's weight
_MOST_MODES, _MOST_FORCED = 32, 200
_MOST_BACKWARD = 200  # terms, from which a descent is started for each of the best model's
_EXACT_SECONDS = 2.0  # for all exact searches together

# The best model under some rules, if it scores under a ceiling and is proved within some seconds.
BestWithin = Callable[[Rules, float, float], Models | None]


class Modes(NamedTuple):
    subsets: Flags  # the anchor first
    jumps: Flags  # sets of terms to flip together


def find_modes(
    fitter: Fitter,
    problem: TableauProblem,
    rules: Rules,
    best: Models,
    best_within: BestWithin,
    clock: Clock,
) -> Modes:
    """Each term that is hard to flip in the best model is flipped by force, and the rest refitted."""
    anchor, descent = best.members[0], Descent(problem, rules, clock)
    here, exact = descent.at(anchor), Clock(min(_EXACT_SECONDS, clock.left / 8))
    is_hard = np.where(anchor, here.flips > here.score + _BARRIER, descent.costs(anchor) == np.inf)
    found = [*best.members[:_MOST_MODES]]
    for term in np.flatnonzero(is_hard & (rules.root == OPEN))[:_MOST_FORCED]:
        clock.check()
        forced = rules._replace(root=rules.root.copy())
        forced.root[term] = DROPPED if anchor[term] else KEPT
        if propagate(forced, forced.root, rules.min_size, rules.max_size) < 0:
            continue
        near = _descend(descent, forced, anchor, anchor[term], here.score + _WINDOW)
        if not near and anchor[term] and not exact.expired:
            rival = best_within(forced, best.score[0] + _WINDOW, exact.left)
            near = [] if rival is None else [rival.members[0]]
        found += near
    descent.rules = rules
    subsets = distinct(np.array(found))
    subsets = subsets[allows(rules, subsets)]
    scores = np.array([descent.at(subset).score for subset in subsets[1:]])
    subsets = subsets[[0, *(1 + np.argsort(scores)[: 2 * _MOST_MODES])]]
    return Modes(subsets, _jumps(descent, subsets))


def _descend(
    descent: Descent, rules: Rules, anchor: Flags, is_dropped: bool, ceiling: float
) -> list[Flags]:
    """Steps from the anchor miss terms that help only together. Steps from all terms do not."""
    descent.rules, possible = rules, rules.root != DROPPED
    starts = [anchor & possible | (rules.root == KEPT)]
    starts += [possible] * bool(is_dropped and len(anchor) <= _MOST_BACKWARD)
    minima = [descent.run(start) for start in starts]
    return [m.members for m in minima if m.score < ceiling and allows(rules, m.members[None])[0]]


def _jumps(descent: Descent, subsets: Flags) -> Flags:
    """Two modes also differ in terms that hardly matter. A jump without those works more often."""
    is_firm = np.array([descent.costs(subset) > _BARRIER for subset in subsets])
    whole = subsets ^ subsets[0]
    cores = whole & np.where(subsets, is_firm, is_firm[0])
    jumps = np.vstack([_cycles(descent.rules), cores, whole[cores.any(axis=1)]])
    return distinct(jumps[jumps.sum(axis=1) > 1])


def _cycles(rules: Rules) -> Flags:
    """The sets of terms that need each other."""
    needs, size = rules.needs[(rules.root[rules.needs] == OPEN).all(axis=1)], len(rules.root)
    graph = coo_array((np.ones(len(needs)), tuple(needs.T.astype(np.int32))), shape=(size, size))
    labels = connected_components(graph, connection="strong")[1]
    return np.asarray(labels == np.flatnonzero(np.bincount(labels) > 1)[:, None])
