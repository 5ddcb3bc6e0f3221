"""A likelihood with its random intercepts integrated out, by Laplace's approximation.

The loss is the plain one at the best u, plus `‖u‖² + log det M`. The last extras are the arsinh of
the standard deviations. The loss is even in each, so that a variance of zero is a maximum like any
other, and steps are relative where a variance is large.
"""

from typing import NamedTuple

import numpy as np

from sk_aic._families.likelihood import Extra, InExtras, Likelihood, Point
from sk_aic._fitters.mixed.groupings import Groupings, Precision
from sk_aic._linalg.batches import Batch
from sk_aic._types import Flags, Floats

_MAX_ITERATIONS = 100
_FIRST_REACH = 2.0  # of a step in an effect; with no limit Newton's method can cycle
_LAST_STEP = 1e-5  # in an effect; after it the error is its square
_DIFFERENCE = 2e-6  # for second derivatives
_ZERO = 1e-6  # a smaller standard deviation is none
_USUAL = 0.5  # the standard deviation to start from
_COIN_TOSS = np.log(4)  # the least loss of a group whose outcome only its effect explains


class Effort(NamedTuple):
    """When the search for the best u ends."""

    last_step: float  # in an effect
    takes_it: bool  # or leaves it to `gradient`, which allows for it to first order


EXACT, ROUGH, _ONE_STEP = Effort(_LAST_STEP, True), Effort(0.25, False), Effort(np.inf, True)


class BestEffects(NamedTuple):
    u: Floats
    eta: Floats  # with the effects
    point: Point  # of the plain likelihood there
    precision: Precision
    converged: Flags


class Gradient(NamedTuple):
    """As in a `Point`."""

    loss: Floats
    residual: Floats
    slope: Floats
    half_leverage: Floats
    relief: Floats  # how far the determinant would move each row's effects
    step: Floats  # that is left in u


