"""Fills a ranking by the quickest exact method: a sweep, a plain listing, or the tree."""

from typing import Any

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._criteria import lowest_from_each_rank
from sk_aic._fitters.base import Scorer
from sk_aic._fitters.enumeration import RankingSweep
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.maximum_likelihood import GeneralisedLinear
from sk_aic._search.equivalents import add_equivalents, find_circuits, firsts_only
from sk_aic._subsets.ranking import Ranking, concatenate
from sk_aic._subsets.rules import Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags

MOST_SWEPT_TERMS = 13  # up to here a sweep is as quick as the tree, and needs no compiler
MOST_LISTING_SECONDS = 0.5  # the same, for the other families


def rank_subsets(
    scorer: Scorer, space: Space, ranking: Ranking, control: Control, tol: float, fit_all: bool
) -> float:
    """Returns a bound on every wanted model left unseen: infinite if there is none.

    `fit_all` says that every subset will be fitted anyway, for its weight.
    """
    wants_all = ranking.n_models >= space.size and ranking.max_delta == np.inf
    try:
        if isinstance(scorer, LeastSquares) and space.listed is None:
            if space.n_free <= (22 if wants_all else MOST_SWEPT_TERMS):
                RankingSweep(scorer, space.rules, control).fill(ranking)
                return np.inf
            if not wants_all:
                return _search_tree(scorer, space.rules, ranking, control, tol)
        must_list = fit_all or wants_all or space.listed is not None
        if isinstance(scorer, GeneralisedLinear) and not (
            must_list or _listing_is_quicker(scorer, space)
        ):
            return _search_tree(scorer, space.rules, ranking, control, tol)
        _fit_each(scorer, space, ranking, control, fit_all)
    except OutOfTime:
        return scorer.lowest_score()
    return np.inf


def make_tree(scorer: Any, rules: Rules, max_k: float = np.inf) -> Any:
    """Imports the kernels late, and only those of this family."""
    penalty = np.where(scorer.k <= max_k, scorer.penalty, np.inf)
    if isinstance(scorer, LeastSquares):
        from sk_aic._search.least_squares.tree import LeastSquaresTree

        return LeastSquaresTree(scorer, rules, penalty)
    from sk_aic._search.glm_tree import GlmTree

    return GlmTree(scorer, rules, penalty)


def _listing_is_quicker(scorer: GeneralisedLinear, space: Space) -> bool:
    has_no_bound = scorer.geometry.n_columns >= scorer.n_rows / 2
    return space.size * scorer.seconds_per_model <= (60 if has_no_bound else MOST_LISTING_SECONDS)


def _search_tree(
    scorer: Scorer, rules: Rules, ranking: Ranking, control: Control, tol: float
) -> float:
    with control.paused():
        from sk_aic._search.rounds import Search

    circuits = find_circuits(scorer.geometry, rules)
    tree = make_tree(scorer, firsts_only(rules, circuits), ranking.max_k)
    bound = Search(tree, ranking, control, tol).run()
    add_equivalents(scorer, rules, circuits, ranking)
    return bound


def _fit_each(
    scorer: Scorer, space: Space, ranking: Ranking, control: Control, fit_all: bool
) -> None:
    """A long table is merged only as often as it doubles."""
    pending, n_pending, n_done = [], 0, 0
    try:
        for members in space.chunks(scorer.seconds_per_model, control):
            n_done += len(members)
            if isinstance(scorer, GeneralisedLinear) and not fit_all:
                members = members[_may_enter(scorer, members, ranking)]
            if len(members) == 0:
                continue
            pending.append(scorer.fit(members))
            n_pending += len(members)
            if ranking.models is None or n_pending >= len(ranking.models.k):
                ranking.add(concatenate(pending))
                pending, n_pending = [], 0
            control.report(scorer.family, n_done / space.size, ranking.best, np.nan)
    finally:
        if pending:
            ranking.add(concatenate(pending))


def _may_enter(scorer: GeneralisedLinear, members: Flags, ranking: Ranking) -> Flags:
    """False where even a perfect fit would not pay for one column per term."""
    penalties = lowest_from_each_rank(scorer.penalty)[members.sum(axis=1)]
    floors = scorer.scores(np.zeros(1), penalties) - 1e-6
    return ~(floors > ranking.cutoffs(members.shape[1]).max())
