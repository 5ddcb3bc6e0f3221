"""Generalised linear models, each fitted to its maximum likelihood without a penalty."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sk_aic._criteria import QUASI
from sk_aic._families.likelihoods import Gamma, Likelihood, NegativeBinomial
from sk_aic._fitters.base import Setting
from sk_aic._fitters.newton import Maximum, Start, approach, maximise
from sk_aic._fitters.remembering import Fits, RememberingScorer
from sk_aic._fitters.standardised import orthonormaliser, restore_parameters
from sk_aic._linalg.batches import Batch, OwnColumns, Products, SharedColumns, hessians, predict
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import (
    EXACT_FIT,
    NOT_CONVERGED,
    OK,
    POISSON_LIMIT,
    SEPARATION,
    Estimates,
    Models,
    concatenate,
)
from sk_aic._types import Flags, Floats, Ints

_BATCH_CELLS = 2**16  # models times rows


class Anchor(NamedTuple):
    """A fitted model, over all of the standardised columns."""

    coef: Floats
    log_theta: float
    loss: float
    is_separated: bool = False


class GeneralisedLinear(RememberingScorer):
    def __init__(
        self,
        family: str,
        geometry: Geometry,
        setting: Setting,
        likelihood: Likelihood,
        columns: Floats,
        offset: Floats | None,
    ) -> None:
        """`columns` has a row of ones, then a row per column, centred and of unit variance."""
        self.is_quasi = setting.criterion in QUASI
        n_nuisance = likelihood.n_nuisance + self.is_quasi
        super().__init__(family, geometry, setting, n_nuisance, likelihood.n_predictors)
        self.likelihood, self.columns, self.offset = likelihood, columns, offset
        self.n_rows, self.unit = columns.shape[1], np.sqrt(likelihood.weights.sum())
        self.centres = self.unit * geometry.centre[:-1] / geometry.scale[:-1]
        self.products = Products(columns)
        self.is_well_conditioned = geometry.design_condition < 1e7
        breadth = (min(len(columns), 60) / 13) ** 2
        self.seconds_per_model = 5e-8 * max(self.n_rows, 400) * max(breadth, 1.0)
        self.poisson_limit = None
        if isinstance(likelihood, NegativeBinomial):
            self.poisson_limit = GeneralisedLinear(
                "poisson", geometry, setting, likelihood.poisson, columns, offset
            )
        self.c_hat = self._overdispersion() if self.is_quasi else 1.0

    def estimate(self, members: Flags) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        fits = self.solve(active)
        log_likelihood = self.likelihood.log_likelihood(fits.loss)
        score = self.penalty[ranks] - 2 * log_likelihood / self.c_hat
        log_likelihood = np.where(fits.status == EXACT_FIT, np.inf, log_likelihood)
        models = self._table(
            members, ranks, score, log_likelihood, fits.r2, fits.status.astype(int)
        )
        return models, Estimates(fits.coef, fits.variance * self.c_hat, fits.dispersion)

    def lowest_score(self) -> float:
        loss = 0.0 if self.full is None or not self.is_well_conditioned else self.full.loss
        return float(self.scores(np.array([loss]), self.penalty.min())[0]) - 1e-6

    def scores(self, losses: Floats, penalties: Floats | float) -> Floats:
        return penalties - 2 * self.likelihood.log_likelihood(losses) / self.c_hat

    @cached_property
    def null(self) -> Anchor:
        coef = np.zeros((1, self.n_predictors, int(self.setting.intercept)))
        if self.setting.intercept:
            offset = np.zeros(self.n_rows) if self.offset is None else self.offset
            coef[0, :, 0] = self.likelihood.start(offset)
        batch = OwnColumns(self.columns[None, : coef.shape[2]])
        start = Start(coef, np.zeros(1))
        with np.errstate(all="ignore"):
            fit = maximise(self.likelihood, batch, self.offset, start, start)
        if not np.isfinite(fit.loss[0]):
            raise ValueError("The offset overflows the likelihood. It must be on the link scale.")
        padded = np.pad(fit.coef[0], [(0, 0), (0, len(self.columns) - coef.shape[2])])
        return Anchor(padded, fit.log_theta[0], fit.loss[0])

    @cached_property
    def full(self) -> Anchor | None:
        """The model with every term, if that is cheap enough and converges."""
        size = self.n_predictors * len(self.columns)
        if len(self.columns) >= self.setting.n or self.n_rows * size**2 > 2e10:
            return None
        return self.anchor(self.geometry.basis)

    def anchor(self, active: Flags) -> Anchor | None:
        """The fit on these columns, or None if it did not converge."""
        fits = self.solve(active[None])
        if fits.status[0] == NOT_CONVERGED:
            return None
        coef = fits.coef[0].copy()
        coef[:, 1:] /= self.unit
        coef[:, 0] += coef[:, 1:] @ self.centres
        log_theta = np.log(np.fmin(fits.dispersion[0], 1e10))
        return Anchor(coef, log_theta, fits.loss[0], fits.status[0] == SEPARATION)

    def poisson_bound(self, active: Flags) -> float:
        """For the negative binomial, a bound on the loss at θ = ∞ of any model within `active`."""
        limit = self.poisson_limit
        assert limit is not None
        anchor = limit.anchor(active)
        return (0.0 if anchor is None else anchor.loss) - 2 * limit.likelihood.saturated

    def linear_predictor(self, coef: Floats) -> Floats:
        eta = coef @ self.columns
        return eta if self.offset is None else eta + self.offset

    def expansion(self, anchor: Anchor) -> tuple[Floats, Floats]:
        """`A` and `b` such that the loss is about `βᵀAβ − 2bᵀβ` plus a constant near `anchor`."""
        eta = self.linear_predictor(anchor.coef)[None]
        point = self.likelihood.evaluate(eta, np.array([anchor.log_theta]))
        batch, which = OwnColumns(self.columns[None]), np.arange(1)
        hessian = hessians(batch, which, point.curvature, self.n_predictors)[0]
        return hessian, hessian @ anchor.coef.ravel() + batch.project(which, point.residual).ravel()

    @cached_property
    def _warm_start(self) -> tuple[Floats, Floats] | None:
        if self.full is None or self.full.is_separated or not self.is_well_conditioned:
            return None
        return self.expansion(self.full)

    def _overdispersion(self) -> float:
        """Pearson's ĉ for the model with every term, and never below 1."""
        spare = self.residual_df[self.geometry.basis.sum()]
        if self.full is None or spare <= 0:
            raise ValueError(
                f"criterion={self.setting.criterion!r} estimates the overdispersion from the "
                "model with every term, which cannot be fitted here. Pass fewer columns."
            )
        eta = self.linear_predictor(self.full.coef)[None]
        point = self.likelihood.evaluate(eta, np.zeros(1))
        return max(1.0, float((point.residual**2 / (point.curvature + 1e-300)).sum() / spare))

    def _solve(self, active: Flags) -> Fits:
        """Models of one rank are fitted together, so that no batch needs padding."""
        ranks, parts, rows = active.sum(axis=1), [], []
        shared = len(active) >= 16 and self.n_rows * len(self.columns) ** 2 <= 2**21
        shared &= self.is_well_conditioned
        for rank in np.unique(ranks):
            same = np.flatnonzero(ranks == rank)
            cells = self.n_rows * self.n_predictors * (1 if shared else (rank + 1) // 2 + 1)
            rows += np.array_split(same, min(len(same), -(-len(same) * cells // _BATCH_CELLS)))
        with np.errstate(all="ignore"):
            parts = [self._solve_batch(active[batch], shared) for batch in rows]
        restore = np.argsort(np.concatenate(rows))
        fits = Fits(*(column[restore] for column in concatenate(parts)))
        return fits if self.poisson_limit is None else self._or_poisson(fits, active)

    def _solve_batch(self, active: Flags, shared: bool) -> Fits:
        with_ones = np.column_stack([np.full(len(active), self.setting.intercept), active])
        order = np.nonzero(with_ones)[1].reshape(len(active), -1)
        rotation = None
        if not self.is_well_conditioned:
            rotation = orthonormaliser(self.geometry, active, self.setting.intercept)
        batch: Batch
        if shared and order.shape[1]:
            batch = SharedColumns(self.products, order)
        elif rotation is not None:
            batch = OwnColumns(rotation.swapaxes(1, 2) @ self.columns[order])
        else:
            batch = OwnColumns(self.columns[None] if with_ones.all() else self.columns[order])
        log_theta = np.full(len(active), min(self.null.log_theta, 0.0))
        guess = safe = Start(self.null.coef[:, order].swapaxes(0, 1), log_theta)
        is_full = active.sum() == len(active) * self.geometry.basis.sum()
        if not is_full and self._warm_start is not None:
            guess = Start(self._guess(order), log_theta)
            if isinstance(batch, SharedColumns):
                likelihood, products = self._single_precision
                guess = approach(likelihood, SharedColumns(products, order), self.offset, guess)
        ceiling = self.null.loss if self.null.log_theta <= 0 else self._loss_at_unit_theta
        fit = maximise(self.likelihood, batch, self.offset, safe, guess, ceiling)
        return self._summarise(fit, batch, order, rotation)

    @cached_property
    def _single_precision(self) -> tuple[Likelihood, Products]:
        return self.likelihood.in_single_precision(), Products(self.columns.astype(np.float32))

    @cached_property
    def _loss_at_unit_theta(self) -> float:
        """θ starts low, since a likelihood can have a second, false peak at the Poisson limit."""
        eta = self.linear_predictor(self.null.coef)[None]
        return float(self.likelihood.evaluate(eta, np.zeros(1)).loss[0])

    def _guess(self, order: Ints) -> Floats:
        """The minimum of the full model's quadratic expansion on each model's columns."""
        assert self._warm_start is not None
        hessian, target = self._warm_start
        places = order[:, None] + len(self.columns) * np.arange(self.n_predictors)[:, None]
        flat = places.reshape(len(order), places[0].size)
        guess = np.linalg.solve(hessian[flat[:, :, None], flat[:, None]], target[flat, None])
        return guess.reshape(places.shape)

    def _summarise(self, fit: Maximum, batch: Batch, order: Ints, rotation: Floats | None) -> Fits:
        likelihood, count = self.likelihood, len(order)
        status = np.where(fit.converged, np.where(fit.separated, SEPARATION, OK), NOT_CONVERGED)
        r2, dispersion = 1 - fit.loss / max(self.null.loss, 1e-300), np.full(count, np.nan)
        hessian, scale = fit.hessian, np.ones(count)
        if likelihood.n_nuisance:
            which = np.arange(count)
            eta = predict(batch, which, fit.coef, self.offset)
            hessian = hessians(batch, which, likelihood.information(eta, fit.log_theta), 1)
        if isinstance(likelihood, Gamma):
            pearson = np.expm1(likelihood.log_y - eta[:, 0]) ** 2 @ likelihood.weights
            status[fit.loss <= likelihood.floor] = EXACT_FIT
            scale = pearson * (status != EXACT_FIT) / (self.setting.n - order.shape[1])
            dispersion = likelihood.shape(np.maximum(fit.loss, likelihood.floor))
        if isinstance(likelihood, NegativeBinomial):
            null_eta = self.linear_predictor(self.null.coef)[0]
            null = likelihood.null_deviance(null_eta, fit.log_theta, self.setting.intercept)
            r2 = 1 - (fit.loss - likelihood.saturated_loss(fit.log_theta)) / null
            dispersion = np.exp(fit.log_theta)
        if order.shape[1] == self.setting.intercept:
            r2[:] = 0.0
        fit = fit._replace(hessian=hessian)
        coef, variance = restore_parameters(fit, order, rotation, self.centres, self.unit)
        return Fits(fit.loss, r2, status, dispersion, coef, variance * scale[:, None, None])

    def _or_poisson(self, fits: Fits, active: Flags) -> Fits:
        """Take the Poisson limit wherever no finite θ fits better."""
        limit = self.poisson_limit
        assert limit is not None
        best_possible = 0.0 if limit.full is None else limit.full.loss
        constant = -2 * limit.likelihood.saturated
        margin = 1e-7 + 10 * limit.likelihood.noise
        rows = np.flatnonzero(fits.loss + margin >= best_possible + constant)
        poisson = limit.solve(active[rows])
        status = np.where(poisson.status == OK, POISSON_LIMIT, poisson.status)
        poisson = poisson._replace(
            loss=poisson.loss + constant, status=status, dispersion=np.full(len(rows), np.inf)
        )
        wins = poisson.loss <= fits.loss[rows] + margin
        for column, replacement in zip(fits, poisson, strict=True):
            column[rows[wins]] = replacement[wins]
        return fits
