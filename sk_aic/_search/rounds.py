"""Branch and bound in rounds: one mechanism for time limits, progress and parallel work."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from sk_aic._control import Control, runs_in_threads
from sk_aic._search.heuristics import compile_heuristics, first_guesses, further_guesses
from sk_aic._search.nodes import Nodes, Outcome, Target, Tree, explore, root_nodes
from sk_aic._subsets.ranking import Models, Ranking, concatenate
from sk_aic._subsets.rules import KEPT, OPEN
from sk_aic._types import Flags, Ints

TASKS_PER_WORKER = 4  # spare tasks keep a worker busy when its first one ends early
NODES_PER_TASK = 64
LARGEST_FRONTIER = 20_000  # past this, small nodes go first, which stops the growth

_THREAD_START_SECONDS, _PROCESS_START_SECONDS = 0.05, 3.0  # shorter searches stay inline
_HOPELESS_GAP = 60.0  # with a wider gap a proof is unlikely, and a better model matters more
_PATIENT_ROUNDS = 8  # about the first second

Task = Callable[[], Outcome]


class Search:
    """The open nodes of one family's tree, and the ranking that they feed."""

    def __init__(self, tree: Tree, ranking: Ranking, control: Control, tol: float) -> None:
        self.tree, self.ranking, self.control, self.tol = tree, ranking, control, tol
        self.nodes = root_nodes(tree.rules, ranking.per_size, tree.scorer.lowest_score())
        self.n_rounds, self.last_helpful_round, self.widest_gap = 0, 0, 0.0
        self.leader = tree.rules.root == KEPT  # this family's best subset so far ...
        self.leading_score = np.inf  # ... which the ranking may have dropped for another's

    def run(self) -> float:
        """Returns a bound on every wanted model left unseen: infinite if there is none."""
        self._seed()
        start = time.time()
        in_threads = runs_in_threads(self.tree.releases_gil)
        wait = _THREAD_START_SECONDS if in_threads else _PROCESS_START_SECONDS
        wait *= (2 / max(self.control.n_workers, 2)) ** 0.5  # more workers repay a start sooner
        while self._goes_on() and (time.time() - start < wait or self.control.n_workers == 1):
            seconds = min(max(time.time() - start, 0.02), 0.2)
            self._round(lambda tasks: [task() for task in tasks], 1, seconds)
        if self._goes_on():
            with self.control.workers(self.tree.releases_gil) as run_tasks:
                while self._goes_on():
                    seconds = round_seconds(time.time() - start, in_threads)
                    self._round(run_tasks, self.control.n_workers, seconds)
        if self.tol > 0:  # what `tol` pruned was not looked at
            return min(self._bound(), self._target().cutoffs.min())
        return self._bound()

    def _bound(self) -> float:
        return float(self.nodes.records["bound"].min(initial=np.inf))

    def _goes_on(self) -> bool:
        if len(self.nodes.states) == 0 or self.control.expired:
            return False
        return self.tol == 0 or self.ranking.best - self._bound() > self.tol

    def _target(self) -> Target:
        ranking = self.ranking
        cutoffs = ranking.cutoffs(len(self.tree.rules.root)) - self.tol
        return Target(cutoffs, ranking.n_models, ranking.max_delta, ranking.tie - self.tol)

    def _seed(self) -> None:
        tree = self.tree
        quadratic = tree.approximation(self.leader)
        with self.control.paused():
            compile_heuristics(quadratic, tree.rules)
            tree.compile()
        for _ in range(3):  # an approximation improves as it moves to the last result
            guesses = first_guesses(quadratic, tree.rules, self.ranking, self.control.deadline)
            self._add(tree.scorer.fit(guesses))
            previous, quadratic = quadratic, tree.approximation(self.leader)
            if quadratic is previous or self.control.expired:
                break

    def _add(self, models: Models) -> bool:
        """Rank the models, and return whether one of them leads its family."""
        self.ranking.add(models)
        if models.score.min(initial=np.inf) >= self.leading_score - self.ranking.tie:
            return False
        self.leader, self.leading_score = models.members[models.score.argmin()], models.score.min()
        return True

    def _round(self, run_tasks: Callable, n_workers: int, seconds: float) -> None:
        deadline, target, is_eager = self.control.deadline, self._target(), self._is_eager()
        bundles, waiting = deal(self.nodes, n_workers)
        # Each worker gets one full turn, even if it starts late. Spare tasks end with the round.
        n_turns = max(n_workers - 1, 1) if is_eager else n_workers
        ends = [deadline] * n_turns + [min(deadline, time.time() + seconds)] * len(bundles)
        tasks: list[Task] = [
            partial(explore, self.tree, self.nodes.take(rows), target, until, seconds)
            for rows, until in zip(bundles, ends, strict=False)
        ]
        self.nodes = self.nodes.take(waiting)
        if self.n_rounds > 0:
            tasks.insert(0, self._guessing((0.7 if is_eager else 0.02) * seconds))
        outcomes = run_tasks(tasks)
        leads = [any([self._add(models) for models in outcome.found]) for outcome in outcomes]
        if self.n_rounds > 1 and leads[0]:
            self.last_helpful_round = self.n_rounds
        self.nodes = concatenate([self.nodes, *(outcome.nodes for outcome in outcomes)])
        self.n_rounds += 1
        self._report()

    def _is_eager(self) -> bool:
        """Whether guessing deserves most of one worker's turn.

        A wide gap is no proof that a search is hopeless, so guessing that finds nothing yields.
        """
        if self.last_helpful_round > 0 and self.last_helpful_round == self.n_rounds - 1:
            return True
        is_stale = self.n_rounds > 3 * self.last_helpful_round + _PATIENT_ROUNDS
        is_due = not is_stale or self.n_rounds % _PATIENT_ROUNDS == 0
        return is_due and self.ranking.best - self._bound() > _HOPELESS_GAP

    def _guessing(self, seconds: float) -> Task:
        until = self.control.deadline
        arguments = (self.leader, self.ranking.n_models, self.n_rounds - 1, until, seconds)
        return partial(_guess, self.tree, self.nodes.take(slice(0)), *arguments)

    def _report(self) -> None:
        """Progress is the share of the widest gap that has closed."""
        gap = max(self.ranking.best - self._bound(), 0.0)
        self.widest_gap = max(self.widest_gap, gap if gap < np.inf else 0.0, 1e-300)
        done = max(1 - gap / self.widest_gap, 0.0)
        self.control.report(self.tree.scorer.family, done, self.ranking.best, gap)


