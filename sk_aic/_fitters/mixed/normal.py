"""Normal families with random intercepts, by exact maximum likelihood.

A model's loss is its generalised residual sum of squares times the n-th root of det V.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sk_aic._control import NEVER, Clock
from sk_aic._families.likelihood import CONVERGED_GAIN, LOSS_ROUNDING, Extra
from sk_aic._fitters.base import Effects, Estimates, Setting, StandIn, boundary_status
from sk_aic._fitters.least_squares import NormalFitter
from sk_aic._fitters.memory import Memory
from sk_aic._fitters.mixed.groupings import Groupings, Precision
from sk_aic._fitters.mixed.rows import MixedRows
from sk_aic._fitters.newton import MAX_ITERATIONS, move_extras
from sk_aic._fitters.profile import LOWEST, Floors, Lattice, Views, cover
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.regression import spread
from sk_aic._linalg.tolerances import NEARLY_SINGULAR, SCORE_MARGIN, TINY
from sk_aic._subsets.ranking import NOT_CONVERGED, Models, concatenate
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**18
_NO_VARIATION = 1e-20  # of y within the groups, as a share of its total
_DOMINANT = -7.0  # the log θ of a grouping that a restart lets explain most
_SAME_PEAK = 0.3  # in log θ: a restart that heads for a point this near to the known peak ends


class Peaks(NamedTuple):
    value: Floats  # n log(loss)
    log_theta: Floats
    converged: Floats

    def improve(self, models: Ints, rival: "Peaks") -> None:
        is_better = rival.value < self.value[models] - 100 * CONVERGED_GAIN
        for own, other in zip(self, rival, strict=True):
            own[models[is_better]] = other[is_better]


class MixedLeastSquares(NormalFitter):
    def __init__(
        self,
        geometry: Geometry,
        setting: Setting,
        log_jacobian: float,
        columns: Floats,
        groupings: Groupings,
    ) -> None:
        """`columns` has a row of ones, then the geometry's, then y. It is overwritten."""
        super().__init__(geometry, setting, log_jacobian, 1 + len(groupings.sizes))
        self.groupings, self.boundaries = groupings, groupings.boundaries
        self.n_levels, count = groupings.n_levels, len(groupings.sizes)
        columns[1:] -= geometry.centre[:, None]
        columns[1:] /= geometry.scale[:, None]
        self.columns = columns
        self.rows = MixedRows(columns, setting.weights.values, groupings, self.n, self.floor)
        if self.rows.variation < _NO_VARIATION and geometry.factor[:, -1].any():
            raise ValueError(
                "y does not vary within the levels of random_intercepts, as with one row per "
                "level, so their variance cannot be told from the residual one."
            )
        largest = groupings.sums(setting.weights.values).max() / self.rows.unit
        self.kind = Extra(0.0, 2.0, np.log(self.n * largest / CONVERGED_GAIN), np.log(30 * largest))
        self.lattice: Lattice | None = None
        if count == 1:
            self.lattice = Lattice(self.rows.known, self.kind.far, self.kind.limit)
        work = self.rows.matrix.size * (len(self.rows.matrix) + 50)
        self.seconds_per_model = (5e-5 + 1e-9 * work) * count**2
        self._memory = Memory(Peaks(np.empty(0), np.empty((0, count)), np.empty(0)))
        self.start = np.full(count, np.log(setting.weights.values.mean() / self.rows.unit))
        self.full_floors: Floors | None = None
        self.null_value = -np.inf  # the largest model's floors reach up to it
        self.null_value = self.peaks(np.zeros((1, geometry.n_columns), dtype=bool), NEVER).value[0]

    def prepare(self, clock: Clock) -> None:
        if not self.knows_largest and self.geometry.basis.sum() + 1 < len(self.columns[0]):
            full = self.peaks(self.geometry.basis[None], clock)
            self.start = full.log_theta[0].clip(_DOMINANT, self.kind.far - 3)
            self.knows_largest = True

    def candidates(self, members: Flags) -> tuple[Flags, Flags, Ints]:
        """A candidate needs a residual degree of freedom within the groups too."""
        members, active, ranks = super().candidates(members)
        is_sound = ~self.rows.are_saturated(active)
        return members[is_sound], active[is_sound], ranks[is_sound]

    def fit(self, members: Flags, clock: Clock = NEVER) -> Models:
        members, active, ranks = self.candidates(members)
        peaks = self.peaks(active, clock)
        models = self.from_losses(members, ranks, self._losses(peaks))
        status = np.where(peaks.converged, models.status, NOT_CONVERGED)
        status += boundary_status(peaks.log_theta >= self.kind.limit)
        r2 = -np.expm1((peaks.value - self.null_value) / self.n)
        return models._replace(r2=r2, status=status)

    def estimate(self, members: Flags, clock: Clock = NEVER) -> tuple[Models, Estimates]:
        models = self.fit(members, clock)
        coef, roots, squares = self._solve(self.candidates(members)[1])
        outward, variance = np.append(1.0, -self.intercept_form), (roots**2).sum(axis=2)
        coef[:, 0] = coef @ outward + self.geometry.centre[-1]
        variance[:, 0] = ((outward @ roots) ** 2).sum(axis=1)
        return models, self._with_variance(coef[:, None], variance[:, None], squares)

    def roots(self, members: Flags, columns: Flags) -> Floats:
        _, roots, squares = self._solve(self.candidates(members)[1])
        return self._with_variance_root(roots[:, np.append(True, columns)], squares)

    def noise(self, members: Flags, extras: Floats) -> Floats:
        return extras[:, 0] * self.total_weight / self.n

    def effects(self, members: Flags, columns: Flags) -> Effects:
        active, parts = self.candidates(members)[1], []
        (centred, _, squares), log_theta = self._solve(active), self.peaks(active, NEVER).log_theta
        ratios = np.where(log_theta < self.kind.limit, np.exp(-log_theta) / self.rows.unit, 0.0)
        y, shown = self.columns[-1] * self.geometry.scale[-1], self.columns[:-1][[True, *columns]]
        variances = np.maximum(squares / self.n, TINY)
        for coef, variance, ratio in zip(centred, variances, ratios, strict=True):
            curvature = self.setting.weights.values[None] / variance
            precision = Precision(self.groupings, curvature, np.sqrt(variance * ratio)[None])
            sums = self.groupings.sums(curvature * (y - coef @ self.columns[:-1]))
            modes = precision.solve_one(precision.scales * sums)
            parts.append(precision.effects(modes, (shown * curvature)[None]))
        return concatenate(parts)._replace(spreads=squares[:, None] / self.n * ratios)

    def least_losses(self, members: Flags, clock: Clock) -> Floats:
        active, losses = self.geometry.active_columns(members)[0], np.zeros(len(members))
        is_safe = self.geometry.is_independent or self.geometry.basis_condition < NEARLY_SINGULAR
        rows = np.flatnonzero((active.sum(axis=1) + 1 < len(self.columns[0])) & is_safe)
        peaks = self.peaks(active[rows], clock)
        losses[rows] = self._losses(peaks) * np.exp(-SCORE_MARGIN / self.n) * peaks.converged
        return losses

    def lowest_score(self) -> float:
        if self.knows_largest:
            return super().lowest_score()
        return float(self.misfit(np.zeros(1))[0] + self.penalty.min())

    def stand_in(self, near: Flags, clock: Clock) -> StandIn:
        peak = self.peaks(self.geometry.active_columns(near[None])[0], clock)
        factor = self.factors(peak.log_theta)[0]
        factor[:, -1] /= np.linalg.norm(factor[:, -1]) + TINY
        return StandIn(factor.T @ factor, self.geometry.starts, self.offsets, self.n)

    def views(self, near: Flags, cutoff: float, clock: Clock) -> Views | None:
        if self.lattice is None:
            return None
        active = self.geometry.active_columns(near[None])[0]
        peak, order = self.peaks(active, clock), self._order(active)

        def excess(log_theta: float) -> float:
            return float(self.rows.curve(order, np.array([[log_theta]])).value[0] - peak.value[0])

        floors = self.full_floors or self.lattice.floors(self.n * np.log(self.floor))
        limit = cutoff - self.offsets.min() + SCORE_MARGIN
        return cover(self.lattice, floors, limit, peak.log_theta[0, 0], excess)

    def factors(self, log_theta: Floats) -> Floats:
        """Like the geometry's factor, with the effects projected out. y is not rescaled."""
        order = self._order(np.ones((len(log_theta), self.geometry.n_columns), dtype=bool))
        first = int(self.setting.intercept)
        factors = self.rows.triangles(order, log_theta)[:, first:, first:]
        factors[:, :, :-1] /= np.linalg.norm(factors[:, :, :-1], axis=1, keepdims=True)
        return factors

    def peaks(self, active: Flags, clock: Clock) -> Peaks:
        def compute(rows: Ints) -> Peaks:
            count = len(rows)
            own = Peaks(np.empty(count), np.empty((count, len(self.start))), np.empty(count))
            for batch, order in self._batches(active[rows]):
                for column, values in zip(own, self._highest(order, clock), strict=True):
                    column[batch] = values
            return own

        return self._memory.recall(active, compute)

    def _losses(self, peaks: Peaks) -> Floats:
        return np.exp(peaks.value / self.n) * (1 - LOSS_ROUNDING)

    def _order(self, active: Flags) -> Ints:
        sides = [np.full((len(active), 1), flag) for flag in (self.setting.intercept, True)]
        return np.nonzero(np.hstack([sides[0], active, sides[1]]))[1].reshape(len(active), -1)

    def _batches(self, active: Flags) -> Iterator[tuple[Ints, Ints]]:
        """Models of one rank, with their columns."""
        ranks = active.sum(axis=1)
        for rank in np.unique(ranks):
            same = np.flatnonzero(ranks == rank)
            cells = self.rows.matrix.shape[1] * (self.groupings.n_further + rank + 2)
            step = max(_BATCH_CELLS // cells, 1)
            for rows in np.split(same, range(step, len(same), step)):
                yield rows, self._order(active[rows])

    def _highest(self, order: Ints, clock: Clock) -> Peaks:
        best = self._climb(order, np.tile(self.start, (len(order), 1)), clock)
        if self.lattice is not None:
            self._search_theta(self.lattice, order, best, clock)
        else:
            self._restart(order, best, clock)
        if self.rows.may_fit_exactly:  # with no residual, the likelihood has no bound
            squares = self.rows.triangles(order, best.log_theta)[:, -1, -1] ** 2
            is_exact = (squares <= self.floor) | (best.log_theta <= LOWEST).any(axis=1)
            best.value[is_exact] = self.n * (np.log(self.floor) - 1)
        return best

    def _restart(self, order: Ints, best: Peaks, clock: Clock) -> None:
        for corner in np.where(self.groupings.corners, _DOMINANT, self.kind.far - 3):
            rival = self._climb(order, np.tile(corner, (len(order), 1)), clock, best)
            best.improve(np.arange(len(order)), rival)

    def _search_theta(self, lattice: Lattice, order: Ints, best: Peaks, clock: Clock) -> None:
        def hold(models: Ints, log_theta: Floats) -> tuple[Floats, Flags]:
            curve = self.rows.curve(order[models], log_theta[:, None])
            return curve.value, curve.slope[:, 0] > 0

        def climb(models: Ints, log_theta: Floats) -> tuple[Floats, Floats]:
            best.improve(models, self._climb(order[models], log_theta[:, None], clock))
            return best.log_theta[models, 0], best.value[models]

        squares = self.rows.triangles(order, np.full((len(order), 1), LOWEST))[:, -1, -1] ** 2
        at_zero = self.n * np.log(np.maximum(squares, self.floor))
        start, known = (best.log_theta[:, 0], best.value, at_zero, hold, climb), self.full_floors
        is_full = order.shape == (1, self.geometry.basis.sum() + self.setting.intercept + 1)
        if known is None and is_full:
            self.full_floors = lattice.search(*start, wanted=self.null_value)
        else:
            lattice.search(*start, floor=known.peaks[0] if known else -np.inf)

    def _climb(self, order: Ints, start: Floats, clock: Clock, known: Peaks | None = None) -> Peaks:
        """Newton's method in log θ, shortening any step that does not help."""
        peaks = Peaks(np.full(len(order), np.inf), start.copy(), np.zeros(len(order)))
        step, todo, kinds = np.zeros_like(start), np.arange(len(order)), [self.kind] * len(start.T)
        rounding = self.n * (100 * LOSS_ROUNDING + 10 * np.sqrt(self.floor) * LOSS_ROUNDING**0.25)
        for _ in range(MAX_ITERATIONS):
            clock.check()
            trial = np.maximum(peaks.log_theta[todo] + step[todo], LOWEST)
            value, slope, bend = self.rows.curve(order[todo], trial)
            is_better = value <= peaks.value[todo] + rounding
            moved, trial = todo[is_better], trial[is_better]
            step[todo[~is_better]] /= 4
            peaks.value[moved], peaks.log_theta[moved] = value[is_better], trial
            step[moved], gain = move_extras(kinds, slope[is_better], bend[is_better], trial)
            peaks.converged[moved] = (gain < CONVERGED_GAIN) | (trial <= LOWEST).any(axis=1)
            peaks.converged[todo[np.abs(step[todo]).max(axis=1) < np.sqrt(rounding / self.n)]] = 1
            is_open = peaks.converged == 0
            if known is not None:
                aim, peak = np.minimum([peaks.log_theta + step, known.log_theta], self.kind.far)
                is_open &= (np.abs(aim - peak).max(axis=1) > _SAME_PEAK) | (
                    peaks.value < known.value
                )
            todo = todo[is_open[todo]]
            if len(todo) == 0:
                break
        return peaks

    def _solve(self, active: Flags) -> tuple[Floats, Floats, Floats]:
        """Coefficients of the centred columns, a root of their covariance, and the squares."""
        size, unit = self.geometry.n_columns + 1, self.geometry.scale[-1]
        log_theta = self.peaks(active, NEVER).log_theta
        coef, squares = np.zeros((len(active), size)), np.empty(len(active))
        roots = np.zeros((len(active), size, active.sum(axis=1).max(initial=0) + 1))
        for rows, order in self._batches(active):
            triangle = self.rows.triangles(order, log_theta[rows])
            inverse = np.asarray(np.linalg.inv(triangle[:, :-1, :-1]), dtype=float)
            squares[rows] = (unit * triangle[:, -1, -1]) ** 2
            slopes = unit * (inverse @ triangle[:, :-1, -1:])[:, :, 0]
            coef[rows] = spread(slopes, order[:, :-1], size)
            roots[rows, :, : inverse.shape[2]] = spread(inverse, order[:, :-1], size)
        return coef, roots * np.sqrt(squares / self.n)[:, None, None], squares
