"""Linear dependence among columns. It is confined to clusters, which are mostly small."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sk_aic._types import Flags, Floats, Ints

_MOST_TABULATED = 14  # terms of a cluster whose every subset has a place in a table
_BATCH_CELLS = 2**21
_CLEARLY_OUTSIDE = 1e-9  # a squared residual that a difference of squares can tell from zero


class Spans(NamedTuple):
    """Of subsets of a cluster's terms, a row each."""

    basis: Flags  # the columns that add to the rank of those before them
    is_sound: Flags  # whether every term adds to the rank of the others
    closure: Flags  # its terms, and those that it spans


class Cluster:
    """Terms whose columns are linked by dependences, and those of their columns that take part."""

    def __init__(
        self,
        columns: Ints,
        owner: Ints,
        widths: Ints,
        factor: Floats,
        tolerance: Floats,
        is_simple: bool,
    ) -> None:
        """It `is_simple` if its columns have one dependence, in which each clearly takes part."""
        self.is_simple = is_simple
        self.columns, self.tolerance = columns, tolerance[columns]
        self.terms, self.owner, counts = np.unique(
            owner[columns], return_inverse=True, return_counts=True
        )
        self.is_inside = counts == widths[self.terms]  # any other term always adds to the rank
        self.matrix = factor[:, columns]
        if len(self.matrix) > len(columns):
            self.matrix = np.asarray(np.linalg.qr(self.matrix, mode="r"))
        size = 2 ** len(self.terms) if len(self.terms) <= _MOST_TABULATED else 0
        self._is_known, self._table = np.zeros(size, dtype=bool), self._blank(size)

    def spans(self, subsets: Flags) -> Spans:
        if len(self._is_known) == 0 and self.is_simple:
            return self._compute(subsets)
        if len(self._is_known) == 0:
            first, which = unique_rows(subsets)
            return Spans._make(part[which] for part in self._compute(subsets[first]))
        codes = subsets @ (1 << np.arange(len(self.terms)))
        if not self._is_known[codes].all():
            new = np.unique(codes[~self._is_known[codes]])
            computed = self._compute((new[:, None] >> np.arange(len(self.terms))) & 1 == 1)
            for column, values in zip(self._table, computed, strict=True):
                column[new] = values
            self._is_known[new] = True
        return Spans._make(part[codes] for part in self._table)

    def _blank(self, size: int) -> Spans:
        shapes = (size, len(self.columns)), size, (size, len(self.terms))
        return Spans._make(np.zeros(shape, dtype=bool) for shape in shapes)

    def _compute(self, subsets: Flags) -> Spans:
        """Most subsets are independent and span nothing else, which a batch shows at once."""
        spans = Spans(subsets[:, self.owner], np.ones(len(subsets), dtype=bool), subsets.copy())
        step = max(_BATCH_CELLS // self.matrix.size, 1)
        for start in range(0, len(subsets), step):
            active = spans.basis[start : start + step]
            is_independent, nearly_spanned = self._screen(active)
            for row in np.flatnonzero(~is_independent | nearly_spanned.any(axis=1)):
                suspects = nearly_spanned[row] if is_independent[row] else ~active[row]
                for column, value in zip(
                    spans, self._examine(subsets[start + row], suspects), strict=True
                ):
                    column[start + row] = value
        return spans

    def _screen(self, active: Flags) -> tuple[Flags, Flags]:
        """Whether each row's columns are independent, and if so which others they may span."""
        counts = active.sum(axis=1)
        if self.is_simple:
            return counts < len(self.columns), ~active & (counts == len(self.columns) - 1)[:, None]
        order = np.argsort(~active, axis=1, kind="stable")[:, : min(counts.max(), len(self.matrix))]
        is_used = np.arange(order.shape[1]) < counts[:, None]
        orthogonal, triangles = np.linalg.qr(self.matrix.T[order].swapaxes(1, 2))
        pivots = np.abs(triangles.diagonal(axis1=1, axis2=2))
        is_clear = pivots > np.maximum.accumulate(self.tolerance[order], axis=1)
        inside = ((orthogonal.swapaxes(1, 2) * is_used[:, :, None]) @ self.matrix) ** 2
        is_independent = (is_clear | ~is_used).all(axis=1) & (counts <= len(self.matrix))
        return is_independent, ~active & (1 - inside.sum(axis=1) < _CLEARLY_OUTSIDE)

    def _examine(self, subset: Flags, suspects: Flags) -> tuple[Flags, bool, Flags]:
        basis = self._basis(subset[self.owner])
        rank = basis.sum()
        is_dependent = rank < subset[self.owner].sum()
        inside = np.flatnonzero(subset & self.is_inside & is_dependent)
        is_sound = all(
            self._basis(subset[self.owner] & (self.owner != t)).sum() < rank for t in inside[::-1]
        )
        closure = subset.copy()
        if is_sound:
            orthogonal = np.linalg.qr(self.matrix[:, basis])[0]
            left = self.matrix[:, suspects] - orthogonal @ (orthogonal.T @ self.matrix[:, suspects])
            noise = np.maximum(self.tolerance[suspects], self.tolerance[basis].max(initial=0))
            is_outside = ~subset[self.owner]
            is_outside[suspects] = np.linalg.norm(left, axis=0) > noise
            closure |= self.is_inside & (np.bincount(self.owner, is_outside) == 0)
        return basis, is_sound, closure

    def _basis(self, active: Flags) -> Flags:
        basis = active.copy()
        basis[active] = independent_columns(self.matrix[:, active], self.tolerance[active])
        return basis


def independent_columns(matrix: Floats, tolerance: Floats) -> Flags:
    """Which columns of unit norm add to the rank of those before them."""
    independent, done, noise = np.zeros(matrix.shape[1], dtype=bool), 0, 0.0
    while matrix.size:  # what is left of the later columns, after each run of independent ones
        reflected = lapack.dgeqrf(matrix)[0]
        pivots = np.abs(reflected.diagonal())
        noises = np.maximum.accumulate(np.append(noise, tolerance[done : done + len(pivots)]))
        count = int(np.append(pivots > noises[1:], False).argmin())
        independent[done : done + count], noise = True, noises[count]
        matrix = np.triu(reflected[count : len(pivots), count:])
        is_spanned = np.linalg.norm(matrix, axis=0) <= np.maximum(tolerance[done + count :], noise)
        skipped = max(int(np.append(is_spanned, False).argmin()), 1)
        matrix, done = matrix[:, skipped:], done + count + skipped
    return independent


def unique_rows(flags: Flags) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and for every row which of those it is."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def distinct(rows: Flags) -> Flags:
    """In the order in which they first come."""
    return rows[np.sort(unique_rows(rows)[0])] if len(rows) > 1 else rows
