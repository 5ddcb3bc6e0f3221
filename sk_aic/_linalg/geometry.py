"""Terms as blocks of reduced columns: the one definition of rank and of a redundant term."""

from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from scipy.linalg import qr, solve_triangular

from sk_aic._linalg.reduction import Reduction, condition_of
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**21
# A pivot that is small by chance, say 1e-6, lifts a later zero pivot to 1e-10. So where columns
# are dependent, the line between zero and small lies at the root of the machine precision.
_DEFICIENT_TOLERANCE = 1e-8


class Geometry:
    """The columns that can carry a coefficient, ordered by term, with the response last.

    A column is left out if it is constant, or if the rest of its term and the terms that its
    term needs already span it, as happens with an empty cell of an interaction.
    """

    def __init__(self, reduction: Reduction, term_columns: list[list[int]], needs: Ints) -> None:
        if reduction.condition > 1e8:
            term_columns = _informative_columns(reduction, term_columns, needs)
        self.widths = np.array([len(columns) for columns in term_columns], dtype=np.int64)
        self.starts = np.concatenate([[0], self.widths.cumsum()])
        self.owner = np.repeat(np.arange(len(term_columns)), self.widths)
        self.n_columns = len(self.owner)
        order = [*chain.from_iterable(term_columns), len(reduction.scale) - 1]
        self.columns = np.array(order[:-1], dtype=np.int64)
        self.factor, self.centre, self.scale, self.tolerance, self.condition = reduction
        if order != list(range(len(reduction.scale))):
            self.centre, self.scale = self.centre[order], self.scale[order]
            self.tolerance = self.tolerance[order]
            self.factor = np.asarray(np.linalg.qr(self.factor[:, order], mode="r"))
            self.condition = condition_of(self.factor)
        if not self.is_independent and _has_clear_rank(self.factor[:, :-1], self.tolerance[:-1]):
            raised = np.maximum(self.tolerance[:-1], _DEFICIENT_TOLERANCE)
            self.tolerance = np.append(raised, self.tolerance[-1])

    @cached_property
    def design_condition(self) -> float:
        """The condition number without the response."""
        return condition_of(self.factor[: self.n_columns, :-1])

    @cached_property
    def is_independent(self) -> bool:
        """Whether every subset is sure to have full rank."""
        limit = 0.25 / self.tolerance[:-1].max(initial=1e-100) ** 2
        return self.condition < limit or self.design_condition < limit

    @cached_property
    def basis(self) -> Flags:
        """The columns that add to the rank of those before them."""
        if self.is_independent:
            return np.ones(self.n_columns, dtype=bool)
        return independent_columns(self.factor[:, :-1], self.tolerance[:-1])

    @cached_property
    def entangled(self) -> Flags:
        """The terms that take part in some linear dependence."""
        involved = ~self.basis
        if involved.any():
            loadings = self.loadings(self.basis, involved)
            involved[self.basis] = np.abs(loadings).max(axis=1) > 1e-12
        return np.bincount(self.owner[involved], minlength=len(self.widths)) > 0

    def active_columns(self, members: Flags) -> tuple[Flags, Flags]:
        """Per subset, a basis of its columns, and whether each of its terms adds to the rank."""
        active = members[:, self.owner]
        sound = np.asarray(~members[:, self.widths == 0].any(axis=1))
        if self.is_independent or not self.entangled.any() or not len(members):
            return active, sound
        # Only the entangled terms matter, and many subsets agree on those.
        first, pattern_of = unique_rows(members[:, self.entangled])
        patterns = active[first] & self.entangled[self.owner]
        bases, sound_patterns = patterns.copy(), self._surely_independent(patterns)
        for row in np.flatnonzero(~sound_patterns):
            bases[row], sound_patterns[row] = self._resolve_overlap(patterns[row])
        return active & (bases | ~patterns)[pattern_of], sound & sound_patterns[pattern_of]

    def triangles(self, active: Flags) -> tuple[Floats, Ints]:
        """Per row, the triangular factor of its columns and then y, and where those came from.

        Each is padded to the size of the largest. Only its upper triangle is meaningful.
        """
        width = active.sum(axis=1).max(initial=0) + 1
        with_y = np.concatenate([~active, np.zeros((len(active), 1), dtype=bool)], axis=1)
        order = np.argsort(with_y, axis=1, kind="stable")[:, :width]
        stacked = self.factor.T[order]
        if stacked.shape[2] < width:
            stacked = np.pad(stacked, [(0, 0), (0, 0), (0, width - stacked.shape[2])])
        reflected, _ = np.linalg.qr(stacked.swapaxes(1, 2), mode="raw")
        return reflected[:, :, :width].swapaxes(1, 2), order

    def batches(self, n_subsets: int, width: int) -> list[slice]:
        """Spans of rows whose `triangles` fit in memory together."""
        step = max(1, _BATCH_CELLS // ((width + 1) * max(width + 1, len(self.factor))))
        return [slice(start, start + step) for start in range(0, max(n_subsets, 1), step)]

    def _surely_independent(self, active: Flags) -> Flags:
        ranks, independent = active.sum(axis=1), np.empty(len(active), dtype=bool)
        for span in self.batches(len(active), ranks.max(initial=0)):
            triangles, order = self.triangles(active[span])
            pivots = np.abs(triangles.diagonal(axis1=1, axis2=2))
            clear = pivots > np.maximum.accumulate(self.tolerance[order], axis=1)
            padding = np.arange(order.shape[1]) >= ranks[span, None]
            independent[span] = (clear | padding).all(axis=1)
        return independent

    def _resolve_overlap(self, active: Flags) -> tuple[Flags, bool]:
        terms = np.unique(self.owner[active])
        if (self.widths[terms] == 1).all():
            return active, False
        basis = self.basis_of(active)
        if len(np.unique(self.owner[basis])) < len(terms):
            return basis, False
        # Only a term that helps to span a dependent column can be replaced by it.
        loadings = self.loadings(basis, active & ~basis)
        suspects = np.unique(self.owner[basis][np.abs(loadings).max(axis=1, initial=0) > 1e-9])
        without = (self.basis_of(active & (self.owner != term)).sum() for term in suspects)
        return basis, all(rank < basis.sum() for rank in without)

    def loadings(self, basis: Flags, dependent: Flags) -> Floats:
        """The coefficients that express the `dependent` columns by those of `basis`."""
        orthogonal, triangle = np.linalg.qr(self.factor[:, :-1][:, basis])
        return np.linalg.solve(triangle, orthogonal.T @ self.factor[:, :-1][:, dependent])

    def basis_of(self, active: Flags) -> Flags:
        """Those of the `active` columns that add to the rank of the ones before them."""
        basis, columns = active.copy(), np.flatnonzero(active)
        basis[columns] = independent_columns(self.factor[:, columns], self.tolerance[columns])
        return basis

    def whitening(self) -> list[tuple[slice, Floats]]:
        """For each term of several columns, the matrix that makes them orthonormal."""
        if self.n_columns == np.count_nonzero(self.widths):
            return []
        spans = [slice(*ends) for ends in pairwise(self.starts) if ends[1] - ends[0] > 1]
        triangles = [np.linalg.qr(self.factor[:, span], mode="r") for span in spans]
        inverses = [solve_triangular(triangle, np.eye(len(triangle))) for triangle in triangles]
        return list(zip(spans, inverses, strict=True))


def unique_rows(flags: Flags) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and for every row which of those it is."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def independent_columns(matrix: Floats, tolerance: Floats) -> Flags:
    """Which columns of unit norm add to the rank of those before them."""
    independent = np.zeros(matrix.shape[1], dtype=bool)
    basis = np.empty((min(matrix.shape), len(matrix)))
    rank, noise = 0, 0.0
    for j, column in enumerate(matrix.T):
        if rank == len(basis):
            break
        for _ in range(2):  # a second pass restores the orthogonality that the first loses
            column = column - (basis[:rank] @ column) @ basis[:rank]
        norm = np.sqrt(column @ column)
        if norm > max(noise, tolerance[j]):
            basis[rank], independent[j] = column / norm, True
            rank, noise = rank + 1, max(noise, tolerance[j])
    return independent


def _has_clear_rank(matrix: Floats, tolerance: Floats) -> bool:
    """Whether some columns are dependent, and none comes merely close to that."""
    pivots = np.abs(qr(matrix, mode="r", pivoting=True, check_finite=False)[0].diagonal())
    rank = np.count_nonzero(pivots > 100 * _DEFICIENT_TOLERANCE)
    return bool(rank < matrix.shape[1] and (pivots[rank:] <= tolerance.max()).all())


def _informative_columns(
    reduction: Reduction, term_columns: list[list[int]], needs: Ints
) -> list[list[int]]:
    varies = np.asarray(reduction.factor.any(axis=0))
    informative = []
    for term, columns in enumerate(term_columns):
        columns = [column for column in columns if varies[column]]
        if len(columns) > 1:
            together = [c for other in needs[needs[:, 0] == term, 1] for c in term_columns[other]]
            together += columns
            adds = independent_columns(reduction.factor[:, together], reduction.tolerance[together])
            columns = np.array(columns)[adds[-len(columns) :]].tolist()
        informative.append(columns)
    return informative
