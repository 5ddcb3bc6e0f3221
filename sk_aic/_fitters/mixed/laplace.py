"""A likelihood with its random intercepts integrated out, by Laplace's approximation.

The loss is the plain one at the best u, plus `‖u‖² + log det M`. The last extras are the standard
deviations. The loss is even in each, so that a variance of zero is a maximum like any other.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._control import NEVER
from sk_aic._families.likelihood import Extra, InExtras, Likelihood, Point, Restart
from sk_aic._fitters.base import Effects, Setting
from sk_aic._fitters.maximum_likelihood import MaximumLikelihood
from sk_aic._fitters.mixed.groupings import Groupings, Precision
from sk_aic._linalg.batches import Batch
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import concatenate
from sk_aic._types import Flags, Floats

_MAX_ITERATIONS = 100
_LONGEST_STEP = 1.5  # in an effect; with longer ones Newton's method can cycle
_LAST_STEP = 1e-5  # in an effect; after it the error is its square
_DIFFERENCE = 2e-6  # in an extra, for the Hessian. It moves the effects by less than a last step
_ZERO = 1e-4  # a smaller standard deviation is none
_SMALL, _USUAL, _LARGE = 0.05, 0.5, 2.5  # standard deviations to start from
_BATCH_CELLS = 2**22


class Modes(NamedTuple):
    u: Floats
    eta: Floats  # with the effects
    point: Point  # of the plain likelihood there
    precision: Precision
    converged: Flags


class Gradient(NamedTuple):
    loss: Floats
    residual: Floats
    slope: Floats


class LaplaceLikelihood(Likelihood):
    is_concave = has_exact_hessian = reuses_hessian = False

    def __init__(self, plain: Likelihood, groupings: Groupings) -> None:
        super().__init__(plain.y, plain.weights)
        self.plain, self.groupings, self.n_plain = plain, groupings, len(plain.extras)
        count = len(groupings.sizes)
        self.extras = (*plain.extras, *[Extra(_USUAL)] * count)
        self.n_nuisance, self.boundaries = (
            plain.n_nuisance + count,
            plain.boundaries + groupings.boundaries,
        )
        self.saturated, self.separated_loss = plain.saturated, plain.separated_loss
        self.noise = plain.noise + 10 * groupings.n_levels * _LAST_STEP**2
        dense = groupings.n_levels * groupings.n_further**2 / (50 * len(self.y))
        self.cost = 15 * (1 + len(self.extras)) * (count + dense)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        """The extras' second derivatives are differences of the gradient."""
        step = max(_BATCH_CELLS // (self.groupings.n_levels * (self.groupings.n_further + 1)), 1)
        parts = [
            self._evaluate(eta[i : i + step], extras[i : i + step])
            for i in range(0, len(eta), step)
        ]
        loss, residual, curvature, *in_extras = map(np.concatenate, zip(*parts, strict=True))
        return Point(loss, residual, curvature, InExtras(*in_extras), (extras[:, self.n_plain :],))

    def hessian(self, point: Point, batch: Batch) -> Floats:
        """It leaves out how the curvature moves, which only slows Newton's method a little."""
        precision = Precision(self.groupings, point.curvature[:, 0], point.coupling[0])
        sums = self.groupings.sums(batch.columns * point.curvature) * precision.scales[:, None]
        return batch.weigh(point.curvature)[:, 0] - precision.solve(sums) @ sums.swapaxes(1, 2)

    def modes(self, eta: Floats, extras: Floats, u: Floats | None = None) -> Modes:
        groupings, (own, deviations) = self.groupings, np.split(extras, [self.n_plain], axis=1)
        scales, is_done = deviations[:, groupings.owner], np.zeros(len(eta), dtype=bool)
        u = np.zeros_like(scales) if u is None else u
        for _ in range(_MAX_ITERATIONS):
            total = eta + groupings.spread(scales * u)[:, None]
            point = self.plain.evaluate(total, own)
            precision = Precision(
                groupings, np.nan_to_num(point.curvature[:, 0], posinf=0.0), deviations
            )
            if (is_done | ~np.isfinite(point.loss)).all():
                break
            step = precision.solve(scales[:, None] * groupings.sums(point.residual) - u[:, None])[
                :, 0
            ]
            moves = np.abs(step * scales)
            is_done = moves.max(axis=1) < _LAST_STEP
            moves = moves.max(axis=1, keepdims=True) if groupings.n_further else moves
            u = u + step / np.maximum(moves / _LONGEST_STEP, 1)
        return Modes(u, total, point, precision, is_done)

    def start(self, offset: Floats) -> Floats:
        return self.plain.start(offset)

    def restarts(self) -> list[Restart]:
        """With no grouping mattering much, and with each in turn mattering most."""
        own, count = [extra.start for extra in self.plain.extras], len(self.groupings.sizes)
        corners = np.where(np.eye(count + 1, count), _LARGE, _SMALL)
        return [Restart(np.array([*own, *corner])) for corner in corners]

    def pearson(self, eta: Floats, extras: Floats) -> float:
        """Given the effects."""
        return self.plain.pearson(self.modes(eta, extras).eta, extras[:, : self.n_plain])

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return self.plain.dispersion(loss, extras[:, : self.n_plain])

    def at_boundary(self, extras: Floats) -> Flags:
        own, deviations = np.split(extras, [self.n_plain], axis=1)
        return np.hstack([self.plain.at_boundary(own), np.abs(deviations) < _ZERO])

    def are_free(self, extras: Floats) -> Flags:
        own, deviations = np.split(extras, [self.n_plain], axis=1)
        return np.hstack([self.plain.are_free(own), np.abs(deviations) >= _ZERO])

    def explained(
        self, loss: Floats, extras: Floats, null_loss: float, null_eta: Floats, intercept: bool
    ) -> Floats:
        return -np.expm1((loss - null_loss) / self.weights.sum())

    def _evaluate(self, eta: Floats, extras: Floats) -> tuple[Floats, ...]:
        modes = self.modes(eta, extras)
        here, shifted = (
            self._gradient(modes, extras),
            extras + _DIFFERENCE * np.eye(extras.shape[1])[:, None],
        )
        ends = [self._gradient(self.modes(eta, moved, modes.u), moved) for moved in shifted]
        bend = np.stack([here.slope - end.slope for end in ends], axis=1) / _DIFFERENCE
        drift = np.stack([end.residual - here.residual for end in ends], axis=1) / _DIFFERENCE
        return (
            here.loss,
            here.residual[:, None],
            modes.point.curvature,
            here.slope,
            (bend + bend.swapaxes(1, 2)) / 2,
            drift,
        )

    def _gradient(self, modes: Modes, extras: Floats) -> Gradient:
        """The determinant depends on eta and the extras directly, and through the best u."""
        groupings, (u, eta, point, precision, converged) = self.groupings, modes
        residual, curvature = point.residual[:, 0], point.curvature[:, 0]
        by_grouping = precision.leverages() * curvature[:, None]
        half_leverage = 0.5 * np.einsum("bgn,bg->bn", by_grouping, precision.deviations)
        pulls = half_leverage[:, None] * self.plain.curvature_slopes(eta, extras[:, : self.n_plain])
        reply = precision.solve(precision.scales[:, None] * groupings.sums(pulls[:, :1]))[:, 0]
        relief = groupings.spread(precision.scales * reply)
        whole = residual - pulls[:, 0] + curvature * relief
        by_level = u * groupings.sums(whole) - reply * groupings.sums(residual)
        slope = np.add.reduceat(
            by_level, groupings.sizes.cumsum() - groupings.sizes, axis=1
        ) - by_grouping.sum(axis=2)
        if point.in_extras is not None:
            own = point.in_extras.slope - (
                pulls[:, 1:] + point.in_extras.drift * relief[:, None]
            ).sum(axis=2)
            slope = np.hstack([own, slope])
        loss = point.loss + (u**2).sum(axis=1) + precision.log_determinant()
        return Gradient(np.where(converged, loss, np.inf), whole, slope)


class MixedLikelihoodFitter(MaximumLikelihood):
    likelihood: LaplaceLikelihood

    def __init__(
        self,
        geometry: Geometry,
        setting: Setting,
        likelihood: LaplaceLikelihood,
        columns: Floats,
        offset: Floats | None,
    ) -> None:
        super().__init__(geometry, setting, likelihood, columns, offset)
        self.n_levels = likelihood.groupings.n_levels

    def effects(self, members: Flags, columns: Flags) -> Effects:
        fits, parts = self._finished(self.candidates(members)[1], NEVER), []
        shown = np.vstack(
            [self.design.columns[0], self.design.columns[1:][columns] / self.design.unit]
        )
        for coef, extras in zip(fits.coef, fits.extras * self._is_kept(fits.extras), strict=True):
            modes = self.likelihood.modes(self.whole_task.predict(coef[None]), extras[None])
            parts.append(modes.precision.effects(modes.u, shown * modes.point.curvature))
        return concatenate(parts)

    def _is_kept(self, extras: Floats) -> Flags:
        return self.likelihood.are_free(extras) | (
            np.arange(extras.shape[1]) < self.likelihood.n_plain
        )