def round_seconds(elapsed: float, in_threads: bool) -> float:
    """Short rounds split the tree; long ones hide the cost of a round.

    Threads cannot be interrupted, so theirs stay short enough for Ctrl-C.
    """
    return max(min(2 * elapsed, 0.4), 0.0 if in_threads else min(elapsed / 10, 5.0))


def deal(nodes: Nodes, n_workers: int) -> tuple[list[Ints], Ints]:
    """Rows of `nodes` for each task, and those that wait for a later round."""
    rows = np.arange(len(nodes.states))
    if n_workers == 1:
        return [rows], rows[:0]
    # The further its bound lies below the cutoff, the larger a node's subtree tends to be.
    rows = np.lexsort([-(nodes.states == OPEN).sum(axis=1), nodes.records["bound"]])
    if len(rows) > LARGEST_FRONTIER:
        rows = rows[::-1]
    n_tasks = min(TASKS_PER_WORKER * n_workers, len(rows))
    dealt, waiting = np.split(rows, [n_tasks * NODES_PER_TASK])
    return [dealt[task::n_tasks][::-1] for task in range(n_tasks)], waiting


def _guess(
    tree: Tree, no_nodes: Nodes, near: Flags, count: int, seed: int, until: float, seconds: float
) -> Outcome:
    seconds = min(seconds, until - time.time())
    guesses = further_guesses(tree.approximation(near), tree.rules, near, count, seed, seconds)
    return Outcome([tree.scorer.fit(guesses)], no_nodes)
