"""What Newton's method, and each bound, asks of a likelihood. It serves many models at once.

`eta` has the shape models × linear predictors × rows, and `extras` models × parameters that are
fitted beside the coefficients. A loss is any measure of misfit that adding a term never raises.
"""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np

from sk_aic._families.response import Weights
from sk_aic._linalg.batches import Batch
from sk_aic._linalg.tolerances import EPSILON, TINY
from sk_aic._types import Flags, Floats, Ints

LOSS_ROUNDING = 1e-14  # of one row's loss, relative to its size or to 1
CONVERGED_GAIN = 1e-10  # in −2 log L; a hundredth of the distance at which scores tie
_EXACT_ERROR = 1e-12  # in log y, below which a fit counts as exact
_COUNTLESS = 1e30  # trials, which make a binomial a Poisson to the last digit


class InExtras(NamedTuple):
    slope: Floats  # minus the gradient of half the loss: models × extras
    bend: Floats  # its Hessian: models × extras × extras
    drift: Floats  # the derivatives of the residuals: models × extras × rows


class Point(NamedTuple):
    """Half the loss has the gradient `−residual` in eta."""

    loss: Floats
    residual: Floats
    curvature: Floats  # row by row
    in_extras: InExtras | None = None
    coupling: tuple[Floats, ...] = ()  # what else the likelihood's own `hessian` needs

    def take(self, models: Ints) -> "Point":
        if len(models) == len(self.loss):
            return self
        in_extras = self.in_extras and InExtras._make(part[models] for part in self.in_extras)
        coupling = tuple(part[models] for part in self.coupling)
        return Point(
            self.loss[models], self.residual[models], self.curvature[models], in_extras, coupling
        )


class Extra(NamedTuple):
    start: float
    longest_step: float = 1.0
    limit: float = np.inf  # here the model is a simpler one, to the last digit ...
    far: float = np.inf  # ... and past here it differs from that by a multiple of exp(−extra)


class Restart(NamedTuple):
    """A way to another maximum: fit `guide`, or else hold the extras, and climb on from there."""

    extras: Floats
    guide: "Likelihood | None" = None
    target: Floats | None = None  # y on the link scale, to start from a fit of most of its rows


class Cells(NamedTuple):
    """The loss as −2 Σ count · log share, plus `constant`.

    The first cell has log odds of 0, and each other `sign · eta + shift`.
    """

    counts: Floats  # cells × rows
    shift: Floats | float = 0.0
    sign: float = 1.0
    constant: float = 0.0  # the loss where every share equals that of its count


class Minorant(NamedTuple):
    """For any u with uᵀA⁻¹u ≤ radius² that is zero where a model has its columns, that model's
    loss is at least `loss + 2 uᵀβ − (g − u)ᵀ A⁻¹ (g − u)`."""

    loss: float
    gradient: Floats
    hessian: Floats
    weakness: float  # about how many times too low its costs are


class Likelihood(ABC):
    n_predictors = 1
    n_nuisance = 0  # the parameters in k that are no coefficients, extras or not
    extras: tuple[Extra, ...] = ()
    boundaries: tuple[str, ...] = ()  # the statuses that `at_boundary` tells
    has_intercept = True  # False if a shift of eta changes nothing, or only the extras
    is_concave = True  # in the coefficients
    has_exact_hessian = True
    reuses_hessian = True  # False if standard errors need `information` or `variance_scale`
    works_in_single_precision = False
    cost = 1.0  # of a fit, against a logistic one
    row_order: Ints | None = None  # in which it wants the rows
    has_deviance = True  # whether `saturated` is what a model with a mean for each row reaches
    least_loss = 0.0
    exact_loss = -np.inf  # a smaller loss is an exact fit
    separated_loss = -np.inf  # a smaller one, without an offset, shows that the infimum is 0
    saturated = 0.0  # the log-likelihood at a loss of zero

    def __init__(self, y: Floats, weights: Floats) -> None:
        self.y, self.weights = y, np.ascontiguousarray(weights)
        self.is_weighted = bool((weights != 1).any())
        self.noise = LOSS_ROUNDING * weights.sum()

    @abstractmethod
    def evaluate(self, eta: Floats, extras: Floats) -> Point: ...

    def start(self, offset: Floats) -> Floats:
        """Intercepts that fit about as well as any."""
        return np.zeros(self.n_predictors)

    def restarts(self) -> list[Restart]:
        """Where the likelihood may have several maxima."""
        return []

    def hessian(self, point: Point, batch: Batch) -> Floats:
        """Of half the loss, over the coefficients in the order linear predictor, then column."""
        return batch.weigh(point.curvature)[:, 0]

    def information(self, eta: Floats, extras: Floats) -> Point | None:
        """The point that standard errors come from, if it is not `evaluate`'s."""
        return None

    def variance_scale(self, eta: Floats, loss: Floats, residual_df: Floats) -> Floats:
        """A factor on the inverse information."""
        return np.ones(len(loss))

    def pearson(self, eta: Floats, extras: Floats) -> float:
        """The χ² of one model, if its curvature is the variance of y."""
        point = self.evaluate(eta, extras)
        return float((point.residual**2 / (point.curvature + TINY)).sum())

    def curvature_slopes(self, eta: Floats, extras: Floats) -> Floats:
        """Of the log of the curvature, in eta and then in the extras. For random intercepts."""
        raise NotImplementedError

    def bias_residual(
        self, eta: Floats, point: Point, batch: Batch, covariance: Floats
    ) -> Floats | None:
        """What Firth's method adds to the residuals, if that has a closed form."""
        return None

    def component(self, eta: Floats, extras: Floats) -> "tuple[Likelihood, Floats] | None":
        """Of a mixture: the part that Firth's method is applied to, and each row's share in it."""
        return None

    def log_likelihood(self, loss: Floats) -> Floats:
        return self.saturated - loss / 2

    def loss_scale(self, loss: float) -> float:
        """The rise in −2 log L for each unit of loss."""
        return 1.0

    def dispersion(self, loss: Floats, extras: Floats) -> Floats:
        """Models × the family's `dispersions`."""
        return np.empty((len(loss), 0))

    def at_boundary(self, extras: Floats) -> Flags:
        """Models × `boundaries`."""
        return ~self.are_free(extras)[:, [extra.limit < np.inf for extra in self.extras]]

    def are_free(self, extras: Floats) -> Flags:
        """Whether each extra is away from its boundary, and so has a standard error."""
        return extras < [extra.limit for extra in self.extras]

    def freed(self, extras: Floats, others: Floats) -> Floats:
        """To start from, with `others` at the boundaries: an extra could not leave one."""
        return np.where(self.are_free(extras), extras, others)

    def explained(
        self, loss: Floats, extras: Floats, null_loss: float, null_eta: Floats, intercept: bool
    ) -> Floats:
        """The share of the deviance, or Cox and Snell's R² where there is no deviance."""
        if self.has_deviance:
            return 1 - loss / max(null_loss, TINY)
        return -np.expm1((loss - null_loss) / self.weights.sum())

    def cells(self, extras: Floats) -> Cells | None:
        """What the compiled additive bound needs, at fixed extras."""
        return None

    def rounding(self, loss: Floats) -> Floats:
        """Losses this close cannot be told apart."""
        return 10 * LOSS_ROUNDING * np.abs(loss) + self.noise

    def tolerance(self, loss: Floats) -> Floats | float:
        """A fit has converged when Newton's step promises less than this."""
        return CONVERGED_GAIN + self.noise / 100

    def peak_margin(self, loss: Floats) -> Floats:
        """By how much two climbs to the same peak may differ."""
        return self.rounding(loss) + 100 * self.tolerance(loss)

    def in_single_precision(self) -> "Likelihood":
        rough = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(rough, name, value.astype(np.float32))
        return rough

    def _weighted(self, values: Floats) -> Floats:
        if self.is_weighted:
            values *= self.weights
        return values


