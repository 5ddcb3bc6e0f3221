"""Stepwise search by real fits, so that a search that is cut short is never worse than that."""

import numpy as np

from sk_aic._control import Clock
from sk_aic._fitters.base import Fitter
from sk_aic._linalg.dependence import distinct
from sk_aic._subsets.ranking import Models, Ranking
from sk_aic._subsets.rules import DROPPED, KEPT, allows
from sk_aic._subsets.space import Space
from sk_aic._types import Flags


class Stepper:
    def __init__(self, fitter: Fitter, space: Space, ranking: Ranking, clock: Clock) -> None:
        self.fitter, self.space, self.ranking, self.clock = fitter, space, ranking, clock
        self.rules = space.rules
        self.leader, self.leading_score = self.rules.root == KEPT, np.inf  # the ranking may lack it

    def note(self, models: Models) -> bool:
        """Whether one of these models, which are ranked already, leads the family."""
        if models.score.min(initial=np.inf) >= self.leading_score - self.ranking.tie:
            return False
        self.leader, self.leading_score = models.members[models.score.argmin()], models.score.min()
        return True

    def try_out(self, members: Flags) -> Models:
        models = fit_allowed(self.fitter, self.space, members, self.clock)
        self.ranking.add(models)
        self.note(models)
        return models

    def step(self) -> None:
        """From the largest model, and then from the best one."""
        geometry = self.fitter.geometry
        owners = np.isin(np.arange(len(geometry.widths)), geometry.owner[geometry.basis])
        for start in (owners & (self.rules.root != DROPPED), None):
            models = self.try_out((self.leader if start is None else start)[None])
            while len(models.k):
                models = self._better_neighbours(models.members[0], models.score[0])

    def neighbours(self, members: Flags) -> list[Flags]:
        """In batches, the likeliest first."""
        return [members ^ np.eye(len(members), dtype=bool)]

    def _better_neighbours(self, members: Flags, score: float) -> Models:
        """Those in the first batch that has any, best first."""
        for batch in self.neighbours(members):
            models = self.try_out(batch)
            better = np.flatnonzero(models.score < score - self.ranking.tie)
            if len(better):
                break
        return models.take(better[np.argsort(models.score[better])])


def fit_allowed(fitter: Fitter, space: Space, members: Flags, clock: Clock) -> Models:
    return fitter.fit(distinct(space.firsts(members[allows(space.rules, members)])), clock)
