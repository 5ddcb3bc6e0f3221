"""What all families share: counting parameters, and telling candidates from the rest."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sk_aic import _criteria
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import Estimates, Models
from sk_aic._types import Flags, Floats, Ints

FAMILIES = (
    "gaussian",
    "binomial",
    "multinomial",
    "poisson",
    "negative_binomial",
    "gamma",
    "lognormal",
)
DENSITIES = ("gaussian", "gamma", "lognormal")
CLASSES = ("binomial", "multinomial")


class Setting(NamedTuple):
    """The choices that hold for every family in a fit."""

    criterion: str | float
    intercept: bool
    weights: Floats | None
    precision: bool  # whether the weights are precisions rather than frequencies
    n: float
    forced: Flags  # per term
    optional_columns: int  # the columns to choose from, as EBIC counts them


class Scorer(ABC):
    """Fits subsets given as rows of a boolean matrix with a column per term."""

    seconds_per_model: float  # a rough and repeatable estimate, for planning

    def __init__(
        self,
        family: str,
        geometry: Geometry,
        setting: Setting,
        n_nuisance: int,
        n_predictors: int = 1,
    ) -> None:
        """`n_nuisance` counts the parameters that are not coefficients, such as a variance."""
        self.family, self.geometry, self.setting = family, geometry, setting
        self.n_predictors = n_predictors
        ranks = np.arange(geometry.n_columns + 1)
        self.residual_df = setting.n - ranks - setting.intercept
        self.k = n_predictors * (ranks + setting.intercept) + n_nuisance
        forced = setting.forced[geometry.owner]
        if setting.criterion == "ebic" and not geometry.is_independent:
            forced = geometry.basis_of(forced)
        chosen = ranks - np.count_nonzero(forced)
        penalty = _criteria.penalty(
            setting.criterion, self.k, setting.n, chosen, setting.optional_columns
        )
        # By rank; infinite where a model of that rank is no candidate.
        self.penalty = np.where(self.residual_df > 0, penalty, np.inf)

    def fit(self, members: Flags) -> Models:
        """Score those of the subsets that are candidates."""
        return self.estimate(members)[0]

    def lowest_score(self) -> float:
        """A bound that no candidate can beat."""
        return -np.inf

    @abstractmethod
    def estimate(self, members: Flags) -> tuple[Models, Estimates]:
        """As `fit`, with the parameters too."""

    def candidates(self, members: Flags) -> tuple[Flags, Flags, Ints]:
        """The subsets that are candidates, the columns that each one uses, and its rank."""
        active, sound = self.geometry.active_columns(members)
        ranks = active.sum(axis=1)
        sound &= self.penalty[ranks] < np.inf
        return members[sound], active[sound], ranks[sound]

    def _table(self, members: Flags, ranks: Ints, *columns: np.ndarray) -> Models:
        family = np.full(len(ranks), FAMILIES.index(self.family))
        return Models(members, family, self.k[ranks], *columns)
