"""Subsets that span the same columns are one model. The first allowed one stands for it.

Of two subsets, the first is the one that holds the earliest term on which they differ.
"""

import numpy as np

from sk_aic._linalg.dependence import Cluster, independent_columns, unique_rows
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.rules import (
    DROPPED,
    KEPT,
    OPEN,
    Rules,
    allows,
    capped_sets,
    has_links,
    make_rules,
    propagate,
    states_of,
)
from sk_aic._types import Flags, States

_LARGEST_CIRCUIT = 32  # whose later forms are worth a rule each


class Aliases:
    def __init__(self, geometry: Geometry, rules: Rules) -> None:
        self.geometry, self.rules = geometry, rules
        self.is_linked = np.zeros(len(rules.root), dtype=bool)
        self.is_linked[rules.needs.ravel()] = self.is_linked[rules.set_terms] = True
        has_size_limit = rules.min_size > 0 or rules.max_size < len(rules.root)
        has_wide_term = (geometry.widths[geometry.entangled] > 1).any()
        # Whether the first form of a model can depend on terms outside the clusters.
        self.depends_on_others = (self.is_linked & geometry.entangled).any() or (
            has_size_limit and has_wide_term
        )
        self._known: dict[tuple[bytes, int, int, bool], States] = {}

    def firsts(self, members: Flags) -> Flags:
        """For allowed subsets. One with a redundant term stays as it is."""
        if not (clusters := self.geometry.clusters_in_play(members)):
            return members
        firsts, choices = members.copy(), states_of(members)
        is_sound = np.ones(len(members), dtype=bool)
        # As if no rule tied the clusters together.
        for cluster in self.geometry.clusters if self.depends_on_others else clusters:
            terms = cluster.terms
            firsts[:, terms], choices[:, terms], is_own_sound = self.within(
                cluster, members[:, terms]
            )
            is_sound &= is_own_sound
        firsts[~is_sound] = members[~is_sound]
        changed = np.flatnonzero((firsts != members).any(axis=1))
        for row in changed[~allows(self.rules, firsts[changed])]:
            firsts[row] = self._first_allowed(choices[row])
        return firsts

    def within(self, cluster: Cluster, members: Flags) -> tuple[Flags, States, Flags]:
        """For subsets of a cluster's terms: their first forms, the terms that other forms may
        differ in, and whether they have no redundant term."""
        spans, firsts, choices = cluster.spans(members), members.copy(), states_of(members)
        is_free = spans.closure & cluster.is_inside & (self.rules.root[cluster.terms] == OPEN)
        rows = np.flatnonzero((is_free & ~members).any(axis=1) & spans.is_sound)
        if len(rows):
            choices[rows] = np.where(is_free[rows], np.int8(OPEN), choices[rows])
            first, which = unique_rows(spans.closure[rows])
            firsts[rows] = np.array([self._first_in(cluster, choices[row]) for row in rows[first]])[
                which
            ]
        return firsts, choices, spans.is_sound

    def are_first(self, members: Flags) -> Flags:
        return np.asarray((self.firsts(members) == members).all(axis=1))

    def fewer_forms(self) -> Rules:
        """Rules that spare a search most later forms of a model, and never its first.

        If one-column terms make a circuit, its last may not take the place of an earlier one.
        """
        rules, geometry = self.rules, self.geometry
        is_swappable = (rules.root == OPEN) & (geometry.widths == 1) & ~self.is_linked
        capped = []
        for circuit in geometry.circuits:
            others = geometry.owner[circuit.others]
            terms = np.append(others[rules.root[others] != KEPT], geometry.owner[circuit.column])
            can_bind = 1 < len(terms) <= min(_LARGEST_CIRCUIT, rules.max_size + 1)
            if circuit.is_clear and can_bind and is_swappable[terms].all():
                capped += [
                    (np.delete(terms, t).tolist(), len(terms) - 2) for t in range(len(terms) - 1)
                ]
        if not capped:
            return rules
        tighter = make_rules(
            rules.root.copy(),
            *rules[1:3],
            map(tuple, rules.needs.tolist()),
            capped_sets(rules) + capped,
        )
        propagate(tighter, tighter.root, rules.min_size, rules.max_size)
        return tighter

    def _first_in(self, cluster: Cluster, choices: States) -> Flags:
        if len(cluster.columns) == len(cluster.terms):  # then the greedy choice is the first
            order = np.concatenate([(choices == KEPT).nonzero()[0], (choices == OPEN).nonzero()[0]])
            first = np.zeros(len(choices), dtype=bool)
            first[order] = independent_columns(cluster.matrix[:, order], cluster.tolerance[order])
            return np.asarray(first | (choices == KEPT))  # a kept term may have columns elsewhere
        state = np.full(len(self.rules.root), DROPPED, dtype=np.int8)
        state[cluster.terms] = choices
        return (
            self._search(state, [cluster], make_rules(state, 0, len(state)))[cluster.terms] == KEPT
        )

    def _first_allowed(self, choices: States) -> Flags:
        """Terms that are neither linked nor in a cluster matter only through their number."""
        matters = self.is_linked | self.geometry.entangled
        n_others = int(np.count_nonzero(choices[~matters] == KEPT))
        rules = self.rules._replace(
            min_size=self.rules.min_size - n_others, max_size=self.rules.max_size - n_others
        )
        state = self._search(
            np.where(matters, choices, np.int8(DROPPED)), self.geometry.clusters, rules
        )
        return np.where(matters, state, choices) == KEPT

    def _search(self, root: States, clusters: list[Cluster], rules: Rules) -> States:
        """Depth first, for the first way to decide the open terms that keeps their span."""
        key = (root.tobytes(), rules.min_size, rules.max_size, has_links(rules))
        if key in self._known:
            return self._known[key]
        ranks = [
            cluster.spans(root[None, cluster.terms] != DROPPED).basis.sum() for cluster in clusters
        ]
        pending = [root.copy()]
        while True:
            state = pending.pop()
            n_open = propagate(rules, state, rules.min_size, rules.max_size)
            if n_open < 0 or not all(map(_may_span, clusters, ranks, [state] * len(ranks))):
                continue
            if n_open == 0:
                return self._known.setdefault(key, state)
            for decision in (DROPPED, KEPT):
                pending.append(state.copy())
                pending[-1][np.argmax(state == OPEN)] = decision


def first_among(geometry: Geometry, listed: Flags) -> Flags:
    """Which of some distinct, hand-picked subsets span columns that no earlier one of them does."""
    closures = listed.copy()
    for cluster in geometry.clusters:
        closures[:, cluster.terms] = cluster.spans(listed[:, cluster.terms]).closure
    is_sound = geometry.active_columns(listed)[1]
    order = np.lexsort([*~listed.T[::-1], ~is_sound])
    return np.isin(np.arange(len(listed)), order[unique_rows(closures[order])[0]])


def _may_span(cluster: Cluster, rank: int, state: States) -> bool:
    own = state[cluster.terms]
    spans = cluster.spans(np.array([own == KEPT, own != DROPPED]))
    return bool(spans.is_sound[0] and spans.basis[1].sum() >= rank)