class LaplaceLikelihood(Likelihood):
    is_concave = has_exact_hessian = reuses_hessian = False
    landmark: BestEffects | None = None  # of one good model; the others' effects are guessed

    def __init__(self, plain: Likelihood, groupings: Groupings) -> None:
        super().__init__(plain.y, plain.weights)
        self.plain, self.groupings, self.n_plain = plain, groupings, len(plain.extras)
        count = len(groupings.sizes)
        self.extras = (*plain.extras, *[Extra(_USUAL)] * count)
        self.n_nuisance = plain.n_nuisance + count
        self.boundaries = plain.boundaries + groupings.boundaries
        self.saturated = plain.saturated
        self.separated_loss = min(plain.separated_loss, _COIN_TOSS)
        self.noise = plain.noise + 10 * groupings.n_levels * _LAST_STEP**2
        dense = groupings.n_levels * groupings.n_further**2 / (200 * len(self.y))
        self.cost = 30 * (1 + len(self.extras)) * (count + dense)

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        return self.point_at(self.modes(eta, extras), eta, extras)

    def hessian(self, point: Point, batch: Batch) -> Floats:
        """Exact for one grouping. With several, the determinant's part is that of the largest."""
        groupings, (deviations, *of_determinant) = self.groupings, point.coupling
        precision = Precision(groupings, point.curvature[:, 0], deviations)
        scales = precision.scales[:, None]
        sums = scales * groupings.sums(batch.columns * point.curvature)
        replies = precision.solve(sums)
        if not of_determinant:
            return batch.weigh(point.curvature)[:, 0] - replies @ sums.swapaxes(1, 2)
        net, (pulls, bends) = batch.columns - groupings.spread(scales * replies), of_determinant
        traces = groupings.sums(net * pulls[:, None])[:, :, : groupings.n_first]
        hessian = (net * (point.curvature + bends[:, None])) @ net.swapaxes(1, 2)
        return hessian + replies @ replies.swapaxes(1, 2) - 2 * traces @ traces.swapaxes(1, 2)

    def start(self, offset: Floats) -> Floats:
        return self.plain.start(offset)

    def pearson(self, eta: Floats, extras: Floats) -> float:
        """Given the effects."""
        return self.plain.pearson(self.modes(eta, extras).eta, self.split(extras)[0])

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        return self.plain.dispersion(loss, self.split(extras)[0])

    def at_boundary(self, extras: Floats) -> Flags:
        own, deviations = self.split(extras)
        return np.hstack([self.plain.at_boundary(own), np.abs(deviations) < _ZERO])

    def are_free(self, extras: Floats) -> Flags:
        own, deviations = self.split(extras)
        return np.hstack([self.plain.are_free(own), np.abs(deviations) >= _ZERO])

    def explained(
        self, loss: Floats, extras: Floats, null_loss: float, null_eta: Floats, intercept: bool
    ) -> Floats:
        return -np.expm1((loss - null_loss) / self.weights.sum())

    def split(self, extras: Floats) -> tuple[Floats, Floats]:
        """The plain likelihood's own, and the standard deviations."""
        return extras[:, : self.n_plain], np.sinh(extras[:, self.n_plain :])

    def join(self, own: Floats, deviations: Floats) -> Floats:
        return np.hstack([own, np.arcsinh(deviations)])

    def rounded(self, extras: Floats) -> Floats:
        """With a standard deviation that counts as zero at exactly that."""
        own, deviations = self.split(extras)
        return self.join(own, np.where(np.abs(deviations) < _ZERO, 0.0, deviations))

    def modes(
        self, eta: Floats, extras: Floats, u: Floats | None = None, effort: Effort = EXACT
    ) -> BestEffects:
        """The best u, by Newton's method from `u`."""
        groupings, (own, deviations) = self.groupings, self.split(extras)
        scales, is_done = deviations[:, groupings.owner], np.zeros(len(eta), dtype=bool)
        u = self._guess(eta, deviations) if u is None else u
        reach, last = np.full(1, _FIRST_REACH), np.zeros(1)
        for _ in range(_MAX_ITERATIONS):
            total = eta + groupings.spread(scales * u)[:, None]
            point = self.plain.evaluate(total, own)
            is_lost = ~np.isfinite(point.loss)
            point.curvature[is_lost] = 0.0
            precision = Precision(groupings, point.curvature[:, 0], deviations)
            if (is_done | is_lost).all():
                break
            step = precision.solve_one(scales * groupings.sums(point.residual[:, 0]) - u)
            moves = np.abs(step * scales)
            is_done = moves.max(axis=1) < effort.last_step
            if not effort.takes_it and (is_done | is_lost).all():
                break
            if moves.max() > reach.min():
                turns = step * last
                if groupings.n_further:  # else each level is a problem of its own
                    moves, turns = moves.max(axis=1)[:, None], turns.sum(axis=1)[:, None]
                reach = reach * np.where(
                    moves > reach, np.where(turns < 0, 0.4, 1 + (turns > 0)), 1
                )
                step /= np.maximum(moves / reach, 1)
            u, last = u + step, step
        return BestEffects(u, total, point, precision, is_done)

    def point_at(self, modes: BestEffects, eta: Floats, extras: Floats) -> Point:
        """The extras' second derivatives are differences of the gradient."""
        here = self.gradient(modes, extras)
        shifted = extras + _DIFFERENCE * np.eye(extras.shape[1])[:, None]
        ends = [
            self.gradient(self.modes(eta, moved, modes.u, _ONE_STEP), moved) for moved in shifted
        ]
        bend = np.stack([here.slope - end.slope for end in ends], axis=1) / _DIFFERENCE
        drift = np.stack([end.residual - here.residual for end in ends], axis=1) / _DIFFERENCE
        in_extras = InExtras(here.slope, (bend + bend.swapaxes(1, 2)) / 2, drift)
        own = self.split(extras)[0]
        rate, next_rate = (
            self.plain.curvature_slopes(modes.eta + move, own)[:, 0] for move in (0, _DIFFERENCE)
        )
        bends = here.half_leverage * (rate**2 + (next_rate - rate) / _DIFFERENCE)
        bends -= here.relief * rate * modes.point.curvature[:, 0]
        coupling = (modes.precision.deviations, here.half_leverage * rate, bends)
        return Point(here.loss, here.residual[:, None], modes.point.curvature, in_extras, coupling)

    def gradient(self, modes: BestEffects, extras: Floats) -> Gradient:
        """The determinant depends on eta and the extras directly, and through the best u."""
        groupings, (u, eta, point, precision, converged) = self.groupings, modes
        residual, curvature = point.residual[:, 0], point.curvature[:, 0]
        by_grouping = precision.leverages() * curvature[:, None]
        half_leverage = 0.5 * precision.deviations[:, None] @ by_grouping
        pulls = half_leverage * self.plain.curvature_slopes(eta, self.split(extras)[0])
        # What is left of u's own gradient is taken off too: large counts would magnify it.
        by_level = groupings.sums(residual)
        left = precision.scales * by_level - u
        pull = precision.scales * groupings.sums(pulls[:, 0])
        reply, step = precision.solve(np.stack([pull - left, left], axis=1)).swapaxes(0, 1)
        relief = groupings.spread(precision.scales * reply)
        whole = residual - pulls[:, 0] + curvature * relief
        by_level = u * groupings.sums(whole) - reply * by_level
        slope = np.add.reduceat(by_level, groupings.starts, axis=1) - by_grouping.sum(axis=2)
        slope *= np.cosh(extras[:, self.n_plain :])
        if point.in_extras is not None:
            indirect = (pulls[:, 1:] + point.in_extras.drift * relief[:, None]).sum(axis=2)
            slope = np.hstack([point.in_extras.slope - indirect, slope])
        loss = point.loss + (u**2 + (2 * pull - left) * step).sum(axis=1)
        loss += precision.log_determinant()
        loss[~converged] = np.inf
        return Gradient(loss, whole, slope, half_leverage[:, 0], relief, step)

    def _guess(self, eta: Floats, deviations: Floats) -> Floats:
        """The best u if the plain loss were the quadratic that it is at the landmark."""
        groupings, mark = self.groupings, self.landmark
        if mark is None or groupings.n_further:  # there, this would cost as much as it saves
            return np.zeros((len(eta), groupings.n_levels))
        curvature = mark.point.curvature[:, 0]
        sums = groupings.sums(mark.point.residual[:, 0] + curvature * (mark.eta - eta)[:, 0])
        return deviations * sums / (1 + deviations**2 * groupings.sums(curvature))


class ConvexLikelihood(LaplaceLikelihood):
    """Its Hessian in the coefficients omits the determinant, which may curve the wrong way."""

    def __init__(self, likelihood: LaplaceLikelihood) -> None:
        vars(self).update(vars(likelihood))

    def hessian(self, point: Point, batch: Batch) -> Floats:
        return super().hessian(point._replace(coupling=point.coupling[:1]), batch)


class NearbyLikelihood(LaplaceLikelihood):
    """For the standard errors of some models, which need only gradients close to their peaks."""

    def __init__(self, likelihood: LaplaceLikelihood, eta: Floats, extras: Floats) -> None:
        vars(self).update(vars(likelihood))
        centre = self.modes(eta, extras)
        self.u, self.point = centre.u, self.point_at(centre, eta, extras)

    def information(self, eta: Floats, extras: Floats) -> Point:
        return self.point

    def evaluate(self, eta: Floats, extras: Floats) -> Point:
        loss, residual, slope, *_ = self.gradient(self.modes(eta, extras, self.u), extras)
        unused = np.empty(0)
        return Point(loss, residual[:, None], unused, InExtras(slope, unused, unused))
