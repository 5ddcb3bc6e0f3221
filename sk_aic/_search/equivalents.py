"""Subsets that span the same space, as with a duplicate column or a full one-hot block.

They tie, and their number multiplies with every such block. The tree visits only the first of
each kind, and the others are derived from what it finds.
"""

import numpy as np

from sk_aic._fitters.base import Scorer
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import Ranking
from sk_aic._subsets.rules import KEPT, OPEN, Rules, allows, capped_sets, make_rules
from sk_aic._types import Ints

_LARGEST_CIRCUIT = 32


def find_circuits(geometry: Geometry, rules: Rules) -> list[Ints]:
    """Sets of free one-column terms in which any one is a combination of the rest."""
    if geometry.is_independent or geometry.basis.all():
        return []
    swappable = (rules.root == OPEN) & (geometry.widths == 1)
    swappable[rules.needs.ravel()] = swappable[rules.set_terms] = False
    basis = geometry.basis
    loadings = np.abs(geometry.loadings(basis, ~basis))
    is_clear = ((loadings < 1e-9) | (loadings > 1e-4)).all(axis=0)
    circuits = []
    for last, loading in zip(geometry.owner[~basis][is_clear], loadings.T[is_clear], strict=True):
        others = geometry.owner[basis][loading > 1e-4]
        circuit = np.append(others[rules.root[others] != KEPT], last)
        if 1 < len(circuit) <= _LARGEST_CIRCUIT and swappable[circuit].all():
            circuits.append(circuit)
    return circuits


def firsts_only(rules: Rules, circuits: list[Ints]) -> Rules:
    """Forbid a circuit's last term wherever an earlier one could take its place."""
    if not circuits:
        return rules
    capped = capped_sets(rules) + [
        (np.delete(circuit, absent).tolist(), len(circuit) - 2)
        for circuit in circuits
        for absent in range(len(circuit) - 1)
    ]
    return make_rules(*rules[:3], map(tuple, rules.needs.tolist()), capped)


def add_equivalents(scorer: Scorer, rules: Rules, circuits: list[Ints], ranking: Ranking) -> None:
    """Swap last terms into the ranked subsets, until that brings no new one into the ranking."""
    seen: set[bytes] = set()
    while circuits and ranking.models is not None and ranking.n_models > 1:
        ranked = ranking.models.members
        fresh = ranked[[row.tobytes() not in seen for row in ranked]]
        if len(fresh) == 0:
            return
        seen.update(row.tobytes() for row in fresh)
        variants = []
        for circuit in circuits:
            spanning = fresh[fresh[:, circuit[:-1]].all(axis=1)]
            for leaving in circuit[:-1]:
                variants.append(spanning.copy())
                variants[-1][:, [leaving, circuit[-1]]] = False, True
        members = np.concatenate(variants)
        ranking.add(scorer.fit(members[allows(rules, members)]))
