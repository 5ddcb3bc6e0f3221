"""Exact least-squares sums over every subset, at a few operations per model.

Going back up the enumeration, each batch holds `M = Σ w (v vᵀ + σ² (XᵀX)⁻¹)` over the models below
it, where `v` is the coefficients of the columns that were still undecided there, followed by −1.
A column's coefficient is linear in the later ones, so one row extends `M` by one column. No
model's own coefficients are ever formed.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from sk_aic._control import Clock
from sk_aic._fitters.enumeration import Enumeration, Path, Projection
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._inference.sums import LinearAverage, Purpose, Sums, Weighed, by_coefficient
from sk_aic._linalg.tolerances import NEARLY_SINGULAR, NEGLIGIBLE_WEIGHT, TINY
from sk_aic._subsets.rules import KEPT, OPEN
from sk_aic._subsets.space import Space
from sk_aic._types import Flags, Floats, Ints

_FEW_TERMS = 15  # up to here an enumeration is too short to be worth narrowing


class Moments(NamedTuple):
    matrix: Floats  # M; its last diagonal entry is Σ w
    noise: Floats  # Σ w σ²


def force_certain_terms(fitter: LeastSquares, space: Space, best: float) -> Space:
    """Keep each term whose absence leaves no weight to speak of, even in a variance."""
    geometry, rules = fitter.geometry, space.rules
    if space.n_free <= _FEW_TERMS or not geometry.condition < NEARLY_SINGULAR:
        return space
    size = geometry.n_columns
    inverse = solve_triangular(geometry.factor[:size, :size], np.eye(size))
    rises = (inverse @ geometry.factor[:size, -1]) ** 2 / (inverse**2).sum(axis=1)
    scores = fitter.n * np.log(geometry.factor[size, -1] ** 2 + rises) + fitter.offsets.min()
    is_certain = (best - scores) / 2 + np.log(2) * space.n_free < 1.5 * np.log(NEGLIGIBLE_WEIGHT)
    is_forced = np.isin(np.arange(len(rules.root)), geometry.owner[is_certain]) & (
        rules.root == OPEN
    )
    return (
        Space(rules._replace(root=np.where(is_forced, np.int8(KEPT), rules.root)))
        if is_forced.any()
        else space
    )


class SummingEnumeration(Enumeration):
    def __init__(
        self, fitter: LeastSquares, space: Space, clock: Clock, best: Flags, score: float
    ) -> None:
        """`best` is a subset that scores `score`, and no other scores much lower."""
        super().__init__(fitter, space, clock)
        self.score, self.count = score, 0
        self.log_priors = (score - fitter.offsets) / 2
        self.inverse_df = 1 / np.maximum(fitter.residual_df, 1)
        self.present, self.absent = np.zeros((2, len(self.rules.root)))
        # Moments are taken about the best model where a variance could vanish in rounding.
        self.origin = np.zeros(fitter.geometry.n_columns)
        self.intercept_moments = np.zeros(2)  # the first and second, unless `by_gram`
        if not self.by_gram:
            self.origin = fitter.estimate(best[None])[1].coef[0, 0, 1:] / fitter.geometry.scale[-1]

    def weigh(self, purpose: Purpose) -> Weighed:
        moments = self.run()
        total = moments.matrix[-1, -1, 0]
        present, absent = self.present / total, self.absent / total
        absent[present + absent == 0] = 1.0  # the terms that the rules drop
        mean, variance = self._conditional(moments, present, absent)
        sums = Sums(np.log(total) - self.score / 2, present, absent, mean[None], variance[None])
        return Weighed(
            sums, self._linear_average(moments) if purpose.predicts else None, self.count
        )

    def leaves(self, batch: Any, path: Path) -> Moments:
        moments = self.moments(batch, path)
        if not self.by_gram:  # at the top, collinear slopes would cancel all of its digits
            form = batch.form.copy()
            form[-1] += self.fitter.intercept_form @ self.origin
            row = np.einsum("ijb,jb->ib", moments.matrix, form)
            second = np.vdot(row, form) + moments.noise @ batch.leverage
            self.intercept_moments += row[-1].sum(), second
        return moments

    def moments(self, batch: Any, path: Path) -> Moments:
        """Of the models in a batch at the last level, or below it."""
        fitter, losses, ranks = self.fitter, batch.losses(), batch.ranks(path.n_columns())
        weights = np.log(losses if self.by_gram else np.maximum(losses, fitter.floor))
        weights *= -fitter.n / 2
        weights += self.log_priors.take(ranks)
        if self.allows_all:
            self.count += len(weights)
        else:
            allowed = self.counted(path.codes(), ranks)
            weights[~allowed] = -np.inf
        np.exp(weights, out=weights)
        noise = self.inverse_df.take(ranks)
        noise *= losses if self.by_gram else losses * (losses > fitter.floor)
        noise *= weights
        return Moments(weights[None, None], noise)

    def counted(self, codes: Ints, ranks: Ints) -> Flags:
        """Which models are candidates. It adds those to `count`."""
        allowed = self.allowed(codes, ranks)
        if self.aliases is not None:
            allowed[allowed] = self.are_distinct(codes[allowed])
        self.count += int(np.count_nonzero(allowed))
        return allowed

    def halves(self, result: Moments) -> tuple[Moments, Moments]:
        matrix, noise = result
        half = len(noise) // 2
        return Moments(matrix[..., :half], noise[:half]), Moments(matrix[..., half:], noise[half:])

    def join(
        self, level: int, steps: list[Projection], kept: Moments, dropped: Moments | None
    ) -> Moments:
        (inner, noise), term, width = kept, self.terms[level], len(steps)
        size = width + len(inner)
        origin = None if self.by_gram else self.origin[self.columns[len(self.columns) + 1 - size :]]
        matrix = np.empty((size, size, len(noise)))
        corner = matrix[width:, width:]
        corner[...] = inner
        for j in reversed(range(width)):
            loadings, inverse_pivot = steps[j]
            if origin is not None:
                loadings = loadings.copy()
                loadings[-1] -= origin[j] + origin[j + 1 :] @ loadings[:-1]
            _extend(matrix[j:, j:], loadings, noise * inverse_pivot)
        self.present[term] += np.add.reduce(inner[-1, -1])
        if dropped is None:
            return Moments(matrix, noise)
        self.absent[term] += np.add.reduce(dropped.matrix[-1, -1])
        corner += dropped.matrix
        if origin is not None and origin[:width].any():  # a dropped column sits at −origin
            cross = origin[:width, None, None] * dropped.matrix[-1]
            matrix[:width, width:] += cross
            matrix[width:, :width] += cross.swapaxes(0, 1)
            matrix[:width, :width] += origin[:width, None, None] * cross[:, -1]
        return Moments(matrix, noise + dropped.noise)

    def _linear_average(self, moments: Moments) -> LinearAverage:
        geometry, total = self.fitter.geometry, moments.matrix[-1, -1, 0]
        matrix, unit = moments.matrix[:, :, 0] / total, geometry.scale[-1] ** 2
        covariance = np.zeros((geometry.n_columns, geometry.n_columns))
        covariance[np.ix_(self.columns, self.columns)] = matrix[:-1, :-1] - np.outer(
            matrix[-1, :-1], matrix[-1, :-1]
        )
        return LinearAverage(unit * covariance, unit * moments.noise[0] / total)

    def _conditional(
        self, moments: Moments, present: Floats, absent: Floats
    ) -> tuple[Floats, Floats]:
        """Each coefficient's mean and variance over the models that hold its term."""
        fitter, geometry = self.fitter, self.fitter.geometry
        total = moments.matrix[-1, -1, 0]
        matrix, form = moments.matrix[:, :, 0] / total, -fitter.intercept_form
        origin = np.append(form @ self.origin, self.origin)
        first, second = np.zeros((2, len(origin)))
        places, form = np.array(self.columns, dtype=int) + 1, form[self.columns]
        first[places], second[places] = -matrix[:-1, -1], matrix.diagonal()[:-1]
        if self.by_gram:
            first[0], second[0] = form @ first[places], form @ matrix[:-1, :-1] @ form
        else:
            first[0], second[0] = self.intercept_moments / total
        second[0] += fitter.setting.intercept * moments.noise[0] / total / fitter.total_weight
        inside = np.maximum(by_coefficient(present, geometry, 1.0), TINY**3)
        outside = by_coefficient(absent, geometry, 0.0)
        shift = (first + outside * origin) / inside
        variance = np.maximum((second - outside * origin**2) / inside - shift**2, 0.0)
        mean = (origin + shift) * geometry.scale[-1]
        mean[0] += geometry.centre[-1]
        return mean, variance * geometry.scale[-1] ** 2


def _extend(matrix: Floats, loadings: Floats, own_variance: Floats) -> None:
    """Fill the first row and column, for a coefficient equal to `−loadings · v`."""
    row = np.einsum("ijb,jb->ib", matrix[1:, 1:], loadings)
    matrix[1:, 0] = np.negative(row, matrix[0, 1:])
    np.add(np.einsum("ib,ib->b", row, loadings), own_variance, matrix[0, 0])
