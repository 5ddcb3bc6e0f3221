"""A least-squares problem as the heuristics and the sampler see it, whatever the family."""

from typing import Any, NamedTuple

import numpy as np

from sk_aic._compiled.machine import padded_zeros
from sk_aic._compiled.tableau import Tableau, allocate_tableau
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.rules import Rules
from sk_aic._types import Floats, Ints

_LARGEST_TABLEAU = 1000  # columns in one model


class Quadratic(NamedTuple):
    """A subset scores `n log(rss) + penalty[rank]`, on a Gram matrix with y last."""

    gram: Floats
    starts: Ints
    penalty: Floats
    n: float
    ridge: float

    @classmethod
    def of_factor(
        cls, factor: Floats, geometry: Geometry, penalty: Floats, n: float
    ) -> "Quadratic":
        may_overlap = geometry.widths.max(initial=0) > 1 and not geometry.is_independent
        gram = padded_zeros(factor.shape[1], factor.shape[1])
        np.matmul(factor.T, factor, out=gram[:, : len(gram)])
        return cls(gram, geometry.starts, penalty, float(n), 1e-8 * may_overlap)

    def tableau(self) -> Tableau:
        gram, starts, penalty = map(writable, self[:3])
        capacity = min(len(gram) - 1, _LARGEST_TABLEAU)
        return allocate_tableau(gram, starts, penalty, self.n, self.ridge, capacity)


def whitened(geometry: Geometry) -> tuple[Floats, Floats]:
    """The factor with each term's columns made orthonormal, and their tolerances.

    A term moves as a block, so this changes no score, and it lets a diagonal bound fit blocks.
    """
    factor, tolerance = geometry.factor.copy(), geometry.tolerance.copy()
    for span, transform in geometry.whitening():
        factor[:, span] = factor[:, span] @ transform
        tolerance[span] = np.maximum.accumulate(tolerance[span])
    return factor, tolerance


def urgency(rules: Rules) -> Floats:
    """Bounds ignore the rules, so the terms that others need are better decided early."""
    return np.bincount(rules.needs[:, 1], minlength=len(rules.root)).astype(float) + 1


def padded_copy(matrix: Floats) -> Floats:
    padded = padded_zeros(*matrix.shape)
    padded[:, : matrix.shape[1]] = matrix
    return padded


def writable(array: Any) -> Any:
    """Workers may receive read-only arrays, for which Numba would compile everything again."""
    return np.asarray(array) if array.flags.writeable else np.array(array)


def writable_rules(rules: Rules) -> Rules:
    return Rules._make(
        writable(field) if isinstance(field, np.ndarray) else field for field in rules
    )
