"""The one depth-first traversal. It is compiled for least squares and runs as Python otherwise.

A family plugs in through an object with three methods: `examine` bounds a node, `fork` readies
its child and `score_leaf` scores a subset whose terms are all decided.
"""

from typing import Any, NamedTuple

import numpy as np

from sk_aic._compiled.jit import kernel
from sk_aic._subsets import rules as _rules
from sk_aic._subsets.rules import DROPPED, KEPT, Rules, propagate
from sk_aic._types import Flags, Floats, Records, States

for shared in (_rules.propagate, _rules.count_states, _rules.decide_open):
    kernel(shared)

# What `examine` returns when it names no term to branch on.
PRUNED = -1
NARROWED = -2  # it decided some terms, and wants to see the node again

NODE = np.dtype([("min_size", "i8"), ("max_size", "i8"), ("bucket", "i8"), ("bound", "f8")])
TALLY = np.dtype([("depth", "i8"), ("n_found", "i8"), ("work", "f8")])


class Walk(NamedTuple):
    """The stack of open nodes, and the models found on the way."""

    states: States  # levels × terms
    nodes: Records  # of NODE; no model under a node scores below its bound
    tally: Records  # one TALLY; work is counted in rough nanoseconds
    members: Flags  # models found × terms
    losses: Floats  # NaN where the model must be looked at again
    heaps: Floats  # per bucket, the lowest scores found, as a max-heap
    cutoffs: Floats  # per bucket, the highest score that is still wanted
    max_delta: float
    slack: float  # added to every new cutoff: the tie tolerance, less the user's `tol`


def traverse(family: Any, rules: Rules, walk: Walk, budget: float) -> None:
    """Explore until the stack is empty, the budget is spent or `members` has no room."""
    tally = walk.tally[0]
    tally["work"] = 0.0
    while tally["depth"] > 0 and tally["work"] < budget and has_room(walk):
        level = tally["depth"] - 1
        node, state = walk.nodes[level], walk.states[level]
        term = PRUNED
        tally["work"] += 100 + len(state) + 2 * (len(rules.needs) + len(rules.set_terms))
        if node["bound"] <= walk.cutoffs[node["bucket"]]:
            n_open = propagate(rules, state, node["min_size"], node["max_size"])
            if n_open == 0:
                family.score_leaf(walk, state, node["bucket"])
            elif n_open > 0:
                term = family.examine(rules, walk, level)
        if term == PRUNED:
            tally["depth"] -= 1
        elif term != NARROWED:
            family.fork(level)
            branch(walk, level, term)


@kernel
def branch(walk: Walk, level: int, term: int) -> None:
    """Drop `term` from the node at `level`, and push a copy that keeps it."""
    parent, child = walk.states[level], walk.states[level + 1]
    for other in range(len(parent)):
        child[other] = parent[other]
    parent[term], child[term] = DROPPED, KEPT
    walk.nodes[level + 1] = walk.nodes[level]
    walk.tally[0]["depth"] += 1


@kernel
def has_room(walk: Walk) -> bool:
    """Whether one more model per term could be recorded."""
    return walk.tally[0]["n_found"] + walk.states.shape[1] < len(walk.losses)


@kernel
def record(walk: Walk, state: States, bucket: int, loss: float, score: float) -> None:
    """Note a model that beats its cutoff. Unless `loss` is NaN, its score tightens the cutoffs."""
    if not score <= walk.cutoffs[bucket]:
        return
    row = walk.tally[0]["n_found"]
    walk.tally[0]["n_found"] += 1
    walk.losses[row] = loss
    for term in range(len(state)):
        walk.members[row, term] = state[term] == KEPT
    if loss != loss:
        return
    if walk.heaps.shape[1] > 0 and score < walk.heaps[bucket, 0]:
        replace_highest(walk.heaps[bucket], score)
        walk.cutoffs[bucket] = min(walk.cutoffs[bucket], walk.heaps[bucket, 0] + walk.slack)
    for other in range(len(walk.cutoffs)):
        walk.cutoffs[other] = min(walk.cutoffs[other], score + walk.max_delta + walk.slack)


@kernel
def replace_highest(heap: Floats, score: float) -> None:
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= score:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = score
