"""Fits each model to the maximum of a likelihood, without a penalty."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sk_aic._control import NEVER, Clock
from sk_aic._criteria import QUASI
from sk_aic._families.likelihood import Likelihood, SplitLikelihood
from sk_aic._fitters.base import (
    Details,
    Estimates,
    Fitter,
    Scale,
    Setting,
    StandIn,
    boundary_status,
)
from sk_aic._fitters.errors import covariance_root
from sk_aic._fitters.expansion import Expansion
from sk_aic._fitters.far_values import centred_on_the_bulk
from sk_aic._fitters.firth import reduce_bias
from sk_aic._fitters.memory import Memory
from sk_aic._fitters.newton import Maximum, Parameters, Task, approach, maximise
from sk_aic._fitters.padding import padded_layout, used_columns
from sk_aic._fitters.peaks import restart, search_theta
from sk_aic._fitters.profile import Floors, Lattice, Views, cover
from sk_aic._fitters.standardised import Layout, Standardised
from sk_aic._linalg.batches import OwnColumns, SharedColumns
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.tolerances import NEARLY_SINGULAR, SCORE_MARGIN
from sk_aic._subsets.ranking import (
    BOUNDARY,
    EXACT_FIT,
    NOT_CONVERGED,
    OK,
    SEPARATION,
    Models,
    concatenate,
)
from sk_aic._types import Flags, Floats, Ints

_SLACK = 1e-9  # relative; a guess that is worse than the null model by more is not started from
_MOST_FULL_WORK = 2e9  # rows × coefficients², up to which the largest model is fitted unasked
_UNBOUNDED_VARIANCE = 1e5  # of a standardised coefficient in a separated fit
_SHIFT_DIFFERENCE = 1e-6  # in standard errors, for the derivative of `mean_shift`


class Fits(NamedTuple):
    """Coefficients are those of the standardised columns, and variances as in `Estimates`."""

    loss: Floats
    r2: Floats
    status: Floats
    coef: Floats
    extras: Floats
    variance: Floats  # NaN until it is computed
    shift_variance: Floats
    diverging: Floats  # 1 for each column that separation leaves unbounded

    def take(self, rows: Ints) -> "Fits":
        return Fits._make(column[rows] for column in self)


class MaximumLikelihood(Fitter):
    def __init__(
        self,
        geometry: Geometry,
        setting: Setting,
        likelihood: Likelihood,
        columns: Floats,
        offset: Floats | None,
    ) -> None:
        """`columns` has a row of ones, then one for each of the geometry's. It is overwritten."""
        self.is_quasi, q = setting.criterion in QUASI, likelihood.n_predictors
        super().__init__(geometry, setting, likelihood.n_nuisance + self.is_quasi, q)
        if likelihood.row_order is not None:
            columns = columns.take(likelihood.row_order, axis=1)
            offset = None if offset is None else offset[likelihood.row_order]
        self.likelihood, self.offset, self.boundaries = likelihood, offset, likelihood.boundaries
        total = likelihood.weights.sum()
        bulk = centred_on_the_bulk(geometry, columns[1:], total)
        own = bulk if setting.intercept and likelihood.has_exact_hessian else geometry
        self.design = Standardised(columns, own, total, self.has_intercept)
        size, self.n_rows = columns.shape
        self.hessian_work = self.n_rows * (q * size) ** 2
        breadth = max(min(size, 60) / 13, 1.0) ** 1.5 * max(size / 60, 1.0)
        self.seconds_per_model = 5e-8 * max(self.n_rows, 400) * breadth * likelihood.cost
        self.finishing_seconds = 2e-9 * self.hessian_work
        shapes = [(), (), (), (q, size), (len(likelihood.extras),), (q, size), (), (size,)]
        empty = Fits._make(np.empty((0, *shape)) for shape in shapes)
        self._maxima, self._estimates = Memory(empty), Memory(empty)
        self.full: Fits | None = None  # the model with every term, once `prepare` has fitted it
        self.full_floors: Floors | None = None
        self._warm_start: Expansion | None = None
        self.null, self.null_loss = self._fit_null()

    def prepare(self, clock: Clock) -> None:
        """Fit the largest model, which bounds and starts all others, unless it would take long."""
        if self.full is not None or len(self.design.columns) >= self.setting.n:
            return
        if self.is_quasi or self.hessian_work <= _MOST_FULL_WORK:
            full = self.maxima(self.geometry.basis[None], clock)
            self.full = None if full.status[0] % BOUNDARY == NOT_CONVERGED else full
        self.knows_largest = self.full is not None
        if self.full is not None and self.full.loss[0] > self.likelihood.separated_loss:
            self._warm_start = self.expansion(Parameters(self.full.coef, self.full.extras))
        if self.is_quasi and self.full is not None:
            self.c_hat = max(1.0, self._overdispersion(self.full, self.geometry.basis.sum()))

    def fit(self, members: Flags, clock: Clock = NEVER, starts: Floats | None = None) -> Models:
        """`starts` has standardised coefficients for each subset."""
        if starts is not None:
            self.maxima(self.geometry.active_columns(members)[0], clock, starts)
        members, active, ranks = self.candidates(members)
        return self._table(members, ranks, self.maxima(active, clock))

    def estimate(self, members: Flags, clock: Clock = NEVER) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        fits = self._finished(active, clock)
        coef = self.design.restore(fits.coef)
        estimates = Estimates(coef, fits.variance * self.c_hat, fits.extras, fits.shift_variance)
        return self._table(members, ranks, fits), estimates

    def roots(self, members: Flags, columns: Flags) -> Floats:
        active = self.candidates(members)[1]
        fits, shown = self._finished(active, NEVER), np.append(True, columns)
        q, n_extras = self.n_predictors, fits.extras.shape[1]
        size, width = q * shown.sum(), q * (active.sum(axis=1).max() + 1)
        to_mean = self.design.unit * self.geometry.centre[:-1] / self.geometry.scale[:-1]
        to_mean = (to_mean - self.design.centres) * (not self.family.is_censored)
        roots = np.zeros((len(active), size + n_extras, width + n_extras))
        for layout, task, at in self._at_estimates(active, fits):
            root = self._root(layout, task, at, fits.loss[layout.rows])
            coef, extras = self._outward_root(layout, root)
            coef[..., 0] += coef[..., 1:] @ to_mean
            coef = coef[..., shown] * np.where(np.flatnonzero(shown), self.design.unit, 1.0)
            root = np.concatenate([coef.reshape(*coef.shape[:2], size), extras], axis=2)
            roots[layout.rows, :, : root.shape[1]] = root.swapaxes(1, 2) * np.sqrt(self.c_hat)
        return roots

    def details(self, members: Flags, estimates: Estimates) -> Details:
        _, active, ranks = self.candidates(members[None])
        fits = self.maxima(active, NEVER)
        c_hat = self._overdispersion(fits, ranks[0]) if self.family.is_overdispersible else np.nan
        return Details(self.likelihood.dispersion(fits.loss, fits.extras)[0], c_hat)

    def diverging_terms(self, members: Flags) -> Flags:
        fits = self.maxima(self.geometry.active_columns(members[None])[0], NEVER)
        return np.bincount(self.geometry.owner, fits.diverging[0, 1:], len(members)) > 0

    def least_losses(self, members: Flags, clock: Clock) -> Floats:
        active, likelihood = self.geometry.active_columns(members)[0], self.likelihood
        losses = np.full(len(members), likelihood.least_loss)
        rows = np.flatnonzero((active.sum(axis=1) + 1 < self.n_rows) & self._nests_safely)
        fits = self.maxima(active[rows], clock)
        margin = 10 * (likelihood.tolerance(fits.loss) + likelihood.rounding(fits.loss))
        losses[rows] = np.where(
            fits.status % BOUNDARY == NOT_CONVERGED, -np.inf, fits.loss - margin
        )
        return np.maximum(losses, likelihood.least_loss)

    def lowest_score(self) -> float:
        if self.full is not None:
            return super().lowest_score()
        return float(self.misfit(np.array([self.likelihood.least_loss]))[0] + self.penalty.min())

    def misfit(self, losses: Floats) -> Floats:
        return -2 * self.likelihood.log_likelihood(losses) / self.c_hat

    def scale(self, near: float) -> Scale:
        """Exact if the likelihood has no dispersion, and otherwise the tangent in the log of the
        loss at `near`: the score is convex in that."""
        near = max(near, self.likelihood.exact_loss)
        slope, at = self.likelihood.loss_scale(near) / self.c_hat, self.misfit(np.array([near]))[0]
        if self.likelihood.exact_loss > 0:
            offset = at - slope * near * np.log(near)
            return Scale(slope * near, True, self.likelihood.exact_loss, self.penalty + offset)
        return Scale(slope, False, self.likelihood.least_loss, self.penalty + at - slope * near)

    def stand_in(self, near: Flags, clock: Clock) -> StandIn:
        fits = self.maxima(self.geometry.active_columns(near[None])[0], clock)
        at, loss, expansion = Parameters(fits.coef, fits.extras), fits.loss[0], self._warm_start
        is_flat = (
            fits.status[0] % BOUNDARY == NOT_CONVERGED or loss < self.likelihood.separated_loss
        )
        if is_flat:
            at, loss = self.null, self.null_loss
        if expansion is None or (at.coef != expansion.at.coef).any():
            expansion = self.expansion(at)
        slope = self.likelihood.loss_scale(loss) / self.c_hat
        self._warm_start = self._warm_start if is_flat else expansion  # its neighbours come next
        return expansion.stand_in(slope, self.geometry.starts, self.penalty)

    def expansion(self, at: Parameters) -> Expansion:
        """Around one model, with coefficients for all of the standardised columns."""
        return Expansion.around(self.whole_task, at, self.has_intercept)

    def views(self, near: Flags, cutoff: float, clock: Clock) -> Views | None:
        if self.lattice is None:
            return None
        fit = self.maxima(self.geometry.active_columns(near[None])[0], clock)
        eta, limit = self.whole_task.predict(fit.coef), cutoff - self.penalty.min() + SCORE_MARGIN

        def excess(log_theta: float) -> float:
            point = self.likelihood.evaluate(eta, np.array([[log_theta]]))
            return float(point.loss[0] - fit.loss[0])

        floors = self.full_floors or self.lattice.floors(0.0)
        return cover(self.lattice, floors, limit, fit.extras[0, 0], excess)

    @property
    def _nests_safely(self) -> bool:
        """Where columns nearly coincide, a subset may fit better than the basis does."""
        return self.geometry.is_independent or self.geometry.basis_condition < NEARLY_SINGULAR

    @property
    def whole_task(self) -> Task:
        return Task(self.likelihood, OwnColumns(self.design.columns[None]), self.offset)

    @cached_property
    def lattice(self) -> Lattice | None:
        if not isinstance(self.likelihood, SplitLikelihood):
            return None
        theta = self.likelihood.extras[0]
        return Lattice(self.likelihood.known, theta.far, theta.limit)

    def maxima(self, active: Flags, clock: Clock, starts: Floats | None = None) -> Fits:
        """Fit each row's columns, which are linearly independent."""

        def compute(rows: Ints) -> Fits:
            layouts, parts = [], []
            with np.errstate(all="ignore"):
                for layout in self._layouts(active[rows]):
                    own = None if starts is None else starts[rows[layout.rows]]
                    parts.append(self._summarise(layout, self._maximise(layout, own, clock)))
                    layouts.append(layout.rows)
            if len(parts) == 1:
                return parts[0]
            return concatenate(parts).take(np.argsort(np.concatenate(layouts)))

        return self._maxima.recall(active, compute)

    def _layouts(self, active: Flags) -> Iterable[Layout]:
        if self.likelihood.has_exact_hessian and (
            padded := padded_layout(self.design, active, self.n_predictors)
        ):
            return [padded]
        return self.design.layouts(active, self.n_predictors)

    def _fit_null(self) -> tuple[Parameters, float]:
        likelihood, first = self.likelihood, int(self.has_intercept)
        coef = np.zeros((1, self.n_predictors, len(self.design.columns)))
        task = Task(likelihood, OwnColumns(self.design.columns[None, :first]), self.offset)
        extras = np.array([[extra.start for extra in likelihood.extras]])
        with np.errstate(all="ignore"):
            offset = np.zeros(self.n_rows) if self.offset is None else self.offset
            coef[0, :, :first] = likelihood.start(offset)[:, None]
            fit = maximise(task, Parameters(coef[..., :first], extras), NEVER)
            if not np.isfinite(fit.loss[0]):
                raise ValueError(
                    "The offset overflows the likelihood. It must be on the link scale."
                )
            if self.lattice is None:  # with one, any peak will do: r2 does not rest on this fit
                self._find_highest(task, fit, coef[..., :first], NEVER, False)
        coef[..., :first] = fit.coef
        return Parameters(coef, self.likelihood.freed(fit.extras, extras)), float(fit.loss[0])

    def _maximise(self, layout: Layout, starts: Floats | None, clock: Clock) -> Maximum:
        task, count = Task(self.likelihood, layout.batch, self.offset), len(layout.rows)
        safe = Parameters(layout.inward(self.null.coef), self.null.extras.repeat(count, axis=0))
        guess = self._guess(layout, starts, safe.extras)
        fit = maximise(task, safe, clock, guess, self.null_loss + _SLACK * abs(self.null_loss))
        rank = layout.order.shape[1] - self.has_intercept
        is_full = count == 1 and rank == self.geometry.basis.sum()
        self._find_highest(task, fit, safe.coef, clock, is_full)
        return fit

    def _guess(self, layout: Layout, starts: Floats | None, extras: Floats) -> Parameters | None:
        near = self._warm_start
        if near is not None:
            extras = self.likelihood.freed(near.at.extras, extras)
        if starts is not None:
            guess = Parameters(layout.inward(starts), extras)
        elif near is not None and layout.rotation is None:
            guess = Parameters(near.minima(layout.order, used_columns(layout)), extras)
        else:
            return None
        if isinstance(layout.batch, SharedColumns) and self.likelihood.works_in_single_precision:
            rough = SharedColumns(self.design.single_products, layout.order)
            return approach(Task(self._single_likelihood, rough, self.offset), guess)
        return guess

    def _find_highest(
        self, task: Task, fit: Maximum, safe: Floats, clock: Clock, is_full: bool
    ) -> None:
        restart(task, fit, safe, clock)
        if self.lattice is None:
            return
        search = partial(search_theta, task, fit, safe, self.lattice, clock)
        if self.full_floors is not None:
            search(self.full_floors.peaks[0], -np.inf)
        elif is_full:
            floors = search(-np.inf, self.null_loss)
            self.full_floors = floors if fit.converged[0] and self._nests_safely else None
        else:
            search(-np.inf, -np.inf)

    @cached_property
    def _single_likelihood(self) -> Likelihood:
        return self.likelihood.in_single_precision()

    def _summarise(self, layout: Layout, fit: Maximum) -> Fits:
        likelihood, size = self.likelihood, len(self.design.columns)
        status = np.where(fit.converged, np.where(fit.separated, SEPARATION, OK), NOT_CONVERGED)
        status[fit.loss <= likelihood.exact_loss] = EXACT_FIT
        status += boundary_status(likelihood.at_boundary(fit.extras))
        r2 = likelihood.explained(
            fit.loss, fit.extras, self.null_loss, self._null_eta, self.has_intercept
        )
        r2 *= used_columns(layout).sum(axis=1) > self.has_intercept
        coef = layout.outward(fit.coef, size)
        variance, shift = np.full(coef.shape, np.nan), np.zeros(len(coef))
        diverging = np.zeros((len(coef), size))
        if likelihood.has_exact_hessian or fit.separated.any():
            task, at = Task(likelihood, layout.batch, self.offset), Parameters(fit.coef, fit.extras)
            root = self._root(layout, task, at, fit.loss, fit.hessian)
            variance, shift = self._variances(layout, root, fit.extras)
        if fit.separated.any():
            variance[fit.separated] = np.nan
            diverging[fit.separated] = self._diverging(layout, root, fit)[fit.separated]
        return Fits(
            fit.loss, r2, status.astype(float), coef, fit.extras, variance, shift, diverging
        )

    @cached_property
    def _null_eta(self) -> Floats:
        return self.whole_task.predict(self.null.coef)[0]

    def _root(
        self,
        layout: Layout,
        task: Task,
        at: Parameters,
        loss: Floats,
        hessian: Floats | None = None,
    ) -> Floats:
        residual_df = self.setting.n - used_columns(layout).sum(axis=1)
        return covariance_root(task, at, loss, residual_df, hessian)

    def _outward_root(self, layout: Layout, root: Floats) -> tuple[Floats, Floats]:
        """Models × the root's columns × coefficients over all columns, and likewise the extras."""
        (count, _, width), q, rank = root.shape, self.n_predictors, layout.order.shape[1]
        columns, size = root.swapaxes(1, 2), len(self.design.columns)
        coef = layout.outward(columns[..., : q * rank].reshape(count, width * q, rank), size)
        return coef.reshape(count, width, q, size), columns[..., q * rank :]

    def _variances(self, layout: Layout, root: Floats, extras: Floats) -> tuple[Floats, Floats]:
        coef, moves = self._outward_root(layout, root)
        coef, shift = self.design.restore(coef), self.family.mean_shift(extras)
        variance = np.einsum("bwqj,bwqj->bqj", coef, coef)
        if not shift.any():
            return variance, shift
        moved = (extras[:, None] + _SHIFT_DIFFERENCE * moves).reshape(-1, extras.shape[1])
        slopes = self.family.mean_shift(moved).reshape(moves.shape[:2]) - shift[:, None]
        slopes /= _SHIFT_DIFFERENCE
        return variance, (slopes * (slopes + 2 * coef[:, :, 0, 0])).sum(axis=1)

    def _diverging(self, layout: Layout, root: Floats, fit: Maximum) -> Flags:
        variance = (self._outward_root(layout, root)[0] ** 2).sum(axis=1).max(axis=1)
        plain = layout.outward(
            np.tile(np.eye(layout.order.shape[1]), (len(root), 1, 1)), variance.shape[1]
        )
        usual = (plain**2).sum(axis=1)
        is_complete = fit.loss < self.likelihood.separated_loss
        return (usual > 0) & (~(variance < _UNBOUNDED_VARIANCE * usual) | is_complete[:, None])

    def _finished(self, active: Flags, clock: Clock) -> Fits:
        """The maxima with their variances, and Firth's estimates in place of diverging ones."""
        fits = self.maxima(active, clock)
        is_open, is_separated = (
            np.isnan(fits.variance[:, 0, 0]),
            fits.status % BOUNDARY == SEPARATION,
        )
        for rows in map(np.flatnonzero, (is_open & is_separated, is_open & ~is_separated)):
            if len(rows):
                compute = partial(self._finish, active[rows], fits.take(rows), clock)
                finished = self._estimates.recall(active[rows], compute)
                for column, values in zip(fits, finished, strict=True):
                    column[rows] = values
        return fits

    def _finish(self, active: Flags, fits: Fits, clock: Clock, rows: Ints) -> Fits:
        """Either all of these models are separated, or none is."""
        fits, size = fits.take(rows), len(self.design.columns)
        for layout, task, at in self._at_estimates(active[rows], fits):
            here = layout.rows
            if fits.status[0] % BOUNDARY == SEPARATION:
                at = self._firth(layout, task, at, clock)
            root = self._root(layout, task, at, fits.loss[here])
            fits.coef[here], fits.extras[here] = layout.outward(at.coef, size), at.extras
            fits.variance[here], fits.shift_variance[here] = self._variances(
                layout, root, at.extras
            )
        return fits

    def _firth(self, layout: Layout, task: Task, at: Parameters, clock: Clock) -> Parameters:
        """Extras that stand for intercepts diverge with the slopes. Any others stay as they are."""
        coef = layout.inward(self.null.coef)
        if not self.family.has_intercept:
            start = Parameters(coef, self.null.extras.repeat(len(coef), axis=0))
            return reduce_bias(task, start, True, clock, self.is_late)
        part, shares = self.likelihood.component(task.predict(at.coef), at.extras) or (None, None)
        own = task._replace(likelihood=part or self.likelihood)
        start = Parameters(coef, at.extras[:, : len(own.likelihood.extras)])
        return at._replace(coef=reduce_bias(own, start, False, clock, self.is_late, shares).coef)

    def _at_estimates(self, active: Flags, fits: Fits) -> Iterator[tuple[Layout, Task, Parameters]]:
        with np.errstate(all="ignore"):
            for layout in self._layouts(active):
                at = Parameters(layout.inward(fits.coef[layout.rows]), fits.extras[layout.rows])
                yield layout, Task(self.likelihood, layout.batch, self.offset), at

    def _table(self, members: Flags, ranks: Ints, fits: Fits) -> Models:
        status = fits.status.astype(int)
        log_likelihood = np.where(
            status == EXACT_FIT, np.inf, self.likelihood.log_likelihood(fits.loss)
        )
        return self._models(members, ranks, fits.loss, log_likelihood, fits.r2, status)

    def _overdispersion(self, fits: Fits, rank: int) -> float:
        """Pearson's ĉ of one model."""
        with np.errstate(all="ignore"):
            pearson = self.likelihood.pearson(self.whole_task.predict(fits.coef), fits.extras)
        return float(pearson / self.residual_df[rank])
