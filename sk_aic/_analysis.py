"""Ranks, selects and weighs the candidates of every family."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Scorer
from sk_aic._inference.weights import LIST, SAMPLING_SECONDS, Weighed, choose_method, weigh
from sk_aic._limits import MAX_ROWS_KEPT
from sk_aic._search.ranker import rank_subsets
from sk_aic._subsets.ranking import Models, Ranking, tie_tolerance, too_many_rows
from sk_aic._subsets.space import Space


class Analysis(NamedTuple):
    ranking: Ranking
    selected: Models  # one row
    gap: float
    is_finished: bool  # whether no search ran out of time
    is_complete: bool  # whether `tol` left nothing unseen either
    weighed: list[Weighed] | None  # per scorer
    weights_timed_out: bool


def analyse(selector: Any, scorers: list[Scorer], space: Space, control: Control) -> Analysis:
    ranking = _empty_ranking(selector, scorers, space)
    insist = selector.average or selector.compute_weights != "auto"
    methods: list[str | None] = [None] * len(scorers)
    if selector.compute_weights:
        methods = [choose_method(scorer, space, insist, selector.average) for scorer in scorers]
    if None in methods:
        methods = [None] * len(scorers)

    with control.reserving(SAMPLING_SECONDS * (insist and methods[0] is not None)):
        bound, leaders = _rank_families(scorers, space, methods, ranking, control, selector.tol)
        if ranking.models is None:
            raise _no_candidate(scorers[0], bound)
        selected, search_bound = ranking.models.take(slice(1)), bound
        if selector.parsimony_margin > 0:
            margin = selector.parsimony_margin
            selected, search_bound = _simplest(scorers, space, methods, ranking, margin, control)
        is_complete = min(bound, search_bound) == np.inf
        is_finished = is_complete or not control.expired

    weighed, timed_out = None, False
    try:
        if methods[0] is not None:
            weighed = _weigh_families(selector, scorers, space, methods, leaders, insist, control)
    except OutOfTime:
        timed_out = True
    gap = max(ranking.best - bound, 0.0)
    return Analysis(ranking, selected, gap, is_finished, is_complete, weighed, timed_out)


def _empty_ranking(selector: Any, scorers: list[Scorer], space: Space) -> Ranking:
    n_models = MAX_ROWS_KEPT + 1 if selector.n_models == "all" else int(selector.n_models)
    max_delta = np.inf if selector.max_delta is None else float(selector.max_delta)
    if (
        max_delta == np.inf
        and n_models > MAX_ROWS_KEPT
        and space.count() * len(scorers) > MAX_ROWS_KEPT
    ):
        raise too_many_rows()
    tie = tie_tolerance(scorers[0].setting.n)
    return Ranking(min(n_models, MAX_ROWS_KEPT + 1), tie, max_delta, bool(selector.per_size))


def _rank_families(
    scorers: list[Scorer],
    space: Space,
    methods: list[Any],
    ranking: Ranking,
    control: Control,
    tol: float,
) -> tuple[float, list[Models | None]]:
    """Returns a bound on the wanted models left unseen, and each family's best."""
    bound, leaders = np.inf, []
    for position, (scorer, method) in enumerate(zip(scorers, methods, strict=True)):
        own = replace(ranking) if position else ranking
        if position and method is None:  # weights would need this family's best, however poor
            own.ceiling = ranking.cutoffs(len(space.rules.root)).max()
        with control.reserving(np.inf if position + 1 < len(scorers) else 0.0):
            bound = min(bound, rank_subsets(scorer, space, own, control, tol, method == LIST))
        leaders.append(own.models and own.models.take(slice(1)))
        if position and own.models:
            ranking.add(own.models)
        ranking.all_converged &= own.all_converged
    return bound, leaders


def _simplest(
    scorers: list[Scorer],
    space: Space,
    methods: list[Any],
    ranking: Ranking,
    margin: float,
    control: Control,
) -> tuple[Models, float]:
    """Look for a model within the margin with fewer parameters, until there is none."""
    assert ranking.models is not None
    contiguous = ranking.cutoffs(len(space.rules.root)).min()  # `per_size` skips models past this
    highest = min(ranking.best + margin + ranking.tie, contiguous)
    near = ranking.models.take(ranking.models.score <= highest)
    selected = near.take([near.k.argmin()])
    while True:
        simpler = Ranking(1, ranking.tie, ceiling=ranking.best + margin, max_k=selected.k[0] - 1)
        bound, _ = _rank_families(scorers, space, methods, simpler, control, 0.0)
        if simpler.models is None:
            return selected, bound
        selected = simpler.models


def _weigh_families(
    selector: Any,
    scorers: list[Scorer],
    space: Space,
    methods: list[Any],
    leaders: list[Models | None],
    insist: bool,
    control: Control,
) -> list[Any]:
    seed = int(check_random_state(selector.random_state).randint(2**31)) if insist else None
    weighed = []
    for scorer, method, leader in zip(scorers, methods, leaders, strict=True):
        if leader is None and control.expired:
            raise OutOfTime
        weighed.append(
            leader and weigh(scorer, space, method, leader, selector.average, seed, control)
        )
    return weighed


def _no_candidate(scorer: Scorer, bound: float) -> ValueError:
    if bound < np.inf:
        return ValueError("max_time ran out before any allowed subset was found. Raise max_time.")
    return ValueError(
        f"No allowed subset is a candidate with n_samples={scorer.setting.n:g}. A candidate needs "
        "a residual degree of freedom, n - k - 1 > 0 for AICc, and no redundant term. Pass more "
        "rows, or relax always_include, min_features or candidates."
    )
