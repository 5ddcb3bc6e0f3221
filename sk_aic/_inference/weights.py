"""Chooses how one family's sums are computed, and computes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sk_aic._control import Control, OutOfTime
from sk_aic._fitters.base import Scorer
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._fitters.refit import Refit
from sk_aic._inference.sums import Sums, full_average, merge, sum_models
from sk_aic._inference.swept import SummingSweep, force_certain_terms
from sk_aic._linalg.geometry import Geometry
from sk_aic._subsets.ranking import Estimates, Models, concatenate
from sk_aic._subsets.rules import OPEN
from sk_aic._subsets.space import Space
from sk_aic._types import Floats

SWEEP, LIST, SAMPLE = "sweep", "list", "sample"

AUTO_TERMS, MOST_TERMS = 20, 31  # free least-squares terms that are swept
AUTO_SECONDS, MOST_SECONDS = 0.5, 40.0  # estimated, for fitting every subset in turn
SAMPLING_SECONDS = 10.0  # held back from `max_time` in case sampling is needed

_SECONDS_PER_SWEPT_MODEL = 2e-8
_FEW_TERMS = 15  # up to here a sweep is too short to be worth compiling


@dataclass
class Weighed:
    """One family's sums, and the models whose predictions are to be averaged."""

    sums: Sums
    log_weights: Floats
    estimates: Any  # `Estimates`, if predictions are averaged
    count: int | None  # of the candidates, if all were seen
    importance_error: Floats | float = 0.0
    weight_error: float = 0.0
    is_exact: bool = True


def choose_method(scorer: Scorer, space: Space, insist: bool, average: bool) -> str | None:
    """Depends on the problem's shape alone, so the same call always gives the same answer."""
    if space.listed is not None or isinstance(scorer, Refit):
        return LIST
    listing_seconds = space.size * scorer.seconds_per_model
    limit = MOST_SECONDS if insist else AUTO_SECONDS
    if isinstance(scorer, LeastSquares) and _suits_sweep(scorer.geometry, space, listing_seconds):
        limit /= 1 if insist else 10  # least-squares searches are so quick that this would show
        is_linear = scorer.family == "gaussian" or not average
        if is_linear and space.n_free <= (MOST_TERMS if insist else AUTO_TERMS):
            is_sparse = listing_seconds < 2.0**space.n_free * _SECONDS_PER_SWEPT_MODEL
            return LIST if is_sparse else SWEEP
    if listing_seconds <= limit:
        return LIST
    return SAMPLE if insist else None


def _suits_sweep(geometry: Geometry, space: Space, listing_seconds: float) -> bool:
    """Beside near copies of a column, a sweep loses digits of the averaged errors.

    Deciding those columns first limits the loss, which groups and forced terms can prevent.
    """
    if geometry.condition < 1e11 or not geometry.is_independent or geometry.design_condition < 1e11:
        return True
    can_go_first = geometry.widths.max() == 1 and space.n_free == len(geometry.widths)
    return can_go_first and listing_seconds > AUTO_SECONDS


def weigh(
    scorer: Scorer,
    space: Space,
    method: str,
    leader: Models,
    average: bool,
    seed: int | None,
    control: Control,
) -> Weighed:
    """`leader` is the family's best model. With a `seed`, sampling is the way out of a sum that
    runs out of time."""
    if method != SAMPLE:
        can_sample = seed is not None and space.listed is None and not isinstance(scorer, Refit)
        try:
            with control.reserving(SAMPLING_SECONDS * can_sample):
                if method == SWEEP:
                    return _by_sweep(scorer, space, leader, control)
                return _by_listing(scorer, space, average, control)
        except OutOfTime:
            if not can_sample:
                raise
    with control.paused():
        from sk_aic._inference.sampled import sample

    drawn = sample(scorer, space.rules, leader.members[0], seed or 0, control)
    errors = drawn.importance_error, drawn.weight_error
    return Weighed(drawn.sums, drawn.log_weights, drawn.estimates, None, *errors, is_exact=False)


def _by_sweep(scorer: Scorer, space: Space, leader: Models, control: Control) -> Weighed:
    assert isinstance(scorer, LeastSquares)
    rules, score = space.rules, float(leader.score[0])
    if space.n_free > _FEW_TERMS:
        rules = force_certain_terms(scorer, rules, score)
    kind = SummingSweep
    if np.count_nonzero(rules.root == OPEN) > _FEW_TERMS:
        with control.paused():
            from sk_aic._inference.compiled_sweep import CompiledSweep
        kind = CompiledSweep
    sweep = kind(scorer, rules, control, leader.members[0], score)
    sums = sweep.sums()
    mean, variance = full_average(sums, scorer.geometry)
    estimates = Estimates(mean[None], variance[None], np.zeros(1))
    count = sweep.count if (rules.root == space.rules.root).all() else None
    return Weighed(sums, np.array([sums.log_weight]), estimates, count)


def _by_listing(scorer: Scorer, space: Space, average: bool, control: Control) -> Weighed:
    parts: list[Sums] = []
    log_weights, kept, count = [np.empty(0)], [], 0
    for members in space.chunks(scorer.seconds_per_model, control):
        models, estimates = scorer.estimate(members)
        if len(models.k) == 0:
            continue
        count += len(models.k)
        part = sum_models(scorer.geometry, models.members, -models.score / 2, estimates)
        parts = [merge(scorer.geometry, [*parts, part])]
        if average:
            counts = -models.score / 2 > parts[0].log_weight + np.log(1e-13 / space.size)
            log_weights.append(-models.score[counts] / 2)
            kept.append(Estimates(*(column[counts] for column in estimates)))
    return Weighed(
        parts[0], np.concatenate(log_weights), concatenate(kept) if kept else None, count
    )
