"""Good models, found on a stand-in and judged by real fits. They give a search its cutoff."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sk_aic._compiled.tableau import TableauProblem, tableau_problem
from sk_aic._control import Clock, OutOfTime
from sk_aic._fitters.base import Fitter
from sk_aic._fitters.calibration import calibrate
from sk_aic._search.heuristics import Descent, roam, with_neighbours
from sk_aic._search.stepwise import Stepper, fit_allowed
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import DROPPED, KEPT, Rules
from sk_aic._subsets.space import Space
from sk_aic._types import Flags

_MOST_EXPANSIONS = 6
_FEW_TERMS = 100  # for which steps from the largest model cost less than the shortest search
_TANGLED = 1e3  # a condition number, below which forward steps seldom miss much
_MINIMA_FITTED = 4  # of those that roaming meets, where the stand-in is not exact
_STEPS_FITTED = 3  # of those that the stand-in likes best, before all of them are


class Guesser(Stepper):
    seconds_spent = 0.0  # on seeding, which is about the least that any guess takes
    _problem: tuple[bytes, TableauProblem] | None = None

    def seed(self) -> None:
        """A stand-in improves as it moves to the last result."""
        fitter, nothing, left = self.fitter, self.rules.root == KEPT, Clock(0.0)
        descent = self._descent(self.rules.root != DROPPED if fitter.knows_largest else nothing)
        minimum = descent.run(nothing)
        is_tangled = fitter.geometry.condition > _TANGLED and len(nothing) <= _FEW_TERMS
        if fitter.is_own_stand_in and is_tangled and (largest := descent.largest()) is not None:
            minimum = min(minimum, descent.run(largest), key=lambda own: own.score)
        for expansion in range(0 if fitter.is_own_stand_in else _MOST_EXPANSIONS):
            largest = None if expansion else descent.largest()
            guesses = [minimum.members]
            if largest is not None:
                guesses.append(descent.run(largest).members)
            before = self.leading_score
            self.try_out(np.array(guesses))
            if self.leading_score == before:
                break
            descent = self._descent(self.leader)
            minimum = descent.run(self.leader)
        if self.ranking.per_size:
            self.try_out(descent.each_size())
        else:
            count = self.ranking.n_models - 1
            self.try_out(with_neighbours(minimum, count + count // 2 * fitter.is_own_stand_in))
        self.seconds_spent = min(-left.left, 1.0)

    def roaming(self, seed: int, seconds: float) -> Callable[[], list[Models]]:
        """A task for any worker."""
        known = (self.fitter, self.space, self._problem_at(self.leader), self.leader)
        return partial(
            _roam,
            *known,
            self.ranking.n_models,
            seed,
            min(seconds, self.clock.left),
            self.clock.left,
        )

    def neighbours(self, members: Flags) -> list[Flags]:
        """A stand-in misjudges the terms that separate, and correcting it takes many fits."""
        problem = tableau_problem(self.fitter.stand_in(members, self.clock))
        flips = Descent(problem, self.rules, self.clock).at(members).flips
        order = np.lexsort([flips, self.fitter.diverging_terms(members)])
        return np.split(super().neighbours(members)[0][order], [_STEPS_FITTED])

    def _descent(self, near: Flags) -> Descent:
        return Descent(self._problem_at(near), self.rules, self.clock)

    def _problem_at(self, near: Flags) -> TableauProblem:
        key = b"" if self.fitter.is_own_stand_in else near.tobytes()
        if self._problem is None or self._problem[0] != key:
            self._problem = key, stand_in_near(self.fitter, self.rules, near, self.clock)
        return self._problem[1]


def stand_in_near(fitter: Fitter, rules: Rules, near: Flags, clock: Clock) -> TableauProblem:
    problem = tableau_problem(fitter.stand_in(near, clock))
    if 0 < np.count_nonzero(doubtful := fitter.diverging_terms(near)) < near.sum():
        forecast = Descent(problem, rules, clock).costs(near)
        problem.bias[:] = calibrate(fitter, near, forecast, doubtful, clock)
    return problem


def _roam(
    fitter: Fitter,
    space: Space,
    problem: TableauProblem,
    near: Flags,
    n_models: int,
    seed: int,
    seconds: float,
    deadline: float,
) -> list[Models]:
    clock = Clock(deadline)
    minima = roam(Descent(problem, space.rules, Clock(seconds)), near, seed, _MINIMA_FITTED)
    guesses = np.array([minimum.members for minimum in minima])
    if fitter.is_own_stand_in:
        if (minima[0].members == near).all():
            return []
        guesses = with_neighbours(minima[0], 3 * n_models // 2 - 1)
    try:
        return [fit_allowed(fitter, space, guesses, clock)]
    except OutOfTime:
        return []
