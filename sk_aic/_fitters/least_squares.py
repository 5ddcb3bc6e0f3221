"""Families in which some function of y is normal."""

from functools import cached_property
from typing import Any

import numpy as np

from sk_aic._control import NEVER, Clock
from sk_aic._fitters.base import Details, Estimates, Fitter, Scale, Setting, StandIn
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.regression import Regressions, batches, regress, residual_squares, spread
from sk_aic._linalg.tolerances import (
    EPSILON,
    NEARLY_SINGULAR,
    SMALLEST_TOLERANCE,
    WELL_CONDITIONED,
    gram_is_accurate,
)
from sk_aic._subsets.ranking import EXACT_FIT, Models, concatenate
from sk_aic._types import Flags, Floats, Ints

_LOSS_ERROR = 1e-6  # relative, at worst, of a design that is not nearly singular
_MOST_NOISE = 1e-9  # in a residual norm; a longer residual is never taken for an exact fit


class NormalFitter(Fitter):
    """A model's loss is its residual sum of squares as a share of the total, or the like."""

    def __init__(
        self, geometry: Geometry, setting: Setting, log_jacobian: float, n_nuisance: int = 1
    ) -> None:
        super().__init__(geometry, setting, n_nuisance)
        self.n, self.log_jacobian, weights = setting.n, log_jacobian, setting.weights
        self.floor = _rounding_noise(geometry) ** 2  # a smaller loss is an exact fit
        self.constant = self.n * (np.log(2 * np.pi / self.n) + 1 + 2 * np.log(geometry.scale[-1]))
        self.constant -= 2 * log_jacobian
        self.total_weight = self.n
        if weights.are_precisions:
            self.constant -= np.log(weights.values).sum()
            self.total_weight = weights.values.sum()
        self.offsets = self.penalty + self.constant  # score = n log(loss) + offsets[rank]
        # In units of y's scale, the intercept is y's centre less this times the slopes.
        self.intercept_form = geometry.centre[:-1] / geometry.scale[:-1]

    @property
    def scale(self) -> Scale:
        return Scale(self.n, True, self.floor, self.offsets)

    def misfit(self, losses: Floats) -> Floats:
        return self.n * np.log(np.maximum(losses, self.floor)) + self.constant

    def from_losses(self, members: Flags, ranks: Ints, losses: Floats) -> Models:
        is_exact = losses <= self.floor
        log_likelihood = np.where(is_exact, np.inf, -0.5 * self.misfit(losses))
        r2 = np.where(ranks > 0, 1 - losses, 0.0)
        return self._models(members, ranks, losses, log_likelihood, r2, is_exact * EXACT_FIT)

    def details(self, members: Flags, estimates: Estimates) -> Details:
        return Details(estimates.extras[0])

    def noise(self, members: Flags, extras: Floats) -> Floats:
        """The unbiased variance of an observation of unit weight."""
        return extras[:, 0] * self.total_weight / self.residual_df[self.candidates(members)[2]]

    def _with_variance(self, coef: Floats, variance: Floats, squares: Floats) -> Estimates:
        """The one extra is the variance, at its maximum likelihood."""
        extras = squares[:, None] / self.total_weight
        return Estimates(coef, variance, extras, self.family.mean_shift(extras) ** 2 * 2 / self.n)

    def _with_variance_root(self, roots: Floats, squares: Floats) -> Floats:
        """The variance is independent of the coefficients."""
        whole = np.zeros((len(roots), roots.shape[1] + 1, roots.shape[2] + 1))
        whole[:, :-1, :-1] = roots
        whole[:, -1, -1] = squares * ((2 / self.n) ** 0.5 / self.total_weight)
        return whole


