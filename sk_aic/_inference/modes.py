"""Good subsets that a chain could not reach by single steps, and the jumps that lead to them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sk_aic._compiled.tableau import TableauProblem
from sk_aic._control import Clock
from sk_aic._linalg.dependence import distinct
from sk_aic._search.heuristics import Descent
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import DROPPED, KEPT, OPEN, Rules, allows, forcing
from sk_aic._types import Flags, Ints

_BARRIER = 6.0  # a chain seldom takes a step that costs more than this
_WINDOW = 20.0  # a mode that scores this much worse has under 1e-4 of the best one's weight
_MOST_RANKED, _MOST_MODES = 32, 64
_MOST_FORCED = 200  # terms that are flipped by force
_MOST_RIVALS = 8  # ways to do without one term
_MOST_BACKWARD = 200  # terms of a largest model that descents start from
_EXACT_SECONDS = 2.0  # for all exact searches together

# The best model under some rules, if it scores under a ceiling and is proved within some seconds.
BestWithin = Callable[[Rules, float, float], Models | None]


class Modes(NamedTuple):
    subsets: Flags  # the anchor first
    jumps: Flags  # sets of terms to flip together


class ModeFinder:
    """Forces a flip of each term that is hard to flip in the best model, and chooses the rest."""

    def __init__(
        self,
        problem: TableauProblem,
        rules: Rules,
        best: Models,
        best_within: BestWithin,
        clock: Clock,
    ) -> None:
        self.rules, self.best, self.best_within, self.clock = rules, best, best_within, clock
        self.anchor, self.descent = best.members[0], Descent(problem, rules, clock)
        self.exact_clock = Clock(min(_EXACT_SECONDS, clock.left / 8))
        self.here = self.descent.at(self.anchor)
        self.has_largest = len(self.anchor) <= _MOST_BACKWARD
        self.is_firm_in_largest = self.anchor.copy()
        if self.has_largest:
            self.is_firm_in_largest = self._firm(rules.root != DROPPED)

    def find(self) -> Modes:
        found = [*self.best.members[:_MOST_RANKED]]
        for term in self._hard_terms():
            self.clock.check()
            found += self._rivals(term) if self.anchor[term] else self._partners(term)
        subsets = distinct(np.array(found))
        subsets = subsets[allows(self.rules, subsets) & ((subsets != self.anchor).sum(axis=1) != 1)]
        scores = np.array([self.descent.at(subset).score for subset in subsets[1:]])
        subsets = subsets[[0, *(1 + np.argsort(scores)[:_MOST_MODES])]]
        return Modes(subsets, self._jumps(subsets))

    def _hard_terms(self) -> Ints:
        """Terms that help only together look idle in the best model, and firm in the largest."""
        is_costly = self.here.flips > self.here.score + _BARRIER
        is_hard = (is_costly | self.is_firm_in_largest & ~self.anchor) & (self.rules.root == OPEN)
        order = np.lexsort((~self.is_firm_in_largest, ~self.anchor))
        return order[is_hard[order]][:_MOST_FORCED]

    def _partners(self, term: int) -> list[Flags]:
        """Good subsets that hold a term which the best model lacks."""
        rules = forcing(self.rules, term, KEPT)
        return [] if rules is None else self._descend(rules, self.is_firm_in_largest[term])

    def _rivals(self, term: int) -> Iterator[Flags]:
        """Good subsets that lack it. What replaces it is barred in turn, to find the next."""
        rules: Rules | None = self.rules
        for _ in range(_MOST_RIVALS):
            if rules is None or (rules := forcing(rules, term, DROPPED)) is None:
                return
            rivals = self._descend(rules, True) or self._search(rules)
            yield from rivals
            if not rivals or not (is_new := self._firm(rivals[0]) & ~self.anchor).any():
                return
            term = int(is_new.argmax())

    def _descend(self, rules: Rules, also_backward: bool) -> list[Flags]:
        """Best first. Steps from the anchor miss terms that help only together."""
        self.descent.rules, possible = rules, rules.root != DROPPED
        starts = [self.anchor & possible | (rules.root == KEPT)]
        starts += [possible] * bool(also_backward and self.has_largest)
        minima = sorted(map(self.descent.run, starts), key=lambda minimum: minimum.score)
        self.descent.rules = self.rules
        near = [m.members for m in minima if m.score < self.here.score + _WINDOW]
        return [members for members in near if allows(rules, members[None])[0]]

    def _search(self, rules: Rules) -> list[Flags]:
        if self.exact_clock.expired:
            return []
        found = self.best_within(rules, self.best.score[0] + _WINDOW, self.exact_clock.left)
        return [] if found is None else [found.members[0]]

    def _firm(self, subset: Flags) -> Flags:
        """Its terms that are hard to drop."""
        return subset & (self.descent.costs(subset) > _BARRIER)

    def _jumps(self, subsets: Flags) -> Flags:
        """Modes also differ in terms that hardly matter. A jump without those works more often."""
        is_firm = np.array([self._firm(subset) for subset in subsets])
        whole = subsets ^ subsets[0]
        cores = whole & (is_firm | is_firm[0])
        jumps = np.vstack([_cycles(self.rules), cores, whole[cores.any(axis=1)]])
        return distinct(jumps[jumps.sum(axis=1) > 1])


def _cycles(rules: Rules) -> Flags:
    """The sets of terms that need each other."""
    needs, size = rules.needs[(rules.root[rules.needs] == OPEN).all(axis=1)], len(rules.root)
    graph = coo_array((np.ones(len(needs)), tuple(needs.T.astype(np.int32))), shape=(size, size))
    labels = connected_components(graph, connection="strong")[1]
    return np.asarray(labels == np.flatnonzero(np.bincount(labels) > 1)[:, None])
