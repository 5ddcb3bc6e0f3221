"""Terms as blocks of reduced columns: the one definition of rank and of a redundant term."""

from functools import cached_property
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from sk_aic._linalg.dependence import Cluster, independent_columns
from sk_aic._linalg.reduction import Reduction, condition_of
from sk_aic._linalg.tolerances import DEFICIENT_TOLERANCE, TINY, WELL_CONDITIONED
from sk_aic._types import Flags, Floats, Ints


class Circuit(NamedTuple):
    """A column, and the earlier ones that it is a combination of."""

    column: int
    others: Ints
    is_clear: bool  # whether no loading is so small that it may be rounding


class Geometry:
    """The columns that can carry a coefficient, ordered by term, with the response last.

    A column is left out if it is constant, or if the rest of its term and the terms that its
    term needs already span it, as happens with an empty cell of an interaction.
    """

    def __init__(self, reduction: Reduction, term_columns: list[list[int]], needs: Ints) -> None:
        if reduction.condition > WELL_CONDITIONED:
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
            raised = np.maximum(self.tolerance[:-1], DEFICIENT_TOLERANCE)
            self.tolerance = np.append(raised, self.tolerance[-1])

    @cached_property
    def design_condition(self) -> float:
        """Without the response."""
        return condition_of(self.factor[: self.n_columns, :-1])

    @cached_property
    def basis_condition(self) -> float:
        """Of the columns in `basis` alone."""
        if self.is_independent:
            return self.design_condition
        return condition_of(self._basis_factor[: self.basis.sum(), : self.basis.sum()])

    @cached_property
    def inflation(self) -> Floats:
        """The variance inflation factor of each column in `basis`."""
        rank = self.basis.sum()
        return np.asarray(
            (solve_triangular(self._basis_factor[:rank, :rank], np.eye(rank)) ** 2).sum(axis=1)
        )

    @cached_property
    def is_independent(self) -> bool:
        """Whether every subset is sure to have full rank."""
        limit = 0.25 / self.tolerance[:-1].max(initial=TINY) ** 2
        return self.condition < limit or self.design_condition < limit

    @cached_property
    def basis(self) -> Flags:
        """The columns that add to the rank of those before them."""
        if self.is_independent:
            return np.ones(self.n_columns, dtype=bool)
        return independent_columns(self.factor[:, :-1], self.tolerance[:-1])

    @cached_property
    def circuits(self) -> list[Circuit]:
        """One for each column outside `basis`."""
        if self.basis.all():
            return []
        rank, basis = self.basis.sum(), np.flatnonzero(self.basis)
        triangle = self._basis_factor[:rank]
        loadings = np.abs(solve_triangular(triangle[:, :rank], triangle[:, rank:])).T
        # A column matters if the others would leave more than the tolerance without it.
        residuals = loadings / np.sqrt(self.inflation)
        return [
            Circuit(
                int(column),
                basis[left > tolerance / 10],
                bool(((left < tolerance / 10) | (left > 1e3 * tolerance)).all()),
            )
            for column, left, tolerance in zip(
                np.flatnonzero(~self.basis),
                residuals,
                self.tolerance[:-1][~self.basis],
                strict=True,
            )
        ]

    @cached_property
    def clusters(self) -> list[Cluster]:
        if self.is_independent or not self.circuits:
            return []
        labels, is_involved = np.arange(len(self.widths)), np.zeros(self.n_columns, dtype=bool)
        for circuit in self.circuits:
            columns = np.append(circuit.others, circuit.column)
            is_involved[columns], joined = True, labels[self.owner[columns]]
            if joined.min() < joined.max():
                labels[np.isin(labels, joined)] = joined.min()
        by_column = np.where(is_involved, labels[self.owner], -1)
        doubts = np.bincount(
            [by_column[c.column] for c in self.circuits], [2 - c.is_clear for c in self.circuits]
        )
        return [
            Cluster(
                np.flatnonzero(by_column == label),
                self.owner,
                self.widths,
                self.factor,
                self.tolerance,
                doubts[label] == 1,
            )
            for label in np.unique(by_column[is_involved])
        ]

    @cached_property
    def entangled(self) -> Flags:
        """The terms that take part in some linear dependence."""
        entangled = np.zeros(len(self.widths), dtype=bool)
        for cluster in self.clusters:
            entangled[cluster.terms] = True
        return entangled

    def in_data_units(self, coef: Floats, n_design_columns: int) -> Floats:
        """Rows of an intercept and slopes, from these unit columns to all those of the design."""
        spread = np.zeros((len(coef), 1 + n_design_columns))
        spread[:, 0], spread[:, 1 + self.columns] = coef[:, 0], coef[:, 1:] / self.scale[:-1]
        return spread

    def clusters_in_play(self, members: Flags) -> list[Cluster]:
        """The others leave each of these subsets independent, and the first of its span."""
        if len(members) == 0 or not self.clusters:
            return []
        in_play = (members @ self._stakes >= 1).any(axis=0)
        return list(compress(self.clusters, np.ravel(in_play)))

    def active_columns(self, members: Flags) -> tuple[Flags, Flags]:
        """Per subset, a basis of its columns, and whether each of its terms adds to the rank."""
        active = members[:, self.owner]
        is_sound = np.asarray(~members[:, self.widths == 0].any(axis=1))
        for cluster in self.clusters_in_play(members):
            spans = cluster.spans(members[:, cluster.terms])
            active[:, cluster.columns] = spans.basis
            is_sound &= spans.is_sound
        return active, is_sound

    @cached_property
    def _stakes(self) -> Floats:
        """Terms × clusters. A lone dependence among single columns takes its last and all others
        but one to come into play, and any other cluster takes one term."""
        stakes = np.zeros((len(self.widths), len(self.clusters)))
        for own, cluster in zip(stakes.T, self.clusters, strict=True):
            count = len(cluster.terms)
            own[cluster.terms] = 1.0
            if cluster.is_simple and len(cluster.columns) == count:
                own[cluster.terms] = np.append(np.ones(count - 1), 2.0) / (count - 0.5)
        return stakes

    @cached_property
    def _basis_factor(self) -> Floats:
        """Triangular, with the columns of `basis` first."""
        order = np.argsort(~self.basis, kind="stable")
        return np.asarray(np.linalg.qr(self.factor[:, order], mode="r"))


def _has_clear_rank(matrix: Floats, tolerance: Floats) -> bool:
    """Whether some columns are dependent, and none comes merely close to that."""
    pivots = np.abs(qr(matrix, mode="r", pivoting=True, check_finite=False)[0].diagonal())
    rank = np.count_nonzero(pivots > 100 * DEFICIENT_TOLERANCE)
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
