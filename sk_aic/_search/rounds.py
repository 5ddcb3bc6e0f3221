"""Branch and bound in rounds: one mechanism for time limits, progress and parallel work."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np

from sk_aic._control import Control, OutOfTime, RunTasks, runs_in_threads
from sk_aic._linalg.tolerances import TINY
from sk_aic._search.ending import Ending
from sk_aic._search.guesses import Guesser
from sk_aic._search.tree import Goal, Nodes, Tree
from sk_aic._search.worker import Outcome, Turn, Worker, load_kernels, run_turn
from sk_aic._subsets.ranking import Models, concatenate
from sk_aic._subsets.rules import OPEN
from sk_aic._types import Ints

TASKS_PER_WORKER = 4  # spare tasks keep a worker busy when its first one ends early
NODES_PER_TASK = 64
LARGEST_FRONTIER = 20_000  # past this, small nodes go first, which stops the growth

THREAD_START_SECONDS, PROCESS_START_SECONDS = 0.05, 3.0  # shorter searches stay inline
_HOPELESS_GAP = 60.0  # with a wider gap a proof is unlikely, and a better model matters more
_HELPFUL = 0.5  # a guess that gains less shows no promise
_PATIENT_ROUNDS = 8  # about the first second
_GUESS_SECONDS = 0.3  # of roaming before stepwise selection, which may take all the time left
_STEPWISE_AT, _CLOSING_AT = 0.3, 0.85  # shares of the time limit


class Search:
    """The open nodes of one family's tree, and the ranking that they feed."""

    def __init__(self, tree: Tree, guesser: Guesser, control: Control, tol: float) -> None:
        self.guesser, self.ranking, self.control, self.tol = guesser, guesser.ranking, control, tol
        self.goal = Goal(tree, self.ranking, tol)
        self.nodes = self.goal.roots(tree.fitter.lowest_score())
        self.floor = -np.inf  # a bound that `_close_gap` has proved
        self.n_rounds, self.last_helpful_round, self.widest_gap = 0, 0, TINY
        self.in_threads = runs_in_threads(tree.releases_gil)
        self.worker: Worker | None = None  # while the search is inline, it keeps its workspace
        self.run_tasks: RunTasks | None = None
        with control.paused():
            load_kernels(self.goal)
        self.start, self.exits = time.monotonic(), ExitStack()

    def run(self) -> Ending:
        allowed = self.control.left
        with self.exits, suppress(OutOfTime):
            self._search(allowed * (1 - _STEPWISE_AT))
            if self._goes_on() and not self.guesser.fitter.is_own_stand_in:
                seconds = min(self.control.left / 10, _GUESS_SECONDS)
                self._take_guesses(self.guesser.roaming(self.n_rounds, seconds)())
                self.guesser.step()
            self._search(allowed * (1 - _CLOSING_AT))
            if self._goes_on():
                self._close_gap()
            self._search(0.0)
        bound, timed_out = max(self.nodes.bound, self.floor), self._goes_on()
        if self.tol > 0:  # what `tol` pruned was not looked at
            bound = min(bound, self.ranking.cutoffs(len(self.guesser.leader)).min() - self.tol)
        if not timed_out:
            return Ending(bound)
        return Ending(bound, True, self.nodes.states[self.nodes.records["bound"].argmin()] == OPEN)

    @property
    def gap(self) -> float:
        return max(self.ranking.best - max(self.nodes.bound, self.floor), 0.0)

    def _goes_on(self) -> bool:
        return len(self.nodes.states) > 0 and not (self.tol > 0 and self.gap <= self.tol)

    def _search(self, until_left: float) -> None:
        while self._goes_on() and not self.control.left <= until_left < np.inf:
            self.nodes = self._round(self.nodes, np.inf, until_left)
            self._report()

    def _close_gap(self) -> None:
        """Depth first, the lowest bound rises only at the very end. So with no proof in sight,
        prove what can be proved: that no model is below a score, for ever higher scores."""
        step = min(self.gap, 10 * _HOPELESS_GAP) / 8
        while self.gap > self.tol and not self.control.expired:
            top = min(self.ranking.best, self.ranking.ceiling)  # another family may hold the best
            ceiling = min(max(self.nodes.bound, self.floor) + step, top)
            left = self.control.left
            nodes, self.worker = self.nodes.take(self.nodes.records["bound"] <= ceiling), None
            while len(nodes.states):
                self.control.check()
                nodes = self._round(nodes, ceiling, 0.0)
            self.floor, self.worker = min(ceiling, self.ranking.best) - self.tol, None
            step *= 1.0 if self.control.left > 0.97 * left else 0.6
            self._report()
            if ceiling >= min(top, self.ranking.best):
                break

    def _round(self, nodes: Nodes, ceiling: float, until_left: float) -> Nodes:
        elapsed, n_workers = time.monotonic() - self.start, self.control.n_workers
        wait = THREAD_START_SECONDS if self.in_threads else PROCESS_START_SECONDS
        # More workers repay their start sooner.
        is_inline = n_workers == 1 or elapsed < wait * (2 / n_workers) ** 0.5
        seconds = min(max(elapsed, 0.02), 0.2)
        if not is_inline:
            seconds = round_seconds(elapsed, self.in_threads)
        if until_left < np.inf:
            seconds = min(seconds, self.control.left - until_left)
        roaming = self._roaming(seconds) if ceiling == np.inf else None
        if is_inline:
            self._take_guesses(roaming() if roaming else [])
            self.worker = self.worker or Worker(self.goal, nodes, self.control, ceiling)
            for models in self.worker.run(self.ranking, seconds):
                self.guesser.note(models)
            nodes = self.worker.nodes
        else:
            nodes = self._parallel_round(nodes, ceiling, seconds, roaming)
        self.n_rounds += 1
        return nodes

    def _parallel_round(
        self,
        nodes: Nodes,
        ceiling: float,
        seconds: float,
        roaming: Callable[[], list[Models]] | None,
    ) -> Nodes:
        control, self.worker = self.control, None
        self.run_tasks = self.run_tasks or self.exits.enter_context(
            control.workers(self.goal.tree.releases_gil)
        )
        bundles, waiting = deal(nodes, control.n_workers)
        # Each worker gets one full turn, even if it starts late. Spare tasks end with the round.
        n_full = max(control.n_workers - self._is_eager(), 1)
        turns = [
            Turn(seconds, time.time() + (control.left if task < n_full else seconds), control.left)
            for task in range(len(bundles))
        ]
        shared = self.ranking.for_worker(nodes.states.shape[1])
        tasks = [
            partial(run_turn, self.goal, nodes.take(rows), shared, ceiling, turn)
            for rows, turn in zip(bundles, turns, strict=True)
        ]
        results = self.run_tasks([roaming, *tasks] if roaming else tasks)
        self._take_guesses(results.pop(0) if roaming else [])
        outcomes: list[Outcome] = results
        for models in (models for outcome in outcomes for models in outcome.found):
            self.ranking.add(models)
            self.guesser.note(models)
        control.deadline += max(outcome.waited for outcome in outcomes)
        return concatenate([nodes.take(waiting), *(outcome.nodes for outcome in outcomes)])

    def _roaming(self, seconds: float) -> Callable[[], list[Models]] | None:
        """Real fits make a short turn dear, so without promise those come ever more rarely."""
        is_eager, count = self._is_eager(), self.n_rounds
        is_cheap = self.guesser.fitter.is_own_stand_in
        is_due = is_eager or is_cheap or (count >= 4 and count.bit_count() == 1)
        is_early = count == 0 or time.monotonic() - self.start < 4 * self.guesser.seconds_spent
        if is_early or not is_due:
            return None
        share = 0.7 if is_cheap else 0.2
        return self.guesser.roaming(count - 1, (share if is_eager else 0.02) * seconds)

    def _take_guesses(self, found: list[Models]) -> None:
        for models in found:
            before = self.guesser.leading_score
            self.ranking.add(models)
            self.guesser.note(models)
            if self.n_rounds > 1 and self.guesser.leading_score < before - _HELPFUL:
                self.last_helpful_round = self.n_rounds

    def _is_eager(self) -> bool:
        """Whether guessing deserves most of one worker's turn.

        A wide gap is no proof that a search is hopeless, so guessing that finds nothing yields.
        """
        if self.last_helpful_round > 0 and self.last_helpful_round == self.n_rounds - 1:
            return True
        is_stale = self.n_rounds > 3 * self.last_helpful_round + _PATIENT_ROUNDS
        is_due = not is_stale or self.n_rounds % _PATIENT_ROUNDS == 0
        return is_due and self.n_rounds >= 5 and self.gap > _HOPELESS_GAP

    def _report(self) -> None:
        """Progress is the share of the widest gap that has closed."""
        gap, name = self.gap, self.guesser.fitter.family.name
        self.widest_gap = max(self.widest_gap, gap if gap < np.inf else 0.0)
        self.control.report(
            name, max(1 - gap / self.widest_gap, 0.0), best=self.ranking.best, gap=gap
        )


def round_seconds(elapsed: float, in_threads: bool) -> float:
    """Short rounds split the tree; long ones hide the cost of a round.

    Threads cannot be interrupted, so theirs stay short enough for Ctrl-C.
    """
    return max(min(2 * elapsed, 0.4), 0.0 if in_threads else min(elapsed / 10, 5.0))


def deal(nodes: Nodes, n_workers: int) -> tuple[list[Ints], Ints]:
    """Rows of `nodes` for each task, and those that wait for a later round."""
    # The further its bound lies below the cutoff, the larger a node's subtree tends to be.
    rows = np.lexsort([-(nodes.states == OPEN).sum(axis=1), nodes.records["bound"]])
    if len(rows) > LARGEST_FRONTIER:
        rows = rows[::-1]
    n_tasks = min(TASKS_PER_WORKER * n_workers, len(rows))
    dealt, waiting = np.split(rows, [n_tasks * NODES_PER_TASK])
    return [dealt[task::n_tasks][::-1] for task in range(n_tasks)], waiting