class DispersedLikelihood(Likelihood):
    """Its loss is a deviance that is free of the dispersion, and alone decides the best one."""

    n_nuisance = 1
    reuses_hessian = False
    _last: tuple[bytes, Floats] | None = None

    def __init__(self, y: Floats, weights: Weights, sizes: Floats, log_y: Floats) -> None:
        """A row's loss is about its size times the square of its error in `log_y`."""
        super().__init__(y, weights.values)
        self.n, sizes = weights.repeats.sum(), sizes * self.weights
        self.noise = self.exact_loss = sizes.sum() * _EXACT_ERROR**2
        self.magnitude = np.sqrt(sizes @ (1 + log_y**2))

    @abstractmethod
    def profile(self, loss: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood at the best dispersion, and one over that dispersion."""

    def log_likelihood(self, loss: Floats) -> Floats:
        """A table asks twice in a row: for this, and for the score."""
        key, last = loss.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = key, self.profile(loss)[0]
        return last[1].copy()

    def loss_scale(self, loss: float) -> float:
        return float(self.profile(np.array([loss]))[1][0])

    def rounding(self, loss: Floats) -> Floats:
        """A close fit leaves few digits in `log y − eta`."""
        return super().rounding(loss) + LOSS_ROUNDING * self.magnitude * np.sqrt(np.abs(loss))

    def tolerance(self, loss: Floats) -> Floats:
        return loss * (CONVERGED_GAIN / self.n + EPSILON) + self.exact_loss / 100


class SplitLikelihood(Likelihood):
    """Its one extra is log θ, and its loss is `known(θ)` plus a part that is concave and rising
    in θ, and 0 at 0. `known` falls, and is convex in θ. So the best θ can be found with proof."""

    @abstractmethod
    def known(self, log_theta: Floats) -> Floats: ...


class MinorisedLikelihood(Likelihood):
    """One that a least-squares problem can bound."""

    @abstractmethod
    def minorant(self, columns: Floats, eta: Floats, n_kept: int, radius: float) -> Minorant | None:
        """At `eta`, for models that hold the first `n_kept` columns."""

    @abstractmethod
    def floors(self, point: Point, moves: Floats) -> Floats:
        """Bounds on the losses of some models, each of which has the minimum of the quadratic
        expansion at `point` a row of `moves` away in eta."""


def cells_of_rates(counts: Floats, shift: Floats | float = 0.0, sign: float = 1.0) -> Cells:
    """For Poisson counts whose log mean is `sign · eta + shift`, with the deviance as the loss."""
    return Cells(
        np.array([np.full(len(counts), _COUNTLESS), counts]), shift - np.log(_COUNTLESS), sign
    )


def half_leverage(point: Point, batch: Batch, covariance: Floats) -> Floats:
    """Times the mean's second derivative in eta over its first, this is Firth's residual."""
    spread = np.einsum("bjn,bjn->bn", covariance @ batch.columns, batch.columns)
    return 0.5 * point.curvature * spread[:, None]


def log_mean_start(y: Floats, weights: Floats, offset: Floats) -> Floats:
    exposure = weights @ np.exp(offset - offset.max())
    return np.array([np.log(weights @ y / exposure) - offset.max()])
