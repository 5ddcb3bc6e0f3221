"""Ranks the candidates of every family, and selects one."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from sk_aic import _plan
from sk_aic._control import NEVER, Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._fitters.enumeration import RankingEnumeration
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._limits import MAX_ROWS_KEPT
from sk_aic._linalg.tolerances import tie_tolerance
from sk_aic._options import Options
from sk_aic._plan import Method
from sk_aic._search.ending import Ending
from sk_aic._search.listing import list_all
from sk_aic._search.stepwise import Stepper
from sk_aic._stages.prepare import Problem
from sk_aic._subsets.ranking import Models, Ranking, too_many_rows
from sk_aic._subsets.space import Space

_MOST_LAST_RESORTS = 1000  # subsets that are tried when the time has run out without a model


class Ranked(NamedTuple):
    models: Models  # best first
    ranking: Ranking
    selected: Models  # one row
    by_family: list[Models | None]  # the best of each, if weights need them
    gap: float
    timed_out: bool
    is_complete: bool  # whether neither the time nor `tol` left a wanted model unseen
    endings: list[Ending]


def rank(
    options: Options, problem: Problem, weighing: list[Method | None], control: Control
) -> Ranked:
    ranking = _empty_ranking(options, problem)
    endings, by_family = _search_families(problem, weighing, ranking, control, options.tol)
    bound = min(ending.bound for ending in endings)
    if ranking.models is None and bound < np.inf:
        _last_resort(problem, ranking)
    if ranking.models is None:
        raise _no_candidate(problem.fitters[0], bound)
    selected, every_ending = ranking.models.take(slice(1)), endings
    if options.parsimony_margin > 0:
        selected, more = _simplest(problem, weighing, ranking, options.parsimony_margin, control)
        every_ending = endings + more
    timed_out = any(ending.timed_out for ending in every_ending)
    is_complete = all(ending.bound == np.inf for ending in every_ending)
    gap = max(ranking.best - bound, 0.0)
    return Ranked(
        ranking.models, ranking, selected, by_family, gap, timed_out, is_complete, endings
    )


def search(
    fitter: Fitter,
    space: Space,
    ranking: Ranking,
    control: Control,
    tol: float = 0.0,
    weighing: Method | None = None,
) -> Ending:
    """Fill a ranking from one family."""
    with control.paused():
        method = _plan.choose_search(fitter, space, ranking, weighing)
    try:
        if space.listed is None:
            fitter.prepare(control)
        if method is Method.TREE:
            return _search_tree(fitter, space, ranking, control, tol)
        if method is Method.ENUMERATE:
            assert isinstance(fitter, LeastSquares)
            RankingEnumeration(fitter, space, control).fill(ranking)
            return Ending()
        if _plan.needs_stepwise_first(fitter, space, control.left):
            Stepper(fitter, space, ranking, control).step()
        list_all(fitter, space, ranking, control)
    except OutOfTime:
        return Ending(fitter.lowest_score(), timed_out=True)
    return Ending()


def _search_tree(
    fitter: Fitter, space: Space, ranking: Ranking, control: Control, tol: float
) -> Ending:
    with control.paused():
        from sk_aic._search.guesses import Guesser
        from sk_aic._search.rounds import Search

    guesser = Guesser(fitter, space, ranking, control)
    guesser.seed()
    cutoff = ranking.cutoffs(len(space.rules.root)).max()
    tree = _plan.make_tree(fitter, space, guesser.leader, cutoff, control)
    return Ending() if tree is None else Search(tree, guesser, control, tol).run()


def _empty_ranking(options: Options, problem: Problem) -> Ranking:
    n_models = (
        MAX_ROWS_KEPT + 1
        if options.n_models == "all"
        else min(int(options.n_models), MAX_ROWS_KEPT + 1)
    )
    is_unlimited = options.max_delta == np.inf and n_models > MAX_ROWS_KEPT
    if is_unlimited and problem.space.count() * len(problem.fitters) > MAX_ROWS_KEPT:
        raise too_many_rows()
    tie = tie_tolerance(problem.fitters[0].setting.n)
    return Ranking(n_models, tie, options.max_delta, bool(options.per_size))


def _search_families(
    problem: Problem, weighing: list[Method | None], ranking: Ranking, control: Control, tol: float
) -> tuple[list[Ending], list[Models | None]]:
    """The quickest family goes first. Each but the last may take half of the time that is left."""
    fitters, space, _ = problem
    if len(fitters) == 1:
        return [search(fitters[0], space, ranking, control, tol, weighing[0])], [ranking.models]
    endings, by_family = [Ending()] * len(fitters), list[Models | None]([None] * len(fitters))
    order = sorted(range(len(fitters)), key=lambda position: fitters[position].seconds_per_model)
    for position in order:
        own = replace(ranking)
        if weighing[position] in (None, Method.KEPT):  # else even a poor family's best is needed
            own.ceiling = ranking.cutoffs(len(space.rules.root)).max()
        with control.reserving(0.0 if position == order[-1] else np.inf):
            endings[position] = search(
                fitters[position], space, own, control, tol, weighing[position]
            )
        by_family[position] = own.models
        if own.models is not None:
            ranking.add(own.models)
        ranking.all_converged &= own.all_converged
    return endings, by_family


def _last_resort(problem: Problem, ranking: Ranking) -> None:
    """However short the time, a fit returns a model: the first that is allowed."""
    fitter = min(problem.fitters, key=lambda fitter: fitter.seconds_per_model)
    for members in islice(problem.space.chunks(np.inf, NEVER), _MOST_LAST_RESORTS):
        ranking.add(fitter.fit(members))
        if ranking.models is not None:
            return


def _simplest(
    problem: Problem,
    weighing: list[Method | None],
    ranking: Ranking,
    margin: float,
    control: Control,
) -> tuple[Models, list[Ending]]:
    """Look for a model within the margin with fewer parameters, until there is none."""
    assert ranking.models is not None
    contiguous = ranking.cutoffs(len(problem.space.rules.root)).min()  # `per_size` skips past this
    near = ranking.models.take(
        ranking.models.score <= min(ranking.best + margin + ranking.tie, contiguous)
    )
    selected = near.take([near.k.argmin()])
    while True:
        simpler = Ranking(1, ranking.tie, ceiling=ranking.best + margin, max_k=selected.k[0] - 1)
        endings, _ = _search_families(problem, weighing, simpler, control, 0.0)
        if simpler.models is None:
            return selected, endings
        selected = simpler.models


def _no_candidate(fitter: Fitter, bound: float) -> ValueError:
    if bound < np.inf:
        return ValueError("max_time ran out before any allowed subset was found. Raise max_time.")
    return ValueError(
        f"No allowed subset is a candidate with n_samples={fitter.setting.n:g}. A candidate needs "
        "a residual degree of freedom, n - k - 1 > 0 for AICc, and no redundant term. Pass more "
        "rows, or relax always_include, min_features or candidates."
    )