class LeastSquares(NormalFitter):
    is_own_stand_in = True
    _last: tuple[Any, Regressions] | None = None
    opening: Any = None  # the first levels of its last enumeration, which the next one starts with

    def __init__(self, geometry: Geometry, setting: Setting, log_jacobian: float) -> None:
        super().__init__(geometry, setting, log_jacobian)
        self.seconds_per_model = 1e-5 + 3e-7 * len(geometry.factor)

    def seconds_at(self, rank: float) -> float:
        return self.seconds_per_model + 4e-10 * len(self.geometry.factor) * rank**2

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "opening": None, "_last": None}

    def fit(self, members: Flags, clock: Clock = NEVER) -> Models:
        members, active, ranks = self.candidates(members)
        return self.from_losses(
            members, ranks, residual_squares(self.geometry.factor, active, self._gram)
        )

    def estimate(self, members: Flags, clock: Clock = NEVER) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        factor = self.geometry.factor
        spans = list(batches(factor, active)) if len(active) > 1 else [slice(None)]
        fits = (self._regress(active[span]) for span in spans)
        parts = [
            (fit.losses, self._estimates(fit, ranks[span]))
            for fit, span in zip(fits, spans, strict=True)
        ]
        losses = np.concatenate([losses for losses, _ in parts])
        return self.from_losses(members, ranks, losses), concatenate([part for _, part in parts])

    def roots(self, members: Flags, columns: Flags) -> Floats:
        _, active, ranks = self.candidates(members)
        fit = self._regress(active)
        roots = np.zeros((len(active), 1 + np.count_nonzero(columns), fit.order.shape[1]))
        roots[:, 1:, 1:] = spread(fit.inverse, fit.order, len(columns) + 1)[:, :-1][:, columns, :-1]
        roots[:, 0, 0] = np.sqrt(self.setting.intercept / self.total_weight)
        squares = self._squares(fit.losses)
        roots *= np.sqrt(squares / self.residual_df[ranks])[:, None, None]
        return self._with_variance_root(roots, squares)

    def least_losses(self, members: Flags, clock: Clock) -> Floats:
        geometry = self.geometry
        if geometry.condition >= NEARLY_SINGULAR and geometry.basis_condition >= NEARLY_SINGULAR:
            return np.zeros(len(members))  # a subset may then fit better than the basis does
        if geometry.is_independent and members.all() and len(geometry.factor) > geometry.n_columns:
            losses = np.full(len(members), geometry.factor[geometry.n_columns, -1] ** 2)
        else:
            losses = residual_squares(geometry.factor, geometry.active_columns(members)[0])
        return losses * (1 - _LOSS_ERROR)

    def stand_in(self, near: Flags, clock: Clock) -> StandIn:
        return self._itself

    @cached_property
    def _itself(self) -> StandIn:
        factor = self.geometry.factor
        return StandIn(factor.T @ factor, self.geometry.starts, self.offsets, self.n)

    @property
    def _gram(self) -> Floats | None:
        return self._itself.gram if gram_is_accurate(self.geometry.condition, self.n) else None

    def _regress(self, active: Flags) -> Regressions:
        """A small fit would spend a tenth of its time on repeating the selected model's."""
        last = self._last
        if last is None or last[0] != (active.shape, active.tobytes()):
            last = self._last = (
                (active.shape, active.tobytes()),
                regress(self.geometry.factor, active, self._gram),
            )
        return last[1]

    def _squares(self, losses: Floats) -> Floats:
        return np.where(losses > self.floor, losses, 0.0) * self.geometry.scale[-1] ** 2

    def _estimates(self, fit: Regressions, ranks: Ints) -> Estimates:
        geometry, squares = self.geometry, self._squares(fit.losses)
        coef = coefficients_of(fit, geometry.centre, geometry.scale)
        form = np.concatenate((self.intercept_form, [0.0]))[fit.order]
        lengths = (fit.inverse**2).sum(axis=2)
        variance = spread(lengths, fit.order + 1, geometry.n_columns + 2)[:, :-1]
        variance[:, 0] = ((form[:, None, :] @ fit.inverse) ** 2).sum(axis=(1, 2))
        variance[:, 0] += self.setting.intercept / self.total_weight
        variance *= (squares / self.residual_df[ranks])[:, None]
        return self._with_variance(coef[:, None], variance[:, None], squares)


def coefficients_of(fit: Regressions, centre: Floats, scale: Floats) -> Floats:
    """The intercept and the slopes, as in `Estimates`. `centre` and `scale` end with y's."""
    coef = spread(fit.slopes * scale[-1], fit.order + 1, len(scale) + 1)[:, :-1]
    coef[:, 0] = centre[-1] - coef[:, 1:] @ (centre[:-1] / scale[:-1])
    return coef


def _rounding_noise(geometry: Geometry) -> float:
    """In a residual norm. The large coefficients of collinear columns magnify it."""
    noise = geometry.tolerance[-1] - 0.9 * SMALLEST_TOLERANCE
    if geometry.condition > WELL_CONDITIONED:
        noise += min(8 * EPSILON * np.sqrt(geometry.design_condition), _MOST_NOISE)
    return float(noise)
