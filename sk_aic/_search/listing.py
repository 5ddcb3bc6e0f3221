"""Fills a ranking by fitting every subset."""

from sk_aic._control import Control
from sk_aic._criteria import lowest_from_each_rank
from sk_aic._fitters.base import Fitter
from sk_aic._linalg.tolerances import SCORE_MARGIN
from sk_aic._subsets.ranking import Ranking, concatenate
from sk_aic._subsets.space import Space


def list_all(fitter: Fitter, space: Space, ranking: Ranking, control: Control) -> None:
    """A long table is merged only as often as it doubles."""
    pending, n_pending, n_done = [], 0, 0
    # By size: the score of the closest possible fit, with one column for each term.
    floors = fitter.lowest_score() - fitter.penalty.min() + lowest_from_each_rank(fitter.penalty)
    try:
        for members in space.chunks(fitter.seconds_per_model, control):
            n_done += len(members)
            sizes = members.sum(axis=1).clip(max=len(floors) - 1)
            is_hopeless = floors[sizes] - SCORE_MARGIN > ranking.cutoffs(members.shape[1]).max()
            members = members[~is_hopeless]
            pending.append(fitter.fit(members, control))
            n_pending += len(members)
            if ranking.models is None or n_pending >= len(ranking.models.k):
                ranking.add(concatenate(pending))
                pending, n_pending = [], 0
            control.report(fitter.family.name, n_done / space.size, best=ranking.best)
    finally:
        if pending:
            ranking.add(concatenate(pending))
