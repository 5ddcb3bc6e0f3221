"""Open nodes as plain arrays, and the one function that workers run on them."""

import time
from typing import Any, NamedTuple, Protocol

import numpy as np

from sk_aic._search.quadratic import Quadratic
from sk_aic._search.walk import NODE, TALLY, Walk
from sk_aic._subsets.ranking import Models
from sk_aic._subsets.rules import Rules
from sk_aic._types import Flags, Floats, Records, States

_WORK_PER_CALL = 3e6  # between looks at the clock, in rough nanoseconds
_BUFFER = 1024  # models that a walk can record before it must pause
_LARGEST_HEAP = 4096  # for more models than this, cutoffs tighten only between rounds


class Nodes(NamedTuple):
    """Disjoint subtrees that are still to be searched."""

    states: States
    records: Records  # of NODE

    def take(self, rows: Any) -> "Nodes":
        return Nodes(self.states[rows], self.records[rows])


class Target(NamedTuple):
    """What a model must score to be wanted."""

    cutoffs: Floats
    n_models: int
    max_delta: float
    slack: float


class Outcome(NamedTuple):
    found: list[Models]
    nodes: Nodes


class Tree(Protocol):
    """A family's side of the search. It must pickle, and never change once it is built."""

    scorer: Any
    rules: Rules
    releases_gil: bool

    def approximation(self, near: Flags) -> Quadratic:
        """A least-squares stand-in that is closest around the subset `near`."""

    def compile(self) -> None:
        """Load or compile the kernels."""

    def workspace(self) -> Any:
        """Scratch state for one worker."""

    def advance(self, workspace: Any, walk: Walk, budget: float) -> None:
        """Run the traversal for about `budget` nanoseconds."""

    def models(self, members: Flags, losses: Floats) -> Models:
        """The table of what the traversal recorded."""


def root_nodes(rules: Rules, per_size: bool, bound: float) -> Nodes:
    if per_size:
        records = [(size, size, size, bound) for size in range(rules.min_size, rules.max_size + 1)]
    else:
        records = [(rules.min_size, rules.max_size, 0, bound)]
    return Nodes(np.tile(rules.root, (len(records), 1)), np.array(records, dtype=NODE))


def explore(tree: Tree, nodes: Nodes, target: Target, until: float, at_most: float) -> Outcome:
    """Search `nodes`, last first, up to the wall-clock time `until`. No argument is changed.

    `at_most` bounds the seconds too, in case this machine's clock differs from the caller's.
    """
    start = time.time()
    if start >= until:
        return Outcome([], nodes)
    until = min(until, start + at_most)
    workspace, walk = tree.workspace(), start_walk(nodes, target)
    tally = walk.tally[0]
    found: list[Models] = []
    while tally["depth"] > 0 and len(found) < 64:
        tree.advance(workspace, walk, _WORK_PER_CALL)
        if tally["n_found"] > _BUFFER // 2:
            found.append(_drain(tree, walk))
        if time.time() >= until:  # only now, so that a slow start cannot use up the whole turn
            break
    if tally["n_found"] > 0:
        found.append(_drain(tree, walk))
    left = Nodes(walk.states, walk.nodes).take(np.arange(tally["depth"]))
    return Outcome(found, left)


def _drain(tree: Tree, walk: Walk) -> Models:
    count, walk.tally[0]["n_found"] = walk.tally[0]["n_found"], 0
    return tree.models(walk.members[:count].copy(), walk.losses[:count].copy())


def start_walk(nodes: Nodes, target: Target) -> Walk:
    n_nodes, n_terms = nodes.states.shape
    levels, capacity = n_nodes + n_terms + 1, n_terms + _BUFFER
    heap_size = target.n_models if target.n_models <= _LARGEST_HEAP else 0
    walk = Walk(
        states=np.empty((levels, n_terms), dtype=np.int8),
        nodes=np.empty(levels, dtype=NODE),
        tally=np.array([(n_nodes, 0, 0.0)], dtype=TALLY),
        members=np.empty((capacity, n_terms), dtype=bool),
        losses=np.empty(capacity),
        heaps=np.full((len(target.cutoffs), heap_size), np.inf),
        cutoffs=np.array(target.cutoffs),
        max_delta=float(target.max_delta),
        slack=float(target.slack),
    )
    walk.states[:n_nodes], walk.nodes[:n_nodes] = nodes
    return walk


def idle_walk(rules: Rules) -> Walk:
    """A walk with nothing to do, to compile with."""
    nodes = root_nodes(rules, False, 0.0).take(slice(0))
    return start_walk(nodes, Target(np.zeros(1), 1, 0.0, 0.0))
