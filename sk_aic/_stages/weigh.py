"""Sums the Akaike weights of every family, in the time that ranking has left."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from sk_aic import _plan
from sk_aic._control import Clock, Control, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._fitters.least_squares import LeastSquares
from sk_aic._inference.enumerated import SummingEnumeration, force_certain_terms
from sk_aic._inference.listed import weigh_each
from sk_aic._inference.sums import Purpose, Weighed
from sk_aic._options import Options
from sk_aic._plan import Method
from sk_aic._stages.prepare import Problem
from sk_aic._stages.rank import Ranked, search
from sk_aic._subsets.ranking import Models, Ranking
from sk_aic._subsets.rules import Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags

_SAMPLING_SECONDS = 10.0  # that sampling plans for, and that an exact sum leaves in case it fails
_KEPT_SECONDS = 0.5  # for the kept models' coefficients, even past `max_time`


class Job(NamedTuple):
    """One family's."""

    fitter: Fitter
    space: Space
    purpose: Purpose
    control: Control


def weigh(
    options: Options,
    problem: Problem,
    methods: list[Method | None],
    ranked: Ranked,
    control: Control,
) -> list[Weighed | None]:
    """None for a family that has no candidate. Raises `OutOfTime`."""
    weighed: list[Weighed | None] = []
    for position, (fitter, method) in enumerate(zip(problem.fitters, methods, strict=True)):
        purpose = Purpose(bool(options.average), _plan.shifts_to_mean(fitter, problem.fitters))
        job, best = Job(fitter, problem.space, purpose, control), ranked.by_family[position]
        if method is Method.KEPT:
            weighed.append(_over_kept(job, ranked.models.members[ranked.models.family == position]))
        elif best is None and ranked.endings[position].timed_out:
            raise OutOfTime
        else:
            with control.reserving(np.inf if position + 1 < len(methods) else 0.0):
                weighed.append(None if best is None else _over_all(options, job, method, best))
    return weighed


def kept_clock(control: Control) -> Clock:
    return Clock(max(control.left, _KEPT_SECONDS))


def _over_kept(job: Job, members: Flags) -> Weighed | None:
    return weigh_each(
        job.fitter, Space(job.space.rules, members), job.purpose, kept_clock(job.control)
    )


def _over_all(options: Options, job: Job, method: Method | None, best: Models) -> Weighed | None:
    fitter, space, purpose, control = job
    can_sample = options.insists_on_weights and _plan.can_search(fitter, space)
    try:
        with control.reserving(_SAMPLING_SECONDS * can_sample):
            if method is Method.ENUMERATE:
                return _by_enumeration(job, best)
            if method is Method.LIST:
                return weigh_each(fitter, space, purpose, control)
    except OutOfTime:
        if not can_sample:
            raise
    return _by_sampling(options, job, best)


def _by_enumeration(job: Job, best: Models) -> Weighed:
    fitter, space, purpose, control = job
    assert isinstance(fitter, LeastSquares)
    narrow, kind = force_certain_terms(fitter, space, float(best.score[0])), SummingEnumeration
    with control.paused():
        if _plan.sums_in_kernel(narrow.n_free):
            from sk_aic._inference.compiled import CompiledEnumeration as kind
    weighed = kind(fitter, narrow, control, best.members[0], float(best.score[0])).weigh(purpose)
    return weighed if narrow is space else weighed._replace(n_models=None)


def _by_sampling(options: Options, job: Job, best: Models) -> Weighed:
    fitter, space, purpose, control = job
    with control.paused():
        from sk_aic._inference.sampled import Budget, sample

    def best_within(rules: Rules, ceiling: float, seconds: float) -> Models | None:
        ranking, own = Ranking(1, 0.0, ceiling=ceiling), Control(seconds, 1, 0)
        ending = search(fitter, Space(rules), ranking, own)
        return None if ending.timed_out else ranking.models

    control.check()
    seed = int(check_random_state(options.random_state).randint(2**31))
    budget = Budget(min(_SAMPLING_SECONDS, options.max_time / 4, control.left / 2), seed, control)
    return sample(fitter, space, best, best_within, purpose, budget)
