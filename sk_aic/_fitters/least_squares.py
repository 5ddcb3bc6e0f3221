"""Least squares: the Gaussian family, and the lognormal as a Gaussian model of log y."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from sk_aic._fitters.base import Scorer, Setting
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.reduction import EPSILON
from sk_aic._subsets.ranking import EXACT_FIT, Estimates, Models, concatenate
from sk_aic._types import Flags, Floats, Ints


class LeastSquares(Scorer):
    """A model's loss is its residual sum of squares as a share of the total."""

    def __init__(
        self, family: str, geometry: Geometry, setting: Setting, log_jacobian: float = 0.0
    ) -> None:
        super().__init__(family, geometry, setting, n_nuisance=1)
        self.n = setting.n
        self.seconds_per_model = 1e-5 + 3e-7 * len(geometry.factor)
        self.floor = _rounding_noise(geometry) ** 2  # a smaller loss is an exact fit
        self.constant = self.n * (np.log(2 * np.pi / self.n) + 1 + 2 * np.log(geometry.scale[-1]))
        self.constant -= 2 * log_jacobian
        self.total_weight = self.n
        if setting.precision and setting.weights is not None:
            self.constant -= np.log(setting.weights).sum()
            self.total_weight = setting.weights.sum()
        self.offsets = self.penalty + self.constant  # score = n log(loss) + offsets[rank]

    @cached_property
    def least_loss(self) -> float:
        """The loss of the model with every term."""
        if self.geometry.is_independent:
            return float(np.sum(self.geometry.factor[self.geometry.n_columns :, -1] ** 2))
        return float(self._losses(self.geometry.basis[None])[0])

    def lowest_score(self) -> float:
        # Where columns nearly coincide, a subset may fit better than the basis does.
        loss = self.least_loss if self.geometry.condition < 1e12 else 0.0
        return self.n * np.log(max(loss * (1 - 1e-6), self.floor)) + self.offsets.min()

    def fit(self, members: Flags) -> Models:
        members, active, ranks = self.candidates(members)
        return self.from_losses(members, ranks, self._losses(active))

    def from_losses(self, members: Flags, ranks: Ints, losses: Floats) -> Models:
        exact = losses <= self.floor
        fit = self.n * np.log(np.maximum(losses, self.floor))
        log_likelihood = np.where(exact, np.inf, -0.5 * (fit + self.constant))
        r2 = np.where(ranks > 0, 1 - losses, 0.0)
        score = fit + self.offsets[ranks]
        return self._table(members, ranks, score, log_likelihood, r2, exact * EXACT_FIT)

    def estimate(self, members: Flags) -> tuple[Models, Estimates]:
        members, active, ranks = self.candidates(members)
        if len(ranks) == 1 and 0 < ranks[0] < len(self.geometry.factor):
            return self._estimate_one(members, active, ranks)
        spans = self.geometry.batches(len(ranks), ranks.max(initial=0))
        parts = [self._estimate(members[span], active[span], ranks[span]) for span in spans]
        return concatenate([part[0] for part in parts]), concatenate([part[1] for part in parts])

    def intercept_form(self) -> Floats:
        """In units of y's scale, the intercept is y's centre less this times the slopes."""
        return self.geometry.centre[:-1] / self.geometry.scale[:-1]

    def _losses(self, active: Flags) -> Floats:
        ranks, losses = active.sum(axis=1), np.empty(len(active))
        for span in self.geometry.batches(len(ranks), ranks.max(initial=0)):
            triangles, _ = self.geometry.triangles(active[span])
            losses[span] = triangles[np.arange(len(triangles)), ranks[span], ranks[span]] ** 2
        return losses

    def _estimate(self, members: Flags, active: Flags, ranks: Ints) -> tuple[Models, Estimates]:
        triangles, order = self.geometry.triangles(active)
        rows, places = np.arange(len(ranks)), np.arange(order.shape[1])
        losses = triangles[rows, ranks, ranks] ** 2
        used = places < ranks[:, None]
        upper = (places[:, None] <= places) & used[:, None, :]
        inverse = np.linalg.inv(np.where(upper, triangles, places[:, None] == places)) * upper
        slopes = (inverse @ (triangles[rows, :, ranks] * used)[:, :, None])[:, :, 0]
        form = np.append(self.intercept_form(), 0.0)[order]

        # Slot 0 takes the intercept, and a last slot the padding that stands for y.
        coef, spread = np.zeros((2, len(ranks), 1, self.geometry.n_columns + 2))
        coef[rows[:, None], 0, order + 1] = slopes
        spread[rows[:, None], 0, order + 1] = (inverse**2).sum(axis=2)
        coef[:, 0, 0] = -(form * slopes).sum(axis=1)
        spread[:, 0, 0] = ((form[:, None, :] @ inverse) ** 2).sum(axis=(1, 2))
        spread[:, 0, 0] += self.setting.intercept / self.total_weight

        unit = self.geometry.scale[-1]
        coef *= unit
        coef[:, 0, 0] += self.geometry.centre[-1]
        squares = np.where(losses > self.floor, losses, 0.0) * unit**2
        variance = spread * (squares / self.residual_df[ranks])[:, None, None]
        estimates = Estimates(coef[:, :, :-1], variance[:, :, :-1], squares / self.total_weight)
        return self.from_losses(members, ranks, losses), estimates

    def _estimate_one(self, members: Flags, active: Flags, ranks: Ints) -> tuple[Models, Estimates]:
        """Every fit ends with this, and for one model the batched form is mostly overhead."""
        geometry, columns, rank = self.geometry, active[0].nonzero()[0], ranks[0]
        reflected = lapack.dgeqrf(geometry.factor.T[np.append(columns, -1)].T, overwrite_a=True)[0]
        inverse = lapack.dtrtri(reflected[:rank, :rank])[0] * np.tri(rank, dtype=bool).T
        slopes, form = inverse @ reflected[:rank, rank], self.intercept_form()[columns]
        loss, unit, lever = reflected[rank, rank] ** 2, geometry.scale[-1], form @ inverse
        squares = loss * unit**2 if loss > self.floor else 0.0
        coef, variance = np.zeros((2, 1, 1, geometry.n_columns + 1))
        coef[0, 0, 1:][columns] = unit * slopes
        coef[0, 0, 0] = geometry.centre[-1] - unit * (form @ slopes)
        variance[0, 0, 1:][columns] = np.einsum("ij,ij->i", inverse, inverse)
        variance[0, 0, 0] = lever @ lever + self.setting.intercept / self.total_weight
        variance *= squares / self.residual_df[rank]
        estimates = Estimates(coef, variance, np.array([squares / self.total_weight]))
        return self.from_losses(members, ranks, np.array([loss])), estimates


def _rounding_noise(geometry: Geometry) -> float:
    """In a residual norm. The large coefficients of collinear columns magnify it."""
    noise = geometry.tolerance[-1] - 0.9e-11
    if geometry.condition > 1e8:
        noise += min(8 * EPSILON * np.sqrt(geometry.design_condition), 1e-9)
    return float(noise)
