"""What every fitter offers, and what they share: counting parameters and telling candidates."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from sk_aic import _criteria
from sk_aic._control import NEVER, Clock
from sk_aic._families.base import Family
from sk_aic._families.response import Weights
from sk_aic._fitters.profile import Views
from sk_aic._linalg.geometry import Geometry
from sk_aic._linalg.tolerances import SCORE_MARGIN
from sk_aic._subsets.ranking import BOUNDARY, OK, STATUSES, Models
from sk_aic._types import Flags, Floats, Ints


class Setting(NamedTuple):
    """The choices that hold for all of one family's models."""

    family: Family
    position: int  # among the families of the fit
    criterion: str | float
    intercept: bool  # whether the columns are centred
    weights: Weights
    n: float
    forced: Flags  # per term
    optional_columns: int  # the columns to choose from, as EBIC counts them


class Estimates(NamedTuple):
    """Parameters, row for row with a `Models`. Slopes belong to uncentred columns of unit norm."""

    coef: Floats  # models × linear predictors × (intercept, columns)
    variance: Floats
    extras: Floats  # as the family's `mean` takes them
    shift_variance: Floats  # what its `mean_shift` adds to the variance of the intercept

    def take(self, rows: Any) -> "Estimates":
        return Estimates._make(column[rows] for column in self)


class Effects(NamedTuple):
    """Of every level of every grouping, in each model."""

    values: Floats  # models × levels
    variances: Floats  # of the part of each one's error that is its own
    shared: Floats  # a root of the covariance of the rest, given the coefficients ...
    leanings: Floats  # ... and how much they fall as those rise: models × levels × coefficients
    spreads: Floats  # models × groupings: the variance between the levels


class Details(NamedTuple):
    """What is reported of the selected model alone."""

    dispersions: Floats  # as the family names them
    overdispersion: float = np.nan  # Pearson's ĉ, where the mean alone fixes the variance


class StandIn(NamedTuple):
    """A least-squares problem whose scores `n log(rss) + penalty[rank]` resemble the fitter's."""

    gram: Floats  # of unit diagonal, with y last
    starts: Ints  # term -> its first column
    penalty: Floats
    n: float


class Scale(NamedTuple):
    """A model scores at least `slope` times its loss, or the log of that, plus an offset."""

    slope: float
    is_log: bool
    floor: float  # a smaller loss scores as this one does
    offsets: Floats  # by rank


class Fitter(ABC):
    """Fits subsets given as rows of a boolean matrix with a column per term."""

    seconds_per_model: float  # a rough and repeatable estimate, for planning
    finishing_seconds = 0.0  # likewise, for estimating the selected model
    boundaries: tuple[str, ...] = ()
    is_own_stand_in = False
    n_levels = 0  # of its groupings, in all
    knows_largest = False  # whether the model with every term has been fitted
    is_late = False  # whether the time has run out, so that a costly estimate may be rough
    c_hat = 1.0  # what a quasi criterion divides −2 log L by

    def __init__(
        self, geometry: Geometry, setting: Setting, n_nuisance: int, n_predictors: int = 1
    ) -> None:
        """`n_nuisance` counts the parameters that are not coefficients, such as a variance."""
        self.family, self.geometry, self.setting = setting.family, geometry, setting
        self.n_predictors = n_predictors
        self.has_intercept = setting.intercept and self.family.has_intercept
        ranks = np.arange(geometry.n_columns + 1)
        self.residual_df = setting.n - ranks - setting.intercept
        self.k = n_predictors * (ranks + self.has_intercept) + n_nuisance
        chosen = ranks
        if setting.forced.any():
            chosen = ranks - geometry.active_columns(setting.forced[None])[0].sum()
        penalty = _criteria.penalty(
            setting.criterion, self.k, setting.n, chosen, setting.optional_columns
        )
        # By rank; infinite where a model of that rank is no candidate.
        self.penalty = np.where(self.residual_df > 0, penalty, np.inf)

    @abstractmethod
    def fit(self, members: Flags, clock: Clock = NEVER) -> Models:
        """Score those of the subsets that are candidates."""

    @abstractmethod
    def estimate(self, members: Flags, clock: Clock = NEVER) -> tuple[Models, Estimates]:
        """As `fit`, with the parameters too."""

    @abstractmethod
    def roots(self, members: Flags, columns: Flags) -> Floats:
        """Per candidate, a matrix whose square `R Rᵀ` is the covariance of its parameters.

        Its rows are, for each linear predictor, the intercept at the centre of the data and the
        slopes of `columns`; then the extras.
        """

    @abstractmethod
    def details(self, members: Flags, estimates: Estimates) -> Details:
        """Of one candidate."""

    @abstractmethod
    def least_losses(self, members: Flags, clock: Clock) -> Floats:
        """For any subsets, a bound on the loss of every model within each."""

    @abstractmethod
    def misfit(self, losses: Floats) -> Floats:
        """The score without the penalty. It rises with the loss."""

    @abstractmethod
    def stand_in(self, near: Flags, clock: Clock) -> StandIn:
        """One that is closest around the subset `near`."""

    def slopes(self, members: Flags, clock: Clock) -> Floats:
        """Of the first linear predictor, as in `Estimates`."""
        return self.estimate(members, clock)[1].coef[:, 0, 1:]

    def seconds_at(self, rank: float) -> float:
        """As `seconds_per_model`, for models of about this rank."""
        return self.seconds_per_model

    def prepare(self, clock: Clock) -> None:
        """Do what serves all fits, and may take long."""
        return

    def diverging_terms(self, members: Flags) -> Flags:
        """Those that separation leaves unbounded, in a subset that has been fitted."""
        return np.zeros(len(members), dtype=bool)

    def effects(self, members: Flags, columns: Flags) -> Effects | None:
        """The random intercepts of these candidates, with coefficients as in `roots`."""
        return None

    def views(self, near: Flags, cutoff: float, clock: Clock) -> Views | None:
        """If a θ must be held for a bound: those for the models that score up to `cutoff`, of
        which `near` is a good one."""
        return None

    def lowest_score(self) -> float:
        """A bound that no candidate can beat."""
        losses = self.least_losses(self.geometry.widths[None] > 0, NEVER)
        return float(self.misfit(losses)[0] + self.penalty.min()) - SCORE_MARGIN

    def candidates(self, members: Flags) -> tuple[Flags, Flags, Ints]:
        """The subsets that are candidates, the columns that each one uses, and its rank."""
        active, is_sound = self.geometry.active_columns(members)
        ranks = active.sum(axis=1)
        is_sound &= self.penalty[ranks] < np.inf
        return members[is_sound], active[is_sound], ranks[is_sound]

    def status_name(self, status: int) -> str:
        mask, plain = divmod(int(status), BOUNDARY)
        names = [name for bit, name in enumerate(self.boundaries) if mask >> bit & 1]
        return ", ".join([STATUSES[plain]] * (plain != OK or not names) + names)

    def _models(self, members: Flags, ranks: Ints, losses: Floats, *columns: np.ndarray) -> Models:
        """`columns` are those of `Models` after the score."""
        family = np.full(len(ranks), self.setting.position)
        score = self.misfit(losses) + self.penalty[ranks]
        return Models(members, family, self.k[ranks], score, *columns)


def boundary_status(flags: Flags) -> Ints:
    return BOUNDARY * (flags @ (1 << np.arange(flags.shape[1])))
