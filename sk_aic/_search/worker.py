"""One walk down a stack of nodes, and the one function that remote workers run."""

import time
from typing import NamedTuple

import numpy as np

from sk_aic._control import Clock, OutOfTime
from sk_aic._search.tree import Found, Goal, Nodes
from sk_aic._search.walk import TALLY, Walk, Wanted
from sk_aic._subsets.ranking import Models, Ranking, concatenate
from sk_aic._subsets.rules import states_of

WORK_PER_CALL = 3e6  # between looks at the clock, in rough nanoseconds


class Outcome(NamedTuple):
    found: list[Models]
    nodes: Nodes
    waited: float = 0.0  # seconds, for the compiler


class Turn(NamedTuple):
    """How long a task may take. Machines share no clock but the time of day, which may jump."""

    seconds: float
    until: float  # the time of day at which the round is over
    deadline: float  # seconds after which even a fit is given up


class Worker:
    def __init__(self, goal: Goal, nodes: Nodes, clock: Clock, ceiling: float = np.inf) -> None:
        self.goal, self.tree, self.clock, self.ceiling = goal, goal.tree, clock, ceiling
        self.workspace, self.walk = self.tree.workspace(clock), start_walk(goal, nodes)
        self.unfitted = [nodes.take(slice(0))]

    @property
    def nodes(self) -> Nodes:
        """Those that are left."""
        walk = self.walk
        stack = Nodes(walk.states, walk.nodes, walk.coefs).take(np.arange(walk.tally[0]["depth"]))
        return concatenate([*self.unfitted, stack])

    def run(self, ranking: Ranking, seconds: float) -> list[Models]:
        """Search on, last node first. Returns the models that it added to `ranking`."""
        turn, found, tally = Clock(seconds), [], self.walk.tally[0]
        walk = None
        try:
            while tally["depth"] > 0:
                walk = walk or self.walk._replace(wanted=self.goal.wanted(ranking, self.ceiling))
                bound = float(walk.nodes["bound"][: tally["depth"]].min())
                self.tree.advance(self.workspace, walk, WORK_PER_CALL)
                if tally["n_found"] > 0:
                    found.append(self._fit_found())
                    ranking.add(found[-1])
                    walk = None  # the cutoffs have moved
                if turn.expired or self.clock.expired:  # only now, so that each turn gets somewhere
                    break
        except OutOfTime:
            if tally["n_found"] > 0:
                self._give_back(bound)
        return found

    def _fit_found(self) -> Models:
        walk, count = self.walk, self.walk.tally[0]["n_found"]
        found = Found._make(
            rows[:count].copy() for rows in (walk.members, walk.losses, walk.found_coefs)
        )
        models = self.tree.models(found, self.clock)
        walk.tally[0]["n_found"] = 0
        return models

    def _give_back(self, bound: float) -> None:
        """Models that there was no time to fit become nodes again, so that the gap covers them."""
        walk, count = self.walk, self.walk.tally[0]["n_found"]
        walk.tally[0]["n_found"], roots = 0, self.goal.roots(bound)
        models, buckets = np.indices((count, len(roots.records))).reshape(2, -1)  # any may want it
        states = states_of(walk.members[models])
        self.unfitted.append(Nodes(states, roots.records[buckets], walk.found_coefs[models]))


def run_turn(goal: Goal, nodes: Nodes, ranking: Ranking, ceiling: float, turn: Turn) -> Outcome:
    """One task. No argument is changed."""
    seconds, start = min(turn.seconds, turn.until - time.time()), time.monotonic()
    if seconds <= 0:
        return Outcome([], nodes)
    load_kernels(goal)
    waited = time.monotonic() - start
    worker = Worker(goal, nodes, Clock(turn.deadline), ceiling)
    found = worker.run(ranking.for_worker(nodes.states.shape[1]), seconds)
    return Outcome(found, worker.nodes, waited)


def load_kernels(goal: Goal) -> None:
    goal.tree.make_ready(lambda: start_walk(goal, goal.roots(0.0).take(slice(0))))


def start_walk(goal: Goal, nodes: Nodes) -> Walk:
    (n_nodes, n_terms), n_coefs = nodes.states.shape, nodes.coefs.shape[1]
    levels, capacity = n_nodes + n_terms + 1, goal.enough + n_terms + 1
    tables, by_bucket = np.empty((0, 0, 0)), np.empty(0)
    walk = Walk(
        states=np.empty((levels, n_terms), dtype=np.int8),
        nodes=np.zeros(levels, dtype=nodes.records.dtype),
        coefs=np.empty((levels, n_coefs)),
        tally=np.array([(n_nodes, 0, 0.0)], dtype=TALLY),
        members=np.empty((capacity, n_terms), dtype=bool),
        losses=np.empty(capacity),
        found_coefs=np.empty((capacity, n_coefs)),
        wanted=Wanted(0.0, False, 0.0, tables, tables, by_bucket, by_bucket.astype(np.int64), 0),
    )
    walk.states[:n_nodes], walk.nodes[:n_nodes], walk.coefs[:n_nodes] = nodes
    return walk
