"""One fit, from a dataset to its ranked and weighed models."""

from contextlib import suppress
from typing import NamedTuple

from sk_aic import _plan
from sk_aic._control import Control, OutOfTime
from sk_aic._design.dataset import Dataset
from sk_aic._fitters.base import Fitter
from sk_aic._inference.sums import Weighed
from sk_aic._options import Options
from sk_aic._stages.prepare import Problem, prepare
from sk_aic._stages.rank import Ranked, rank
from sk_aic._stages.weigh import weigh

_WEIGHING_SHARE = 0.15  # of `max_time`, that a search leaves for weights that were asked for


class Run(NamedTuple):
    options: Options
    data: Dataset
    problem: Problem
    ranked: Ranked
    weighed: list[Weighed | None]  # by family; empty without weights
    weights_timed_out: bool

    @property
    def fitter(self) -> Fitter:
        """Of the selected model."""
        return self.problem.fitters[self.ranked.selected.family[0]]

    @property
    def is_proved(self) -> bool:
        ranked = self.ranked
        return bool(not ranked.timed_out and ranked.gap == 0 and ranked.ranking.all_converged)


def run(options: Options, data: Dataset, control: Control) -> Run:
    problem = prepare(options, data, control)
    methods = _plan.choose_weighing(options, problem.fitters, problem.space, control)
    needs_time = options.insists_on_weights and methods[0] is not _plan.Method.KEPT
    finishing = max(fitter.finishing_seconds for fitter in problem.fitters)
    with control.reserving(finishing + (_WEIGHING_SHARE * options.max_time if needs_time else 0.0)):
        ranked = rank(options, problem, methods, control)
    weighed: list[Weighed | None] = []
    if methods[0] is not None:
        with suppress(OutOfTime), control.reserving(finishing):
            weighed = weigh(options, problem, methods, ranked, control)
    weights_timed_out = methods[0] is not None and not weighed
    for fitter in problem.fitters:
        fitter.is_late = ranked.timed_out or weights_timed_out
    return Run(options, data, problem, ranked, weighed, weights_timed_out)
